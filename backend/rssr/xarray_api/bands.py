"""Describe the variables of an xarray object as raster bands."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from rssr.core.nodata import is_nodata
from rssr.core.raster_info import Band, BandRole, RasterInfo, Source
from rssr.core.sampling import get_sample_windows
from rssr.errors import RssrError
from rssr.io.array_input import find_nodata
from rssr.io.bands import cast_nodata
from rssr.io.class_bands import is_class_name, may_be_class_name
from rssr.io.codes import holds_codes, is_textured, may_hold_codes

_BAND_DIMENSIONS = ("band", "bands", "channel", "channels", "variable", "wavelength")
_CLASS_ATTRIBUTES = {"flag_values", "flag_masks", "flag_meanings", "flags_definition"}


@dataclass(frozen=True)
class BandStack:
    """A variable in the dimension order (scenes..., bands, rows, columns).

    Attributes:
        values: A NumPy or Dask array, with a band axis even if the variable has no band dimension.
        scene_dimensions: The leading dimensions, such as time. Each of their indexes is a separate scene.
        dimensions: All of the variable's dimensions, in the order of `values`.
        bands: The description of each band.
    """

    values: Any
    scene_dimensions: tuple[Hashable, ...]
    dimensions: tuple[Hashable, ...]
    bands: tuple[Band, ...]

    @property
    def is_lazy(self) -> bool:
        """Whether `values` is a Dask array."""
        return not isinstance(self.values, np.ndarray)

    @property
    def has_image_band(self) -> bool:
        """Whether the model upscales any band."""
        return any(band.role is BandRole.IMAGE for band in self.bands)


def stack_bands(
    array: xr.DataArray, spatial_dimensions: tuple[Hashable, Hashable], nodata: float | None
) -> BandStack:
    """Return `array` as bands. `nodata` overrides the value in its attributes.

    Raises:
        RssrError: `array` is empty or complex.
    """
    if array.dtype.kind == "c" or array.size == 0:
        raise RssrError(
            f"The variable {array.name!r} has the type {array.dtype} and the shape {array.shape}. "
            "Pass at least one pixel of integers or floats; of complex values, the amplitude."
        )
    others = [name for name in array.dims if name not in spatial_dimensions]
    band_dimensions = [name for name in others if str(name).lower() in _BAND_DIMENSIONS][:1]
    scene_dimensions = tuple(name for name in others if name not in band_dimensions)
    dimensions = (*scene_dimensions, *band_dimensions, *spatial_dimensions)
    values = array.transpose(*dimensions).data
    if not band_dimensions:
        values = values[..., None, :, :]
    is_numeric = array.dtype.kind in "iuf"
    holds_classes = not is_numeric or bool(_CLASS_ATTRIBUTES & set(array.attrs))
    if is_numeric:
        nodata = cast_nodata(find_nodata(array.attrs) if nodata is None else nodata, array.dtype)
    bands = tuple(
        Band(
            bidx,
            BandRole.CLASS if holds_classes or is_class_name(label) else BandRole.IMAGE,
            nodata,
            description=label,
            zero=_get_physical_zero(array),
        )
        for bidx, label in enumerate(_list_band_labels(array, band_dimensions), start=1)
    )
    return BandStack(values, scene_dimensions, dimensions, bands)


def detect_class_bands(source: Source) -> RasterInfo:
    """Return the description of `source`, with the class role for each band whose values are codes."""
    raster_info = source.raster_info
    samples = []
    for window in get_sample_windows(raster_info.extent):
        samples.append(source.read(window).values)
        if all(is_textured(band[None]) for band in samples[-1]):
            return raster_info
    bands = list(raster_info.bands)
    for index in raster_info.get_band_indexes(BandRole.IMAGE):
        values, nodata = np.stack([sample[index] for sample in samples]), bands[index].nodata
        valid = np.isfinite(values) if nodata is None else np.isfinite(values) & ~is_nodata(values, nodata)
        has_class_name = may_be_class_name(bands[index].description)
        if (has_class_name and may_hold_codes(values, valid)) or holds_codes(values, valid):
            bands[index] = replace(bands[index], role=BandRole.CLASS)
    return replace(raster_info, bands=tuple(bands))


def _list_band_labels(array: xr.DataArray, band_dimensions: list[Hashable]) -> list[str]:
    """Join the variable's name, the band coordinate, and rioxarray's band descriptions (`long_name`)."""
    count = array.sizes[band_dimensions[0]] if band_dimensions else 1
    selected = [array[name].values for name in _BAND_DIMENSIONS if name in array.coords]
    labels = np.ravel(selected[0]).tolist() if selected and np.size(selected[0]) == count else [""] * count
    descriptions = np.ravel(array.attrs.get("long_name", [])).tolist()
    # Selecting bands leaves `long_name` as it was, but rioxarray's labels are the band numbers in the file.
    if len(descriptions) > 1 and all(label in range(1, len(descriptions) + 1) for label in labels):
        descriptions = [descriptions[int(label) - 1] for label in labels]
    elif len(descriptions) != count:
        descriptions = [""] * count
    name = array.name if count == 1 else None
    return [" ".join(str(part) for part in (name, *parts) if part) for parts in zip(labels, descriptions)]


def _get_physical_zero(array: xr.DataArray) -> float:
    """Return the stored value that the CF attributes `scale_factor` and `add_offset` map to zero."""
    scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
    return float(-offset / scale) if np.ndim(scale) == np.ndim(offset) == 0 and scale > 0 else 0
