"""Detect sources of a VRT or tile index that are missing, unreadable or truncated."""

from __future__ import annotations

import math
import os
import re
from typing import NamedTuple

from rasterio.io import DatasetReader

from rssr.core.windows import PixelBounds
from rssr.io.dataset_files import list_referenced_names
from rssr.io.datasets import open_gdal_dataset
from rssr.io.truncation import validate_complete
from rssr.io.vrt import to_vrt_xml

_REMOTE_NAME = re.compile(r"/vsi(?!zip|tar|gzip)|://")
# For tiles in the other formats, GDAL's tile index driver reports every failure.
_UNCHECKED_TILE_NAME = re.compile(r"\.(?:vrt|nc|img|dat|bi[lp]|bsq)$", re.IGNORECASE)


class _VrtSource(NamedTuple):
    name: str
    bounds: PixelBounds  # The pixels of the VRT that it covers.
    open_options: tuple[tuple[str, str], ...] = ()


class VrtSourceValidator:
    """Opens each local source of a VRT once, before its pixels are first read.

    GDAL's dataset pool caches a failed open, and rasterio then reads that source as zeros with no error.
    For a `dataset` of another driver, the validator does nothing.
    """

    def __init__(self, dataset: DatasetReader) -> None:
        self._pending = _list_local_sources(dataset)
        self._visited = {dataset.name}

    def validate_window(self, window: PixelBounds) -> None:
        """Raise OSError if a source that overlaps `window`, or one nested in it, is unreadable."""
        for source in sorted(item for item in self._pending if item.bounds.intersection(window).pixel_count):
            self._validate_source(source)
            self._pending.remove(source)

    def _validate_source(self, source: _VrtSource) -> None:
        if source.name not in self._visited:
            with open_gdal_dataset(source.name, **dict(source.open_options)) as dataset:
                validate_complete(dataset)
                self._visited.add(source.name)
                nested_sources = _list_local_sources(dataset)
            for nested_source in sorted(nested_sources):
                self._validate_source(nested_source)


def _list_local_sources(dataset: DatasetReader) -> set[_VrtSource]:
    extent = PixelBounds(0, 0, *dataset.shape)
    if dataset.driver == "GTI":
        tile_names = filter(_UNCHECKED_TILE_NAME.search, list_referenced_names(dataset))
        return {_VrtSource(os.path.realpath(name), extent) for name in tile_names}
    if dataset.driver != "VRT":
        return set()
    sources = set()
    for element in to_vrt_xml(dataset).iter():
        name = element.findtext("SourceFilename") or element.findtext("SourceDataset", "")
        # A raw band's file has no header, overviews are not read, and a Source is a multidimensional array.
        is_dataset = name and element.tag not in ("VRTRasterBand", "Overview", "Source")
        if is_dataset and not _REMOTE_NAME.search(name):
            bounds = extent
            if (rectangle := element.find("DstRect")) is not None:
                top, left, height, width = (
                    float(rectangle.attrib[key]) for key in ("yOff", "xOff", "ySize", "xSize")
                )
                bounds = PixelBounds(
                    math.floor(top), math.floor(left), math.ceil(top + height), math.ceil(left + width)
                )
            options = tuple(
                (item.attrib["key"], item.text or "") for item in element.findall("OpenOptions/OOI")
            )
            # Resolved paths make a VRT that refers to itself a visited name.
            sources.add(
                _VrtSource(os.path.realpath(name) if os.path.lexists(name) else name, bounds, options)
            )
    return sources
