"""Interpret the array that a caller passes: its axis order, and the nodata attribute of a DataArray."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rssr.errors import RssrError

ROW_DIMENSIONS, COLUMN_DIMENSIONS = ("y", "latitude", "lat"), ("x", "longitude", "lon")
_NODATA_ATTRIBUTES = ("nodata", "_FillValue", "missing_value", "nodatavals")
# A last axis of at most this length, if it is the shortest, probably holds bands.
_MAX_PLAUSIBLE_BAND_COUNT = 16


def find_nodata(attributes: Mapping[Any, Any]) -> float | None:
    """Return the nodata value in the `attributes` of a DataArray. Raises RssrError if it is no number."""
    for key in _NODATA_ATTRIBUTES:
        if values := [value for value in np.ravel(attributes.get(key, [])).tolist() if value is not None]:
            try:
                (nodata,) = np.unique([float(value) if isinstance(value, str) else value for value in values])
            except ValueError:
                raise RssrError(
                    f"The attribute {key} is {attributes[key]!r}, not one number. Pass nodata=VALUE."
                ) from None
            return nodata.item()
    return None


def convert_array(array: Any, nodata: float | None) -> tuple[np.ndarray, float | None]:
    """Return `array` as a NumPy array, and `nodata` or else the value that `array` declares.

    Raises:
        RssrError: `array` is no array, or its last two axes may not be the rows and the columns.
    """
    if isinstance(array, Mapping):
        raise RssrError(
            f"array has the type {type(array).__name__}. Pass an array; for a Dataset, use upscale_xarray."
        )
    names = [str(name).lower() for name in getattr(array, "dims", ())]
    is_spatial = [name in ROW_DIMENSIONS + COLUMN_DIMENSIONS for name in names]
    if any(is_spatial[:-2]):
        raise RssrError(
            f"The dimensions {array.dims} do not end in the spatial ones. Use rssr.upscale_xarray, "
            "which takes any order."
        )
    if nodata is None:
        nodata = find_nodata(getattr(array, "attrs", {}))
    try:
        values = np.asanyarray(array)
    except ValueError as error:
        raise RssrError(f"array cannot be converted to a NumPy array: {error}") from error
    if values.ndim == 3 and not any(is_spatial):
        band_count, height, width = values.shape
        if 0 < width <= _MAX_PLAUSIBLE_BAND_COUNT and width < min(band_count, height):
            raise RssrError(
                f"The shape {values.shape} is ambiguous: it looks like (rows, columns, bands), but the bands "
                "must come first. Pass np.moveaxis(array, -1, 0), or a DataArray with dimensions y and x."
            )
    return values, nodata
