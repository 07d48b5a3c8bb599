"""Measure an external model's output range, shift and receptive field on a synthetic image."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rssr.core.resampling import (
    CUBIC_HALO_PX,
    Image,
    downsample_average,
    upsample_bicubic,
    upsample_bicubic_valid,
)
from rssr.errors import RssrError
from rssr.inference.external_spec import (
    ALIGNMENT_PX,
    MAX_RECEPTIVE_RADIUS_PX,
    ExternalSpec,
    ValueRange,
    create_unsupported_model_error,
)

_PROBE_PX = 7 * ALIGNMENT_PX
_COMMON_RANGES = ((0, 1), (0, 255), (-1, 1))
_BLOCK_PX, _MAX_RELATIVE_ERROR = (
    4,
    0.3,
)  # RMSE of the block means, relative to the image's standard deviation.
_MAX_SHIFT_PX = 0.12  # Aligning pixel corners instead of centers gives 0.25 or more.
_NEGLIGIBLE_ERROR, _MAX_SEAM_RMSE = 0.25 / 255, 2 / 255


@dataclass(frozen=True)
class ProbeResult:
    """The measured properties. Beyond `receptive_radius_px` from a tile edge, it has no effect."""

    output_range: ValueRange
    receptive_radius_px: int


@lru_cache(maxsize=4)
def probe_model(spec: ExternalSpec, input_range: ValueRange) -> ProbeResult:
    """Probe the model of `spec` with inputs in `input_range`.

    Raises:
        RssrError: The output does not match the input, is shifted, or would show tile seams.
    """
    input_spec, graph, (scale,) = spec.input_spec, spec.open_graph("cpu"), spec.info.scales
    bands, rows, columns = input_spec.get_shape(_PROBE_PX)
    step_px = ALIGNMENT_PX if min(rows, columns) >= 3 * ALIGNMENT_PX else ALIGNMENT_PX // 2
    image = _generate_test_image(bands, rows + step_px, columns + step_px)
    crops = image[:, :rows, :columns], image[:, step_px:, step_px:]
    try:
        first, second = (input_spec.run(graph, input_range.from_unit(crop)) for crop in crops)
        if first.shape != (bands, rows * scale, columns * scale):
            raise RssrError(f"it turns the shape {crops[0].shape} into {first.shape}")
        value_range = _infer_output_range(first, crops[0], input_range, scale)
        first, second = value_range.to_unit(first), value_range.to_unit(second)
        _validate_alignment(first, crops[0], scale)
        step = step_px * scale
        return ProbeResult(
            value_range, _measure_receptive_radius(first[:, step:, step:] - second[:, :-step, :-step], scale)
        )
    except RssrError as error:
        raise create_unsupported_model_error(spec.info.path, error) from error


def _generate_test_image(bands: int, rows: int, columns: int) -> Image:
    """Return an image in [0, 1] with large colored blobs, small gray blobs and noise."""
    rng = np.random.default_rng(0)
    image = 0.5 + rng.normal(0, 0.01, (bands, rows, columns))
    for size_px, count, deviation in ((16, bands, 0.13), (3, 1, 0.05)):
        shape = (count, *(side // size_px + 2 * CUBIC_HALO_PX + 1 for side in (rows, columns)))
        image += upsample_bicubic_valid(rng.normal(0, deviation, shape).astype(np.float32), size_px)[
            :, :rows, :columns
        ]
    return image.clip(0, 1).astype(np.float32)


def _infer_output_range(result: Image, image: Image, input_range: ValueRange, scale: int) -> ValueRange:
    """Return the candidate range in which `result` matches `image`."""
    rows, columns = (side // _BLOCK_PX * _BLOCK_PX for side in image.shape[1:])
    downsampled = downsample_average(result[:, : rows * scale, : columns * scale], _BLOCK_PX * scale).astype(
        np.float32
    )
    image = downsample_average(image[:, :rows, :columns], _BLOCK_PX)
    for value_range in (input_range, *(ValueRange.repeat(*limits, len(image)) for limits in _COMMON_RANGES)):
        if (
            np.sqrt(np.mean(np.square(value_range.to_unit(downsampled) - image)))
            < _MAX_RELATIVE_ERROR * image.std()
        ):
            return value_range
    raise RssrError(
        f"for an input from {input_range.minimum[0]:g} to {input_range.maximum[0]:g}, its output does "
        "not match the input; if it expects other values, pass --input-range"
    )


def _validate_alignment(result: Image, image: Image, scale: int) -> None:
    """Fit a shift against bicubic near each edge, which also detects scaling. Gradients ignore bias."""
    bicubic = upsample_bicubic(image, scale)
    for axis in (1, 2):
        inner = np.s_[:, 3 * scale : -3 * scale, 3 * scale : -3 * scale]
        gradients = (np.diff(upscaled[inner], axis=axis) for upscaled in (bicubic, result))
        for expected, actual in zip(*(np.array_split(gradient, 4, axis)[::3] for gradient in gradients)):
            slope, output_slope = (
                np.gradient(gradient, axis=axis) * scale for gradient in (expected, actual)
            )
            shift_px = abs(float((slope * (actual - expected)).sum() / (slope * output_slope).sum()))
            if shift_px > _MAX_SHIFT_PX:
                raise RssrError(f"it shifts the image by about {shift_px:.1f} source pixels")


def _measure_receptive_radius(difference: Image, scale: int) -> int:
    """Return the receptive radius, from the `difference` between the outputs for two overlapping crops."""
    max_radius_px = min(MAX_RECEPTIVE_RADIUS_PX, min(difference.shape[1:]) // scale // 2 - 2)
    interiors = [
        difference[:, radius * scale : -radius * scale, radius * scale : -radius * scale]
        for radius in range(1, max_radius_px + 1)
    ]
    if not (seam_rmse := float(np.sqrt(np.mean(np.square(interiors[-1]))))) <= _MAX_SEAM_RMSE:
        raise RssrError(
            f"its output depends on the whole tile, so seams of {seam_rmse:.1%} of the value range would show"
        )
    return next(
        (
            radius
            for radius, interior in enumerate(interiors, 1)
            if np.abs(interior).max() < _NEGLIGIBLE_ERROR
        ),
        max_radius_px,
    )
