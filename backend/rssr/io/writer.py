"""Writers: a GeoTIFF with an optional uncertainty raster, and an array."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.io import DatasetWriter

from rssr.core.raster_info import Band, BandRole
from rssr.core.statistics import BandAccumulator
from rssr.core.tile_result import TileResult
from rssr.core.windows import PixelBounds, round_up
from rssr.io.atomic import OutputFile, commit_outputs, stage_output
from rssr.io.datasets import create_geotiff
from rssr.io.external_overviews import MAX_TOP_LEVEL_PX, create_overview_dataset, decimate_result
from rssr.io.gdal_errors import detect_write_errors
from rssr.io.georeference import copy_georeference
from rssr.io.metadata import copy_domains_to_sidecar, copy_metadata, copy_units, write_class_tables
from rssr.io.reader import DatasetSource, open_dataset

STATISTICS_TAG = "RSSR_TALLY"
_BLOCK_PX = 256
# One compressing thread keeps up with this many computing threads. GDAL's own threads add 25% CPU time.
_THREADS_PER_WRITER = 2


@dataclass(frozen=True)
class OutputSpec:
    """The files that a job writes."""

    result: OutputFile
    uncertainty: OutputFile | None = None
    cog: bool = False
    external_overviews: bool = False

    @property
    def files(self) -> list[OutputFile]:
        """The result, followed by the uncertainty raster if there is one."""
        return [self.result, self.uncertainty] if self.uncertainty else [self.result]


@dataclass(frozen=True)
class ArrayWriter:
    """Writes tiles into (bands, rows, columns) arrays of `window`, prefilled with the invalid value."""

    window: PixelBounds
    scale: int
    values: np.ndarray
    deviation: np.ndarray | None = None

    def write(self, result: TileResult) -> None:
        """Copy `result` into the arrays."""
        index = (
            list(result.band_indexes),
            *result.tile.relative_to(self.window).scale(self.scale).slices[1:],
        )
        if result.values is not None:
            self.values[index] = result.values
        if self.deviation is not None and result.deviation is not None:
            self.deviation[index] = result.deviation


@dataclass
class GeoTiffWriter:
    """Writes tiles to GeoTIFFs, which appear only if the context of `open` exits without an error.

    Attributes:
        source: The raster whose metadata and georeference are copied.
        window: The source pixels that the output covers.
        scale: The upscaling factor.
        output: The files to write.
        tile_px: The size of the tiles in source pixels. Blocks are sized so that tiles fill them.
        thread_count: The number of threads available for compression.
        tags: Dataset tags to add.
        is_cut: Whether a cutline invalidates pixels, so that floats need a nodata value.
    """

    source: DatasetSource
    window: PixelBounds
    scale: int
    output: OutputSpec
    tile_px: int
    thread_count: int
    tags: Mapping[str, str]
    is_cut: bool = False
    # All are in the order of `output.files`.
    _staged_files: list[tuple[Path, OutputFile]] = field(init=False)
    _datasets: list[DatasetWriter] = field(init=False)
    _overviews: list[DatasetWriter] = field(init=False, default_factory=list)

    @contextmanager
    def open(self) -> Iterator[GeoTiffWriter]:
        """Create temporary files, and commit them on exit. Raises RssrError if they cannot be written."""
        with ExitStack() as directories:
            files = [(directories.enter_context(stage_output(file.path)), file) for file in self.output.files]
            self._staged_files = files
            with ExitStack() as stack:
                self._datasets = [stack.enter_context(self._create_dataset(*pair)) for pair in files]
                yield self
            if self.output.cog:
                files = [(self._convert_to_cog(path, file), file) for path, file in files]
            write_class_tables(self.source.dataset, files[0][0], self.source.raster_info.bands)
            commit_outputs(*reversed(files))

    def write(self, result: TileResult) -> None:
        """Write `result` to the temporary files. Raises RssrError if GDAL fails."""
        bounds = result.tile.relative_to(self.window).scale(self.scale)
        self._write_level(self._datasets, result, bounds)
        if self._overviews:
            self._write_level(self._overviews, *decimate_result(result, bounds))

    def _write_level(self, datasets: list[DatasetWriter], result: TileResult, bounds: PixelBounds) -> None:
        with detect_write_errors(*self._staged_files[0]):
            _write_tile(datasets[0], result, bounds)
        if self.output.uncertainty and result.deviation is not None:
            image_indexes = self.source.raster_info.get_band_indexes(BandRole.IMAGE)
            bidxs = [image_indexes.index(index) + 1 for index in result.band_indexes]
            with detect_write_errors(*self._staged_files[1]):
                datasets[1].write(result.deviation, bidxs, window=bounds.ranges)

    def write_statistics(self, totals: Sequence[BandAccumulator]) -> None:
        """Store `totals` in a tag, for `read_statistics`."""
        self._datasets[0].update_tags(**{STATISTICS_TAG: json.dumps(totals)})

    @contextmanager
    def _create_dataset(self, path: Path, file: OutputFile) -> Iterator[DatasetWriter]:
        """Create an empty GeoTIFF with its metadata. The uncertainty raster has only the image bands."""
        is_uncertainty, all_bands = file is self.output.uncertainty, self.source.raster_info.bands
        bands = [
            band for band in all_bands if band.role is BandRole.IMAGE or not is_uncertainty
        ] or all_bands[:1]
        profile = self._build_profile(bands, is_uncertainty)
        with detect_write_errors(path, file):
            dataset = create_geotiff(path, profile, None if is_uncertainty else self.source.dataset)
        with dataset, ExitStack() as stack:
            (copy_units if is_uncertainty else copy_metadata)(self.source.dataset, dataset, bands)
            copy_georeference(self.source.dataset, dataset, self.window, self.scale)
            dataset.update_tags(**self.tags)
            if self.output.external_overviews and max(dataset.shape) > MAX_TOP_LEVEL_PX:
                overview = create_overview_dataset(dataset, profile, path, file, bands)
                self._overviews.append(stack.enter_context(overview))
            yield dataset
            with detect_write_errors(path, file):
                dataset.close()

    def _build_profile(self, bands: Sequence[Band], is_uncertainty: bool) -> dict[str, Any]:
        raster_info, size = self.source.raster_info, self.window.scale(self.scale)
        dtype = np.dtype(np.float32) if is_uncertainty else raster_info.dtype
        is_rgb = [band.color_interpretation for band in bands[:3]] == ["red", "green", "blue"]
        needs_nan = is_uncertainty or (self.is_cut and dtype.kind == "f" and raster_info.nodata is None)
        block_px = math.gcd(_BLOCK_PX, self.tile_px * self.scale)
        profile: dict[str, Any] = {
            "driver": "GTiff",
            "width": size.width,
            "height": size.height,
            "count": len(bands),
            "dtype": dtype,
            "nodata": math.nan if needs_nan else raster_info.nodata,
            "photometric": "rgb" if is_rgb and not is_uncertainty else "minisblack",
            "tiled": True,
            "blockysize": min(block_px, round_up(size.height, 16)),
            "blockxsize": min(block_px, round_up(size.width, 16)),
            "interleave": "band",
            "compress": "deflate",
            "zlevel": 1,
            # The libtiff in some rasterio wheels has no predictor for 64-bit integers.
            "predictor": 3 if dtype.kind == "f" else 2 if dtype.itemsize < 8 else 1,
            "bigtiff": "if_safer",
        }
        if raster_info.bits and self.source.dataset.driver == "GTiff" and not is_uncertainty:
            profile.update(nbits=raster_info.bits, predictor=1)
        if self.thread_count > _THREADS_PER_WRITER:
            profile["num_threads"] = self.thread_count
        return profile

    def _convert_to_cog(self, path: Path, file: OutputFile) -> Path:
        """Copy `path` to a Cloud Optimized GeoTIFF with overviews, and return the copy's path."""
        cog_path = path.with_name("cog.part")
        has_classes = bool(self.source.raster_info.get_band_indexes(BandRole.CLASS))
        with detect_write_errors(cog_path, file), rasterio.open(path) as dataset:
            rasterio.shutil.copy(
                dataset,
                cog_path,
                driver="COG",
                blocksize=_BLOCK_PX,
                compress="deflate",
                level=1,
                predictor="no" if dataset.tags(ns="IMAGE_STRUCTURE").get("PREDICTOR", "1") == "1" else "yes",
                bigtiff="if_safer",
                overview_resampling="nearest" if has_classes else "average",
                num_threads=self.thread_count,
            )
            copy_domains_to_sidecar(dataset, cog_path)
        return cog_path


def read_statistics(path: Path) -> list[BandAccumulator]:
    """Return the sums that `GeoTiffWriter.write_statistics` stored in the GeoTIFF at `path`."""
    with open_dataset(str(path)) as dataset:
        return [BandAccumulator(*sums) for sums in json.loads(dataset.tags()[STATISTICS_TAG])]


def _write_tile(dataset: DatasetWriter, result: TileResult, bounds: PixelBounds) -> None:
    """Skip invalid tiles where possible: GDAL fills unwritten blocks with nodata, or else with zeros."""
    bidxs = [index + 1 for index in result.band_indexes]
    if result.mask is not None:
        dataset.write_mask(result.mask, window=rasterio.windows.Window.from_slices(*bounds.ranges))
    elif result.values is not None:
        dataset.write(result.values, bidxs, window=bounds.ranges)
    elif dataset.nodata is None and dataset.dtypes[0].startswith("float"):
        nans = np.full((bounds.height, bounds.width), np.nan, dataset.dtypes[0])
        for bidx in bidxs:
            dataset.write(nans, bidx, window=bounds.ranges)
