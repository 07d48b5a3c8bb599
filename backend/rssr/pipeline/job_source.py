"""The pixels that a job upscales: all selected bands on the finest grid, with the coarse ones fused."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rssr.analysis.fusion import analyze_fusion
from rssr.core.fusion import FusionAnalysis
from rssr.core.nodata import compute_valid_mask, get_fill_value
from rssr.core.raster_info import BandRole, BandSubsetSource, MaskedPixels, RasterInfo, Source
from rssr.core.windows import PixelBounds
from rssr.inference.bundle import DEFAULT_MODEL, load_bundle
from rssr.inference.fusion import load_fusion_bundle
from rssr.io.inputs import InputSpec, open_input
from rssr.io.multi_grid import MultiGridRaster, select_file_bands
from rssr.io.reader import DatasetSource, FileSource
from rssr.options import Options
from rssr.pipeline.fused_source import FusedSource


@dataclass(frozen=True)
class JobSource:
    """The `DatasetSource` for an open input.

    Attributes:
        spec: The input.
        raster: The result of opening it.
        options: Supply the precision and the thread count of fusion.
        device: The device that runs the fusion network.
        stored_fusion: A fusion analysis from an earlier run. Without one, it is estimated on first use.
    """

    spec: InputSpec
    raster: MultiGridRaster
    options: Options
    device: str
    stored_fusion: FusionAnalysis | None = None

    @property
    def name(self) -> str:
        """The name to use in messages."""
        return self.spec.name

    @property
    def raster_info(self) -> RasterInfo:
        """The size, data type and bands."""
        return self.raster.raster_info

    @property
    def dataset(self) -> Any:
        """The dataset with the georeference and metadata."""
        return self.raster.dataset

    @property
    def block_shape(self) -> tuple[int, int]:
        """The (rows, columns) of the blocks that are decoded or fused together."""
        return FusedSource.block_shape if self.is_fused else self._source.block_shape

    @property
    def is_fused(self) -> bool:
        """Whether the bands lie on several grids."""
        return len(self.raster.grids) > 1

    @cached_property
    def fusion(self) -> FusionAnalysis | None:
        """The fusion analysis, or None if there is a single grid."""
        return self.stored_fusion or (analyze_fusion(self.raster.grids) if self.is_fused else None)

    def get_fingerprint(self) -> list[object]:
        """Return a JSON-serializable value that changes with the files, the bands or the fusion network."""
        # Fusion falls back on the default model.
        bundles = [load_fusion_bundle(), load_bundle(DEFAULT_MODEL)] if self.is_fused else []
        fusion = [*(bundle.digest for bundle in bundles), self.options.precision] if bundles else []
        return [*self.spec.get_fingerprint(self.raster), *fusion]

    def get_opener(self) -> Callable[[], AbstractContextManager[DatasetSource]]:
        """Return a picklable function that opens this source again, by default for one thread."""
        options = replace(self.options, threads=self.options.threads or 1)
        return partial(_reopen_source, self.spec.to_absolute(), options, self.device, self.fusion)

    def build_provenance_tags(self) -> dict[str, str]:
        """Return the tags that name the fused bands, and record how to reproduce them."""
        if self.fusion is None:
            return {}
        ratios, image_indexes = self.raster.band_ratios, self.raster_info.get_band_indexes(BandRole.IMAGE)
        return {
            "RSSR_FUSED_BANDS": ",".join(str(index + 1) for index in image_indexes if ratios[index] > 1),
            "RSSR_FUSION_HASH": load_fusion_bundle().digest,
            "RSSR_FUSION": json.dumps(self.fusion.to_json()),
        }

    def select_bands(self, band_indexes: Sequence[int]) -> Source:
        """Return a source with the bands at `band_indexes` and any alpha. Of a file, it reads no others."""
        if isinstance(self._source, FileSource):
            return select_file_bands(self._source, band_indexes)
        return BandSubsetSource(self, band_indexes)

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return all bands of `window`. Raises RssrError."""
        pixels, original = self._source.read(window), self.raster.original
        if original and original.raster_info.may_have_nodata:  # Its nodata can be finer than its blocks.
            stored = original.read(window)
            valid = compute_valid_mask(stored, original.raster_info, range(len(stored.values)))
            if valid is not None:
                np.copyto(pixels.values, get_fill_value(self.raster_info), where=~valid)
            return MaskedPixels(pixels.values, stored.mask)
        return pixels

    @cached_property
    def _source(self) -> Source:
        raster, options = self.raster, self.options
        if self.fusion is None:
            return raster.grids[0].source
        return FusedSource(
            self.name,
            raster.raster_info,
            raster.grids,
            raster.band_sources,
            self.fusion,
            device=self.device,
            precision=options.precision,
            thread_count=options.thread_count,
        )


@contextmanager
def _reopen_source(
    spec: InputSpec, options: Options, device: str, fusion: FusionAnalysis | None
) -> Iterator[JobSource]:
    with open_input(spec, lambda _: None) as raster:
        yield JobSource(spec, raster, options, device, fusion)
