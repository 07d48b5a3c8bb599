"""Detect truncated files whose missing pixels GDAL would read as zeros, with no error."""

from __future__ import annotations

import gzip
import io
import math
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import rasterio
from rasterio.dtypes import dtype_fwd, typename_rev
from rasterio.io import DatasetReader

from rssr.core.windows import round_up
from rssr.io.dataset_files import find_local_paths, list_dataset_files
from rssr.io.file_headers import (
    read_hfa_size,
    read_netcdf_size,
    read_pcidsk_size,
    read_sqlite_size,
    read_tiff_size,
)
from rssr.io.vrt import to_vrt_xml

_SizeReader = Callable[[IO[bytes]], int]
_HEADER_READERS: dict[str, _SizeReader] = {
    "netCDF": read_netcdf_size,
    "GPKG": read_sqlite_size,
    "MBTiles": read_sqlite_size,
    "PCIDSK": read_pcidsk_size,
    "HFA": read_hfa_size,
}
# These drivers report a missing row only if they read it through the block cache.
_RAW_DRIVER = re.compile(
    "ACE2|BYN|CPG|DOQ[12]|EHdr|EIR|ERS|FAST|GenBin|GSC|GTX|ISCE|ISIS[23]|KRO|LAN|LCP|MFF2?|NDF|NSIDCbin"
    "|PAux|PDS4?|PNM|ROI_PAC|RRASTER|SNODAS|VICAR"
)
_PCRASTER_HEADER_BYTES = 256
_SPILL_HEADER_BYTES, _SPILL_BAND_HEADER_BYTES = 49, 20


def validate_complete(dataset: DatasetReader) -> None:
    """Raise OSError if a file of `dataset` is shorter than its header declares.

    VrtSourceValidator applies this to the sources of a VRT. Remote files are not checked.
    """
    if _RAW_DRIVER.fullmatch(dataset.driver):
        with rasterio.Env(GDAL_ONE_BIG_READ=False):
            for row in (0, dataset.height - 1):  # Some formats store the bottom row first.
                for bidx in dataset.indexes:
                    dataset.read(bidx, window=((row, row + 1), (0, dataset.width)))
    is_gzipped = dataset.driver == "ENVI" and dataset.tags(ns="ENVI").get("file_compression", "0") != "0"
    for name, expected in _iterate_expected_sizes(dataset):
        with ExitStack() as stack:
            try:
                if (file := _open_binary(f"/vsigzip/{name}" if is_gzipped else name, stack)) is None:
                    continue
                expected_bytes = expected(file) if callable(expected) else expected
                is_complete = file.seek(0, io.SEEK_END) >= expected_bytes
            except EOFError:
                is_complete = False
            except (ValueError, LookupError):  # A header variant that only GDAL parses.
                continue
        if not is_complete:
            raise OSError(f"{Path(name).name} is truncated: it is shorter than its header declares")


def validate_bands_present(dataset: DatasetReader, bidxs: Iterable[int]) -> None:
    """Raise OSError if a Sentinel-2 subdataset lacks the file of one of the bands `bidxs`."""
    if dataset.driver != "SENTINEL2":
        return
    file_names = " ".join(Path(name).name for name in list_dataset_files(dataset))
    for bidx in bidxs:
        band_name = dataset.tags(bidx).get("BANDNAME", "")
        padded_name = re.sub(r"^B(\d)$", r"B0\1", band_name)
        if re.fullmatch(r"B\d[\dA]|SCL", padded_name) and f"_{padded_name}" not in file_names:
            raise OSError(f"the file of band {bidx} ({band_name}) is missing")


def _iterate_expected_sizes(dataset: DatasetReader) -> Iterator[tuple[str, int | _SizeReader]]:
    """Yield the name of each data file, and its minimum size or a function that reads that from it."""
    driver, pixel_count = dataset.driver, dataset.height * dataset.width
    if os.path.isfile(dataset.name):  # noqa: PTH113 (seeking in an archive would be slow)
        yield f"{dataset.name}.msk", read_tiff_size
        if driver == "GTiff":
            yield dataset.name, read_tiff_size
    if driver == "VRT":
        yield from _iterate_raw_band_sizes(dataset)
    if driver not in (*_HEADER_READERS, "ENVI", "PCRaster", "ILWIS") or not dataset.count:
        return
    names = list_dataset_files(dataset) or list(map(str, find_local_paths(dataset.name)))
    if not names:
        return
    pixel_bytes = dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    if driver in _HEADER_READERS:
        yield names[0], _HEADER_READERS[driver]
    if driver == "ENVI":
        # GDAL ignores what follows the digits.
        offset = re.match(r"\d+", dataset.tags(ns="ENVI").get("header_offset", ""))
        yield names[0], (int(offset[0]) if offset else 0) + pixel_count * pixel_bytes
    elif driver == "PCRaster":
        yield names[0], _PCRASTER_HEADER_BYTES + pixel_count * pixel_bytes
    elif driver == "ILWIS":  # The stored type may be smaller than the reported one.
        data_name = str(Path(names[0]).with_suffix(".mp#"))
        yield data_name, lambda file: round_up(file.seek(0, io.SEEK_END), pixel_count)
    elif driver == "HFA" and not dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS"):
        block_rows, block_columns = dataset.block_shapes[0]
        row_count, column_count = (
            math.ceil(dataset.height / block_rows),
            math.ceil(dataset.width / block_columns),
        )
        block_map_bytes = _SPILL_BAND_HEADER_BYTES + row_count * math.ceil(column_count / 8)
        block_bytes = row_count * block_rows * column_count * block_columns * pixel_bytes
        for name in names:
            if name.lower().endswith(".ige"):
                yield name, _SPILL_HEADER_BYTES + dataset.count * block_map_bytes + block_bytes


def _iterate_raw_band_sizes(dataset: DatasetReader) -> Iterator[tuple[str, int]]:
    for band in to_vrt_xml(dataset).findall("VRTRasterBand[@subClass='VRTRawRasterBand']"):
        start, pixel_step, line_step = (
            int(band.findtext(tag, "0")) for tag in ("ImageOffset", "PixelOffset", "LineOffset")
        )
        last_offset = (
            start + max(pixel_step, 0) * (dataset.width - 1) + max(line_step, 0) * (dataset.height - 1)
        )
        item_bytes = np.dtype(dtype_fwd[typename_rev[band.get("dataType", "Byte")]]).itemsize
        yield band.findtext("SourceFilename", ""), last_offset + item_bytes


def _open_binary(name: str, stack: ExitStack) -> Any:
    """Return the file `name`, which may be in a local archive, open for reading; None if it is neither."""
    if name.startswith("/vsigzip/"):
        file = _open_binary(name.removeprefix("/vsigzip/"), stack)
        return file and stack.enter_context(gzip.GzipFile(fileobj=file))
    if os.path.isfile(name):  # noqa: PTH113 (never raises)
        return stack.enter_context(Path(name).open("rb"))
    if match := re.fullmatch(r"/vsi(zip|tar)/(.*)", re.sub("[{}]", "", name)):
        path = Path(match[2])
        if archive_path := next(filter(os.path.isfile, path.parents), None):
            member = path.relative_to(archive_path).as_posix()
            try:
                if match[1] == "zip":
                    return stack.enter_context(
                        stack.enter_context(zipfile.ZipFile(archive_path)).open(member)
                    )
                return stack.enter_context(tarfile.open(archive_path)).extractfile(member)
            except tarfile.ReadError:
                raise EOFError from None
            except (KeyError, NotImplementedError, zipfile.BadZipFile):  # GDAL reads more variants.
                return None
    return None
