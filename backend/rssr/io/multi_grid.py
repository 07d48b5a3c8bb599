"""An open input of any kind: bands on one grid or on several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rasterio.io import DatasetReader

from rssr.core.grids import GridSource
from rssr.core.raster_info import BandRole, RasterInfo, Source
from rssr.io.reader import FileSource


@dataclass(frozen=True)
class MultiGridRaster:
    """The selected bands of an input.

    Attributes:
        raster_info: The bands as they appear on the finest grid.
        dataset: The georeference of the finest grid, and the metadata. `Band.bidx` refers to it.
        files: The open rasters that the pixels come from.
        grids: The finest grid, with the guides, and then the others. A single grid is the input itself.
        band_sources: For each band of `raster_info`, its grid's index and its index in that grid.
        original: The input as stored, if its coarse bands were replicated to the finest grid.
    """

    raster_info: RasterInfo
    dataset: DatasetReader
    files: Sequence[FileSource]
    grids: Sequence[GridSource]
    band_sources: Sequence[tuple[int, int]]
    original: Source | None = None

    @property
    def band_ratios(self) -> list[int]:
        """The pixel size of each band, in pixels of the finest grid."""
        return [self.grids[grid_index].ratio for grid_index, _ in self.band_sources]

    @property
    def fused_image_indexes(self) -> list[int]:
        """The indexes of the fused bands among the image bands."""
        ratios, image_indexes = self.band_ratios, self.raster_info.get_band_indexes(BandRole.IMAGE)
        return [position for position, index in enumerate(image_indexes) if ratios[index] > 1]


def wrap_file(source: FileSource) -> MultiGridRaster:
    """Return `source` as a raster with a single grid."""
    band_sources = [(0, index) for index in range(len(source.raster_info.bands))]
    return MultiGridRaster(source.raster_info, source.dataset, [source], [GridSource(source)], band_sources)


def select_file_bands(source: FileSource, band_indexes: Sequence[int]) -> FileSource:
    """Return a source with the bands at `band_indexes`, followed by any other alpha bands."""
    raster_info = source.raster_info
    return replace(source, raster_info=raster_info.select_bands(raster_info.add_alpha_indexes(band_indexes)))


def unify_nodata(raster_info: RasterInfo) -> RasterInfo:
    """Return `raster_info` as fusion delivers it, with the common nodata value in place of each band's."""
    bands = (
        band if band.nodata is None else replace(band, nodata=raster_info.nodata)
        for band in raster_info.bands
    )
    return replace(raster_info, bands=tuple(bands))
