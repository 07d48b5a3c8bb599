"""Decide which bands of a dataset hold classes, flags or other codes, which must not be interpolated."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath
from xml.etree import ElementTree

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from rssr.core.nodata import is_nodata
from rssr.core.raster_info import Band
from rssr.core.sampling import get_sample_windows
from rssr.core.windows import PixelBounds
from rssr.io.codes import holds_codes, is_class_palette, is_packed_elevation, is_textured, may_hold_codes

_CLASS_NAME = re.compile(r"(?:^|[\W_])(?:QA|QC|(?i:(?:B?QA|QC|SCL|CLD|SNW|CLDPRB|SNWPRB|FMASK)(?![A-Z])))")
# These words also occur in the names of imagery, so the values must agree.
_LAND_COVER_NAME = re.compile(
    r"(?i)(?<![a-z])(?:land.?(?:cover|use)|lulc|lc.?type|nlcd|worldcover|class(?:es|ification|i)?)(?![a-z])"
)
_FLAG_NAME = re.compile(r"(?i)(?<![a-z])(?:quality|flags?|\w*mask|labels?|reliability|udm2?)(?![a-z])")
_NAME_TAGS = ("BANDNAME", "NETCDF_VARNAME")
_FLAG_TAGS = {"flag_values", "flag_masks", "flag_meanings"}  # From the CF conventions.
_HISTOGRAM_COLUMNS = {"Histogram", "BinValues"}  # Erdas files keep statistics as an attribute table.
_COLOR_COLUMNS = {"Red", "Green", "Blue", "Opacity", "Alpha"}  # And their palette too.
_RGB = ["red", "green", "blue"]
_MAX_SAMPLE_VALUES = 2**24


def find_class_tables(vrt_band: ElementTree.Element) -> list[ElementTree.Element]:
    """Return the category names and attribute tables of `vrt_band`."""
    names = [element for element in vrt_band.findall("CategoryNames") if any(name.text for name in element)]
    return names + [
        table
        for table in vrt_band.findall("GDALRasterAttributeTable")
        if {name.text for name in table.findall("FieldDefn/Name")} - _HISTOGRAM_COLUMNS - _COLOR_COLUMNS
    ]


def is_class_name(label: str) -> bool:
    """Return whether a band's `label` alone shows that it holds classes or flags."""
    return bool(_CLASS_NAME.search(label))


def may_be_class_name(label: str, file_name: str = "") -> bool:
    """Return whether a band's `label` or its file's name suggests codes, which its values must confirm."""
    has_class_name = any(
        pattern.search(f"{label} {file_name}") for pattern in (_CLASS_NAME, _LAND_COVER_NAME)
    )
    return has_class_name or bool(_FLAG_NAME.search(label))


class BandClassifier:
    """Tests the bands of `dataset` by their metadata and by a bounded, deterministic sample of pixels.

    Args:
        dataset: The open raster.
        bands: All of its bands.
        vrt_bands: Their VRT elements.
    """

    def __init__(
        self, dataset: DatasetReader, bands: Sequence[Band], vrt_bands: Sequence[ElementTree.Element]
    ) -> None:
        self._dataset, self._bands, self._vrt_bands = dataset, bands, vrt_bands

    def holds_classes(self, band: Band) -> bool:
        """Return whether `band` holds classes or flags."""
        tags = self._dataset.tags(band.bidx)
        label = " ".join([band.description, *(tags.get(key, "") for key in _NAME_TAGS)])
        has_tables = find_class_tables(self._vrt_bands[band.bidx - 1])
        if has_tables or is_class_name(label) or _FLAG_TAGS & tags.keys():
            return True
        file_name = PurePath(self._dataset.name).name if self._dataset.count == 1 else ""
        if may_be_class_name(label, file_name) and may_hold_codes(*self._get_sample(band)):
            return True
        if band.color_interpretation == ColorInterp.palette.name:
            colors = np.array(list(self._dataset.colormap(band.bidx).values()))[:, :3]
            return is_class_palette(*self._get_sample(band), colors)
        return self._rgb_holds_codes if band in self._rgb_bands else holds_codes(*self._get_sample(band))

    def holds_packed_elevation(self, band: Band) -> bool:
        """Return whether `band` is a channel of Terrain-RGB or Terrarium elevation."""
        return band.bidx <= 3 and self._is_packed_elevation

    def get_sample_values(self, bidx: int) -> np.ndarray:
        """Return the sampled pixels of band `bidx`, with the shape (windows, rows, columns)."""
        return self._samples[bidx - 1]

    @cached_property
    def _rgb_bands(self) -> list[Band]:
        return [band for band in self._bands if band.color_interpretation in _RGB]

    @cached_property
    def _rgb_holds_codes(self) -> bool:
        """The channels of one color image are treated alike."""
        return all(holds_codes(*self._get_sample(band)) for band in self._rgb_bands)

    @cached_property
    def _is_packed_elevation(self) -> bool:
        if len(self._bands) not in (3, 4) or set(self._dataset.dtypes) != {"uint8"}:
            return False
        red, green, blue, *alphas = self._samples
        is_filled = (red == green) & (green == blue) & np.isin(red, (0, 255))
        valid = np.logical_and.reduce([~is_filled, *(alpha > 0 for alpha in alphas)])
        return is_packed_elevation(red, green, blue, valid)

    @cached_property
    def _samples(self) -> list[np.ndarray]:
        dataset = self._dataset
        windows = get_sample_windows(PixelBounds(0, 0, *dataset.shape))
        windows = windows[:: len(windows) * windows[0].pixel_count * dataset.count // _MAX_SAMPLE_VALUES + 1]
        windows.insert(0, windows.pop(len(windows) // 2))
        needs_all_windows = any(band.color_interpretation in ("alpha", "palette") for band in self._bands)
        samples = []
        for window in windows:
            if len(set(dataset.dtypes)) == 1:
                samples.append(dataset.read(window=window.ranges))
            else:
                samples.append([dataset.read(bidx, window=window.ranges) for bidx in dataset.indexes])
            # One window settles most imagery, which matters where reading is slow, as in JPEG 2000.
            if not needs_all_windows and all(map(is_textured, samples[-1])):
                samples = samples[-1:]
                break
        return [np.stack(band_samples) for band_samples in zip(*samples)]

    def _get_sample(self, band: Band) -> tuple[np.ndarray, np.ndarray]:
        values = self.get_sample_values(band.bidx)
        valid = np.isfinite(values)
        return values, valid if band.nodata is None else valid & ~is_nodata(values, band.nodata)
