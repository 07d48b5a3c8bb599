"""Open and create GDAL datasets, including those that rasterio alone mishandles."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning
from rasterio.io import DatasetReader, DatasetWriter

from rssr.io.dataset_files import to_utf8_name
from rssr.io.vrt import to_vrt_xml

_CACHE_BYTES = 128 * 2**20
_TIFF_CACHE_BYTES = 16 * 2**20  # GeoTIFF blocks are read once; other drivers cache rows of blocks.
_MAX_EXACT_INTEGER = 2**53  # rasterio passes nodata as a float.
_READDIR_OPTION = "GDAL_DISABLE_READDIR_ON_OPEN"
_DATASET_PROPERTIES = ("width", "height", "count", "dtype", "nodata")


class _ProcessSettings:
    """GDAL's cache limit and Python's warning filters, which all threads of a process share.

    They are set while any thread has a dataset open, and restored when the last one closes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reservations: list[tuple[int, int]] = []  # (thread identifier, cache bytes)
        self._restore_stack = ExitStack()

    @contextmanager
    def reserve_cache(self, cache_bytes: int) -> Iterator[None]:
        """Make `cache_bytes` of the cache limit available to the calling thread."""
        reservation = threading.get_ident(), cache_bytes
        with self._lock:
            if not self._reservations:
                original_bytes = get_gdal_config("GDAL_CACHEMAX")
                self._restore_stack.callback(set_gdal_config, "GDAL_CACHEMAX", original_bytes)
                self._restore_stack.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                warnings.simplefilter("ignore", NodataShadowWarning)
            self._reservations.append(reservation)
            self._update_cache_limit()
        try:
            yield
        finally:
            with self._lock:
                self._reservations.remove(reservation)
                self._update_cache_limit()

    def _update_cache_limit(self) -> None:
        if largest_by_thread := dict(sorted(self._reservations)):
            set_gdal_config("GDAL_CACHEMAX", sum(largest_by_thread.values()))
        else:
            self._restore_stack.close()


_process_settings = _ProcessSettings()


@contextmanager
def configure_gdal() -> Iterator[None]:
    """Bound GDAL's cache, make a truncated JPEG or PNG an error, and store masks inside a TIFF."""
    environment = rasterio.Env(
        GDAL_ERROR_ON_LIBJPEG_WARNING=True, GDAL_PNG_WHOLE_IMAGE_OPTIM=False, GDAL_TIFF_INTERNAL_MASK=True
    )
    with environment, _process_settings.reserve_cache(_TIFF_CACHE_BYTES):
        yield


def reserve_block_cache(dataset: DatasetReader) -> AbstractContextManager[None]:
    """Return a context in which GDAL's cache is large enough to read `dataset`."""
    return _process_settings.reserve_cache(_TIFF_CACHE_BYTES if dataset.driver == "GTiff" else _CACHE_BYTES)


@contextmanager
def open_gdal_dataset(name: str, **open_options: str) -> Iterator[DatasetReader]:
    """Open the dataset `name`, and apply `configure_gdal` until it closes.

    Raises:
        OSError: GDAL cannot open `name`.
    """
    # EMPTY_DIR, which cloud workflows set, would hide a local file's mask, world file and other sidecars.
    is_hidden = get_gdal_config(_READDIR_OPTION) == "EMPTY_DIR" and os.path.lexists(name)
    with configure_gdal(), rasterio.Env(**({_READDIR_OPTION: True} if is_hidden else {})):
        name = to_utf8_name(name)
        try:
            dataset = rasterio.open(name, **open_options)
        except UnicodeDecodeError:  # The name of the CRS is not UTF-8.
            xml = ElementTree.tostring(to_vrt_xml(name, copy_src_mdd="YES"), encoding="unicode")
            dataset = rasterio.open(xml)
        with dataset, reserve_block_cache(dataset):
            yield dataset


def create_geotiff(path: Path, profile: Mapping[str, Any], source: DatasetReader | None) -> DatasetWriter:
    """Create a GeoTIFF, as `rasterio.open(path, "w", **profile)` does.

    Args:
        path: The file to create.
        profile: The dataset's properties and creation options. `nodata` may be any 64-bit integer.
        source: The dataset whose MinIsWhite photometric interpretation to keep, if any.
    """
    options, dtype, nodata = dict(profile), np.dtype(profile["dtype"]), profile["nodata"]
    if dtype == np.float16:  # GDAL's floating-point predictor needs 32 or 64 bits.
        options["predictor"] = 1
    is_min_is_white = source is not None and source.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
    if is_min_is_white and options["photometric"] == "minisblack":
        options["photometric"] = "miniswhite"
    if dtype.kind == "f" or nodata is None or abs(int(nodata)) <= _MAX_EXACT_INTEGER:
        return rasterio.open(path, "w", **options)
    width, height, count, _, _ = map(options.pop, _DATASET_PROPERTIES)
    data_type = "UInt64" if dtype.kind == "u" else "Int64"
    band = f'<VRTRasterBand dataType="{data_type}"><NoDataValue>{int(nodata)}</NoDataValue></VRTRasterBand>'
    template = f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{band * count}</VRTDataset>'
    rasterio.shutil.copy(template, path, sparse_ok=True, **options)
    return rasterio.open(path, "r+")
