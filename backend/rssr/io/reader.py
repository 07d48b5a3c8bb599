"""Raster sources: any dataset that GDAL opens, and NumPy arrays."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import numpy as np
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from rssr.core.raster_info import Band, MaskedPixels, RasterInfo, Source
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError, get_cause_without_path
from rssr.io.band_selection import find_band_indexes
from rssr.io.bands import cast_nodata, read_raster_info
from rssr.io.dataset_files import find_local_paths, is_plain_image, list_dataset_files, list_referenced_names
from rssr.io.datasets import open_gdal_dataset
from rssr.io.limits import validate_raster_size
from rssr.io.physical_zero import assign_zeros
from rssr.io.truncation import validate_bands_present, validate_complete
from rssr.io.user_datasets import borrow_dataset
from rssr.io.vrt_validation import VrtSourceValidator

GDAL_ERRORS = (RasterioError, CPLE_BaseError, OSError)
_ARCHIVED = re.compile(r"/vsi(?:zip|tar|gzip)/\{?([^}]*)")
# These drivers report small blocks, regardless of the blocks of the underlying files.
_MOSAIC_DRIVERS = {"VRT", "GTI", "SENTINEL2", "DIMAP"}
_MOSAIC_BLOCK_SHAPE = (1024, 1024)


class DatasetSource(Source, Protocol):
    """A source with a georeference and metadata, which another process can open too."""

    @property
    def dataset(self) -> DatasetReader:
        """The dataset with the georeference and metadata. `Band.bidx` refers to it."""

    def get_fingerprint(self) -> list[object]:
        """Return a JSON-serializable value that changes with the source's files or band selection."""

    def get_opener(self) -> Callable[[], AbstractContextManager[DatasetSource]]:
        """Return a picklable function that opens this source again."""

    def build_provenance_tags(self) -> dict[str, str]:
        """Return the output tags that record how this source's pixels were derived."""


@dataclass(frozen=True)
class FileSource:
    """The `Source` for an open GDAL dataset."""

    name: str
    raster_info: RasterInfo
    dataset: DatasetReader

    @property
    def block_shape(self) -> tuple[int, int]:
        """The (rows, columns) of the blocks that GDAL decodes together."""
        return _MOSAIC_BLOCK_SHAPE if self.dataset.driver in _MOSAIC_DRIVERS else self.dataset.block_shapes[0]

    def get_fingerprint(self) -> list[object]:
        """Return a JSON-serializable value that changes with the source's files or band selection."""
        files = sorted(_list_fingerprint_files(self.name))
        stats = [[str(file), file.stat().st_size, file.stat().st_mtime_ns] for file in files]
        name = str(Path(self.name).resolve()) if Path(self.name).exists() else self.name
        return [name, stats, self.raster_info.extent, [band.bidx for band in self.raster_info.bands]]

    def get_opener(self) -> Callable[[], AbstractContextManager[DatasetSource]]:
        """Return a picklable function that opens this source again."""
        return partial(_reopen_source, to_gdal_name(self.name), self.raster_info)

    def build_provenance_tags(self) -> dict[str, str]:
        """Return no tags: the pixels are those of the file."""
        return {}

    def select_all_bands(self) -> FileSource:
        """Return a source with every band of the dataset. Raises RssrError."""
        with _translate_read_errors(self.name):
            raster_info = read_raster_info(self.dataset, self.name, None, lambda _: None)
            return replace(self, raster_info=assign_zeros(raster_info, self.dataset))

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return the selected bands of `window`, with any palette expanded. Raises RssrError."""
        raster_info, dataset = self.raster_info, self.dataset
        all_bidxs = [band.bidx for band in raster_info.bands]
        with _translate_read_errors(self.name):
            self._vrt_validator.validate_window(window)
            if len(set(dataset.dtypes)) == 1 and not any(band.colormap for band in raster_info.bands):
                values = dataset.read(all_bidxs, window=window.ranges)
            else:
                values = np.stack([self._read_band(band, window) for band in raster_info.bands])
            if not raster_info.shared_mask and not raster_info.band_masks:
                return MaskedPixels(values)
            mask_bidxs = all_bidxs if raster_info.band_masks else all_bidxs[:1]
            return MaskedPixels(values, dataset.read_masks(mask_bidxs, window=window.ranges) > 0)

    @cached_property
    def _vrt_validator(self) -> VrtSourceValidator:
        return VrtSourceValidator(self.dataset)

    def _read_band(self, band: Band, window: PixelBounds) -> np.ndarray:
        values = self.dataset.read(band.bidx, window=window.ranges)
        if band.colormap:  # The last entry is for all indexes outside the palette.
            indexes = np.clip(values.astype(np.intp), -1, len(band.colormap) - 1)
            values = np.array(band.colormap, np.uint8)[indexes]
        return values.astype(self.raster_info.dtype, copy=False)


@dataclass(frozen=True)
class ArraySource:
    """The `Source` for an array in memory."""

    raster_info: RasterInfo
    pixels: MaskedPixels
    name: str = "the array"
    block_shape: tuple[int, int] = (1, 1024)

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return a view of `window`."""
        return self.pixels.crop(window)


def wrap_array(array: np.ndarray, bidxs: Sequence[int | str] | None, nodata: float | None) -> ArraySource:
    """Return a source for `array`.

    Args:
        array: Pixels of shape (bands, rows, columns), optionally masked.
        bidxs: Band numbers from 1, or None for all bands.
        nodata: The value of invalid pixels, if any.

    Raises:
        RssrError: The shape, data type or band selection is not supported.
    """
    if array.ndim != 3 or array.size == 0:
        raise RssrError(
            f"The array has the shape {array.shape}. Pass (bands, rows, columns), none of them 0."
        )
    if array.dtype.kind not in "iuf":
        raise RssrError(
            f"The array's type is {array.dtype}. Pass integers or floats; of complex values, the amplitude."
        )
    dtype = array.dtype.newbyteorder("=")
    nodata = cast_nodata(nodata, dtype)
    bands = [Band(bidx, nodata=nodata) for bidx in range(1, len(array) + 1)]
    if bidxs is not None:
        bands = [bands[index] for index in find_band_indexes(bidxs, [[""]] * len(bands), ArraySource.name)]
        array = array[[band.bidx - 1 for band in bands]]
    validate_raster_size(ArraySource.name, array.shape[1], array.shape[2], len(bands))
    mask = ~np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
    raster_info = RasterInfo(
        PixelBounds(0, 0, *array.shape[1:]), dtype, tuple(bands), nodata, band_masks=mask is not None
    )
    return ArraySource(raster_info, MaskedPixels(np.asarray(array, dtype), mask))


@contextmanager
def open_dataset(name: str) -> Iterator[DatasetReader]:
    """Open the dataset `name` with RSSR's GDAL configuration. Raises RssrError if it is unreadable."""
    with ExitStack() as stack:
        with _translate_read_errors(name):
            dataset = stack.enter_context(open_gdal_dataset(to_gdal_name(name)))
        yield dataset


@contextmanager
def open_source(
    name: str,
    selection: Sequence[int | str] | None,
    on_message: Callable[[str], None],
    user_dataset: DatasetReader | None = None,
) -> Iterator[FileSource]:
    """Open a raster as a source.

    Args:
        name: A path or any GDAL dataset name.
        selection: Band numbers from 1, descriptions or colors; None for all bands.
        on_message: As for `read_raster_info`.
        user_dataset: An open dataset to read instead of opening `name`. It stays open.

    Raises:
        RssrError: The raster is unreadable, unsupported or too large.
    """
    with borrow_dataset(user_dataset) if user_dataset else open_dataset(name) as dataset:
        with _translate_read_errors(name):
            _validate_dataset(dataset, name, selection)
            bidxs = None if selection is None else _find_bidxs(dataset, name, selection)
            validate_bands_present(dataset, bidxs or dataset.indexes)
            raster_info = assign_zeros(read_raster_info(dataset, name, bidxs, on_message), dataset)
        yield FileSource(name, raster_info, dataset)


@contextmanager
def open_first_band(name: str) -> Iterator[FileSource]:
    """Open a band whose role is known, without sampling its pixels. Raises RssrError."""
    with open_dataset(name) as dataset:
        with _translate_read_errors(name):
            _validate_dataset(dataset, name, [1])
        raster_info = RasterInfo(PixelBounds(0, 0, *dataset.shape), np.dtype(dataset.dtypes[0]), (Band(1),))
        yield FileSource(name, raster_info, dataset)


def _find_bidxs(dataset: DatasetReader, name: str, selection: Sequence[int | str]) -> list[int]:
    if not any(isinstance(item, str) for item in selection):
        return list(map(int, selection))
    bands = read_raster_info(dataset, name, None, lambda _: None).bands
    names = [(band.description, band.color_interpretation) for band in bands]
    return [index + 1 for index in find_band_indexes(selection, names, name)]


@contextmanager
def _reopen_source(name: str, raster_info: RasterInfo) -> Iterator[FileSource]:
    with open_dataset(name) as dataset:
        yield FileSource(name, raster_info, dataset)


def to_gdal_name(name: str) -> str:
    """Make the path of an existing file absolute, so that GDAL cannot parse it as a URL or driver prefix."""
    return str(Path(name).absolute()) if name and Path(name).exists() else name


def list_source_files(name: str) -> set[Path]:
    """Return every local file or directory that reading `name` may touch, at any depth of nesting."""
    paths, visited, pending = find_local_paths(name), {name}, [name]
    while pending:
        # An unreadable member is reported when its pixels are read.
        with suppress(RssrError), open_dataset(pending.pop()) as dataset, _translate_read_errors(name):
            for member in {_resolve_name(member) for member in list_referenced_names(dataset)} - visited:
                visited.add(member)
                member_paths = find_local_paths(member)
                paths |= member_paths
                if (member_paths or member.lower().endswith(".vrt")) and not is_plain_image(member):
                    pending.append(member)
    return paths


def _resolve_name(name: str) -> str:
    return os.path.realpath(name) if os.path.exists(name) else name  # noqa: PTH110 (never raises)


def _list_fingerprint_files(name: str) -> set[Path]:
    """Return the files that GDAL lists for `name` and for nested VRTs.

    Partitioned outputs and patch caches store this list, so it must not change for a given source.
    """
    visited, pending = {name}, [name]
    while pending:
        with suppress(RssrError), open_dataset(pending.pop()) as dataset:
            members = set(map(_resolve_name, list_dataset_files(dataset))) - visited
            visited |= members
            pending += [member for member in members if member.lower().endswith(".vrt")]
    paths = list(map(Path, visited))
    for archived in filter(None, map(_ARCHIVED.match, visited)):
        paths += [Path(archived[1]), *Path(archived[1]).parents]
    return {path.resolve() for path in filter(os.path.isfile, paths)}


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (*GDAL_ERRORS, UnicodeDecodeError) as error:  # rasterio fails to decode a non-UTF-8 GDAL error.
        raise RssrError(
            f"The input cannot be read ({get_cause_without_path(error, name)}): {name}. Check that it exists "
            "and is a complete raster."
        ) from error


def _validate_dataset(dataset: DatasetReader, name: str, bidxs: Sequence[int | str] | None) -> None:
    if dataset.count == 0:
        names = [value for key, value in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
        if not names:
            raise RssrError(f"The input has no raster bands: {name}. Use a raster dataset.")
        raise RssrError(
            f"The input holds several subdatasets: {name}. Pass one of these as the input: {' '.join(names)}"
        )
    if any(dtype.startswith("complex") for dtype in dataset.dtypes):
        raise RssrError(
            f"The input holds complex values, which cannot be upscaled: {name}. Compute the amplitude first."
        )
    rows, columns = dataset.block_shapes[0]
    item_bytes = np.dtype(dataset.dtypes[0]).itemsize
    bands_per_block = dataset.count if dataset.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "PIXEL" else 1
    block_bytes = rows * columns * item_bytes * bands_per_block
    validate_raster_size(name, dataset.height, dataset.width, len(bidxs or dataset.indexes), block_bytes)
    validate_complete(dataset)
