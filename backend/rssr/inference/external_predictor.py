"""Run an external network, and convert its output to a `Prediction`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from rssr.core.resampling import CUBIC_HALO_PX, Image, center_crop, upsample_bicubic_valid
from rssr.core.scene import SceneAnalysis, split_bands_greedily
from rssr.core.windows import PixelBounds, round_up
from rssr.errors import RssrError
from rssr.inference.external_probe import probe_model
from rssr.inference.external_spec import ALIGNMENT_PX, ExternalSpec, ValueRange, unpack_ranges
from rssr.inference.low_frequency import LOW_FREQUENCY_HALO_PX
from rssr.inference.model import Prediction


class ExternalPredictor:
    """The residual is the network's output minus bicubic, so out-of-range values are interpolated."""

    def __init__(self, spec: ExternalSpec, analysis: SceneAnalysis, device: str) -> None:
        self._spec, self._analysis, self._graph = spec, analysis, spec.open_graph(device)
        (self._scale,) = spec.info.scales
        self._input_range, _ = unpack_ranges(analysis.embeddings[0], spec.input_spec.bands)
        self._probe_result = probe_model(spec, self._input_range)
        self.groups = split_bands_greedily(len(analysis.band_means), spec.input_spec.bands)
        self.alignment_px = ALIGNMENT_PX
        self.halo_px = round_up(
            max(self._probe_result.receptive_radius_px, CUBIC_HALO_PX) + LOW_FREQUENCY_HALO_PX, ALIGNMENT_PX
        )

    def predict(self, tile: Image, group: int, origin: tuple[int, int]) -> Iterator[Prediction]:
        """Yield the one prediction for `tile`. Raises RssrError if the network's output is not finite."""
        scale, band_count, value_range = self._scale, len(tile), self._get_normalized_range(group)
        image = value_range.to_unit(tile).clip(0, 1)
        # A group with too few bands repeats them, and averages the copies of each.
        copies = np.arange(self._spec.input_spec.bands) % band_count
        result = self._run_sliding_window(image[copies])
        if not np.isfinite(result).all():
            raise RssrError(
                f"The model returned NaN or infinite values: {self._spec.info.path}. Check --input-range."
            )
        result = np.stack([result[copies == band].mean(axis=0) for band in range(band_count)])
        rows, columns = (side - 2 * (self.halo_px - LOW_FREQUENCY_HALO_PX) for side in tile.shape[1:])
        bicubic = upsample_bicubic_valid(center_crop(image, rows, columns, CUBIC_HALO_PX), scale)
        residual = center_crop(result, rows * scale, columns * scale) - bicubic
        residual *= np.subtract(value_range.maximum, value_range.minimum, dtype=np.float32)[:, None, None]
        subpixels = residual.reshape(band_count, rows, scale, columns, scale).transpose(0, 2, 4, 1, 3)
        yield Prediction(tile, subpixels.reshape(band_count, scale * scale, rows, columns))

    def _get_normalized_range(self, group: int) -> ValueRange:
        """Return the data range of band group `group` in network units."""
        bands = list(self.groups[group])
        _, data_range = unpack_ranges(self._analysis.embeddings[group], self._spec.input_spec.bands)
        band_means, band_scales = (
            np.array(self._analysis.band_means)[bands],
            np.array(self._analysis.band_scales)[bands],
        )
        minimum, maximum = (np.array(data_range) - band_means) / np.where(band_scales > 0, band_scales, 1)
        return ValueRange(tuple(minimum), tuple(np.where(maximum > minimum, maximum, minimum + 1)))

    def _run_sliding_window(self, image: Image) -> Image:
        """Upscale an image of any size; with overlapping windows if the graph's input size is fixed."""
        input_spec, scale, receptive_radius_px = (
            self._spec.input_spec,
            self._scale,
            self._probe_result.receptive_radius_px,
        )
        _, rows, columns = image.shape
        height, width = input_spec.fixed_size[0] or rows, input_spec.fixed_size[1] or columns
        tops, lefts = self._get_window_offsets(rows, height), self._get_window_offsets(columns, width)
        padding = [(0, 0), (0, tops[-1] + height - rows), (0, lefts[-1] + width - columns)]
        graph_input = self._input_range.from_unit(np.pad(image, padding, mode="symmetric"))
        result = np.empty(
            (len(graph_input), graph_input.shape[1] * scale, graph_input.shape[2] * scale), np.float32
        )
        for top, left in product(tops, lefts):
            window = PixelBounds(top, left, top + height, left + width)
            interior = window._replace(
                top=top and top + receptive_radius_px, left=left and left + receptive_radius_px
            )
            upscaled = input_spec.run(self._graph, graph_input[window.slices])
            result[interior.scale(scale).slices] = upscaled[interior.relative_to(window).scale(scale).slices]
        return self._probe_result.output_range.to_unit(result[:, : rows * scale, : columns * scale])

    def _get_window_offsets(self, length_px: int, window_px: int) -> range:
        interior_px = window_px - 2 * self._probe_result.receptive_radius_px
        step_px = interior_px // ALIGNMENT_PX * ALIGNMENT_PX or ALIGNMENT_PX // 2
        return range(0, max(length_px - window_px, 0) + step_px, step_px)
