"""Test a device with a real convolutional network, since a provider that starts may still fail to run one."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from rssr.core.resampling import Image
from rssr.core.windows import round_up
from rssr.errors import RssrError
from rssr.inference.bundle import DEFAULT_MODEL, Bundle, load_bundle
from rssr.inference.feedforward import build_scene_constants
from rssr.inference.graphs import RestorerGraph, open_encoder

# Correct float16 has a relative error near 0.001; a GPU that fails at float16 far exceeds this.
_RELATIVE_TOLERANCE = 0.05
_SMALL_CORE_PX = 64
# cuDNN selects its algorithm by the input's shape, so float16 is tested at a GPU's default tile size.
_FLOAT16_CORE_PX = 512


def find_float32_failure(device: str) -> str | None:
    """Return why the default model fails on `device` or differs from the CPU, or None if it does neither."""
    bundle = load_bundle(DEFAULT_MODEL)
    try:
        actual = _compute_residual(bundle, device, "float32", _SMALL_CORE_PX)
    except RssrError as error:
        return str(error)
    return describe_mismatch(actual, _compute_residual(bundle, "cpu", "float32", _SMALL_CORE_PX))


@lru_cache(maxsize=8)
def find_float16_failure(bundle: Bundle, device: str) -> str | None:
    """Return why float16 fails or differs from float32 for the feed-forward `bundle`, or None.

    Some GPUs return zeros or NaN in float16. The result is also None if `device` cannot be tested in this
    process, as on a Dask client without a GPU.
    """
    try:
        expected = _compute_residual(bundle, device, "float32", _FLOAT16_CORE_PX)
    except RssrError:
        return None
    try:
        return describe_mismatch(_compute_residual(bundle, device, "float16", _FLOAT16_CORE_PX), expected)
    except RssrError as error:
        return str(error)


def _compute_residual(bundle: Bundle, device: str, precision: str, core_px: int) -> Image:
    """Run the restorer of `bundle` on a tile of fixed white noise."""
    manifest, scale = bundle.manifest, min(bundle.manifest.scales)
    side_px = round_up(core_px + 2 * manifest.halo_px, manifest.alignment_px)
    shape = (1, manifest.bands_per_pass, side_px, side_px)
    tile = np.random.default_rng(0).standard_normal(shape, np.float32)
    patches = tile[..., :_SMALL_CORE_PX, :_SMALL_CORE_PX]
    embedding, *_ = open_encoder(bundle).run({"patches": patches, "scale": np.array(scale, np.float32)})
    constants = build_scene_constants(tuple(embedding.ravel()), manifest.bands_per_pass)
    return RestorerGraph(bundle, scale, device, precision, constants).run(tile)[-1]


def describe_mismatch(actual: Image, expected: Image) -> str | None:
    """Return how a device's `actual` residual differs from `expected`, or None if it is within tolerance."""
    error, magnitude = np.abs(actual - expected).mean(), np.abs(expected).mean()
    if error <= _RELATIVE_TOLERANCE * magnitude + 1e-4:
        return None
    return f"a test tile has a mean error of {error:.2g}, for values of magnitude {magnitude:.2g}"
