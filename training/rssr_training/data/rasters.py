"""Rasters as arrays of their image bands without nodata, read through the backend."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_cdt

from rssr.analysis import sample_chips
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr.io import open_source

MIN_SIZE_PX = 32
# GDAL would open some of these, as a raster or as the dataset that they describe.
_SIDECAR_SUFFIXES = {".aux", ".csv", ".hdr", ".msk", ".ovr", ".prj", ".rrd", ".tfw", ".txt", ".wld", ".xml"}
_RASTER_SUFFIXES = {".img", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".vrt"}
_MAX_CHIP_BYTES = 2**24
_TOTAL_CHIP_COUNT, _CHIPS_PER_FILE_RANGE = 256, (4, 64)


class ImageChip(NamedTuple):
    """A raster, or a window of one, without nodata.

    Attributes:
        name: The file's relative path, followed for a window by `@column,row`.
        pixels: Shape (bands, height, width), in the file's data type.
    """

    name: str
    pixels: np.ndarray


def find_rasters(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the rasters in that directory, recursively.

    Raises:
        RssrError: If the directory contains no rasters.
    """
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and file.suffix.lower() not in _SIDECAR_SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    rasters = [file for file in files if file.suffix.lower() in _RASTER_SUFFIXES or _is_raster(file)]
    if not rasters:
        raise RssrError(f"{path} contains no rasters. Pass a raster or a directory of rasters.")
    return rasters


def _is_raster(file: Path) -> bool:
    try:
        with open_source(str(file), None, lambda _: None):
            return True
    except RssrError:
        return False


def read_chips(path: Path, size_px: int, bands: Sequence[int] | None = None) -> Iterator[ImageChip]:
    """Yield the valid windows of the rasters at `path`.

    Args:
        path: A raster or a directory of rasters.
        size_px: Rasters of up to 1.5 times this size are read whole, larger ones as a bounded sample of
            chips.
        bands: Band numbers from 1, or None for all image bands.

    Raises:
        RssrError: If a raster cannot be read, or no valid window measures MIN_SIZE_PX.
    """
    files, has_chips = find_rasters(path), False
    chip_count = int(np.clip(_TOTAL_CHIP_COUNT // len(files), *_CHIPS_PER_FILE_RANGE))
    for file in files:
        with open_source(str(file), bands, lambda _: None) as source:
            chip_px = min(size_px, math.isqrt(_MAX_CHIP_BYTES // source.raster_info.bytes_per_pixel))
            chips = sample_chips(source, chip_px, chip_count)
        name = file.relative_to(path).as_posix() if path.is_dir() else file.name
        for chip in chips:
            for window in find_valid_windows(np.logical_and.reduce(chip.valid)):
                offset_suffix = f"@{chip.window.left + window.left},{chip.window.top + window.top}"
                has_chips = True
                yield ImageChip(
                    name + offset_suffix * (window != source.raster_info.extent), chip.values[window.slices]
                )
    if not has_chips:
        raise RssrError(
            f"{path} has no {MIN_SIZE_PX} x {MIN_SIZE_PX} pixel window without nodata. "
            "Use rasters with larger valid areas, or exclude any empty band."
        )


def find_valid_windows(valid: np.ndarray) -> Iterator[PixelBounds]:
    """Yield disjoint rectangles in the mask `valid`, by repeatedly extending its largest square."""
    if valid.all():
        if min(valid.shape) >= MIN_SIZE_PX:
            yield PixelBounds(0, 0, *valid.shape)
        return
    remaining = np.pad(valid, 1)
    while 2 * (distances := distance_transform_cdt(remaining)).max() - 1 >= MIN_SIZE_PX:
        row, column = map(int, np.unravel_index(distances.argmax(), distances.shape))
        top, left, bottom, right = PixelBounds(row, column, row + 1, column + 1).buffer(
            int(distances.max()) - 1
        )
        valid_rows = np.logical_and.reduce(remaining[:, left:right], axis=1)
        top, bottom = (
            top - int(valid_rows[top - 1 :: -1].argmin()),
            bottom + int(valid_rows[bottom:].argmin()),
        )
        valid_columns = np.logical_and.reduce(remaining[top:bottom])
        left, right = (
            left - int(valid_columns[left - 1 :: -1].argmin()),
            right + int(valid_columns[right:].argmin()),
        )
        remaining[top:bottom, left:right] = False
        yield PixelBounds(top - 1, left - 1, bottom - 1, right - 1)
