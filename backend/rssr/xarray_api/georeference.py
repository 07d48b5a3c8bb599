"""Find the spatial dimensions of an xarray object, and scale its coordinates and georeference."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rssr.errors import RssrError
from rssr.io.array_input import COLUMN_DIMENSIONS, ROW_DIMENSIONS

_DIMENSION_NAMES = {"Y": ROW_DIMENSIONS, "X": COLUMN_DIMENSIONS}
_STANDARD_NAMES = {
    "Y": ("projection_y_coordinate", "latitude"),
    "X": ("projection_x_coordinate", "longitude"),
}
# These describe the source's file or values. rioxarray would read `source` again in place of the result.
_STALE_ENCODING = ("source", "original_shape", "chunks", "chunksizes", "preferred_chunks", "shards")
_MAX_SPACING_ERROR = 0.01  # As a fraction of the pixel size.


def find_spatial_dimensions(data: xr.DataArray | xr.Dataset) -> tuple[Hashable, Hashable]:
    """Return the row and column dimensions, by their names or CF attributes. Raises RssrError."""

    def is_axis(dimension: Hashable, axis: str) -> bool:
        attributes = data.coords[dimension].attrs if dimension in data.coords else {}
        return (
            str(dimension).lower() in _DIMENSION_NAMES[axis]
            or attributes.get("axis") == axis
            or attributes.get("standard_name") in _STANDARD_NAMES[axis]
        )

    rows, columns = ([name for name in data.dims if is_axis(name, axis)] for axis in "YX")
    if len(rows) != 1 or len(columns) != 1:
        raise RssrError(
            f"The dimensions {tuple(data.dims)} do not include exactly one spatial pair. "
            'Rename the row and column dimensions to "y" and "x".'
        )
    return rows[0], columns[0]


def scale_coordinates(
    data: xr.DataArray | xr.Dataset, dimensions: tuple[Hashable, Hashable], scale: int
) -> dict[Hashable, xr.Variable]:
    """Return the coordinates of `data` for a grid that is `scale` times finer.

    Raises:
        RssrError: A spatial coordinate is unevenly spaced, or `data` is georeferenced by GCPs or RPCs.
    """
    transform = _find_transform(data)
    axes = dict(zip(dimensions, (transform[4:6], transform[0:3:2]) if transform else (None, None)))
    coordinates = {}
    for name, coordinate in data.coords.items():
        variable = coordinate.variable
        if {"gcps", "rpcs"} & set(variable.attrs):
            raise RssrError(
                f"The coordinate {name!r} holds GCPs or RPCs, not a grid. Pass the file to rssr.upscale."
            )
        if name in dimensions:
            values = _scale_axis(variable, axes[name], scale)
            variable = xr.Variable(variable.dims, values, variable.attrs)
        else:
            variable = scale_auxiliary_variable(variable, dimensions, scale)
        coordinates[name] = scale_metadata(variable, scale)
    return coordinates


def narrow_cell_bounds(result: xr.Dataset, dimensions: tuple[Hashable, Hashable], scale: int) -> None:
    """Shrink the CF cell bounds of `dimensions` in place: interpolation leaves them at the source's width."""
    for dimension in set(dimensions) & set(result.coords):
        centers = result.variables[dimension]
        name = centers.attrs.get("bounds") or centers.encoding.get("bounds")
        if name in result.variables:
            bounds = result.variables[name]
            offsets = bounds - centers
            bounds.data = (offsets / scale + centers).data


def scale_metadata(variable: xr.Variable, scale: int) -> xr.Variable:
    """Return a shallow copy of `variable` whose attributes and encoding describe the finer grid."""
    variable = variable.copy(deep=False)
    variable.attrs = scale_attributes(variable.attrs, scale)
    variable.encoding = {key: value for key, value in variable.encoding.items() if key not in _STALE_ENCODING}
    return variable


def scale_attributes(attributes: Mapping[Any, Any], scale: int) -> dict[Any, Any]:
    """Return `attributes` with the grids that rioxarray, odc-stac and stackstac store made finer."""
    scaled = {key: value for key, value in attributes.items() if not str(key).startswith("STATISTICS_")}
    if "GeoTransform" in scaled:
        terms = np.array(scaled["GeoTransform"].split(), float) / (1, scale, scale, 1, scale, scale)
        scaled["GeoTransform"] = " ".join(map(repr, terms.tolist()))
    transform: Any = scaled.get("transform")
    if _is_affine(transform):
        terms = np.array(tuple(transform)[:6], float) / (scale, scale, 1, scale, scale, 1)
        is_sequence = isinstance(transform, (list, np.ndarray)) or type(transform) is tuple
        scaled["transform"] = tuple(terms.tolist()) if is_sequence else type(transform)(*terms.tolist())
    for key in {"resolution", "resolution_xy", "res"} & set(scaled):
        if (resolution := np.asarray(scaled[key])).dtype.kind in "iuf":
            values = (resolution / scale).tolist()
            scaled[key] = tuple(values) if resolution.ndim else values
    spec: Any = scaled.get("spec")
    if hasattr(spec, "resolutions_xy"):
        scaled["spec"] = replace(spec, resolutions_xy=tuple(size / scale for size in spec.resolutions_xy))
    return scaled


def _is_affine(value: Any) -> bool:
    return hasattr(value, "to_gdal") or (
        np.shape(value) in ((6,), (9,)) and np.asarray(value).dtype.kind in "if"
    )


def _find_transform(data: xr.DataArray | xr.Dataset) -> tuple[float, ...] | None:
    """Return the stored affine terms (a, b, c, d, e, f), which selections in xarray do not update."""
    variables = [*data.coords.values(), *(data.data_vars.values() if isinstance(data, xr.Dataset) else ())]
    for attributes in [data.attrs, *(variable.attrs for variable in variables)]:
        if _is_affine(attributes.get("transform")):
            return tuple(attributes["transform"])[:6]
        if "GeoTransform" in attributes:
            c, a, b, f, d, e = map(float, attributes["GeoTransform"].split())
            return a, b, c, d, e, f
    return None


def _scale_axis(variable: xr.Variable, axis: tuple[float, ...] | None, scale: int) -> np.ndarray:
    """Subdivide evenly spaced coordinates. `axis` is the stored (pixel size, origin), if any."""
    values, name = variable.values, variable.dims[0]
    if values.dtype.kind not in "iuf" or (len(values) < 2 and not axis):
        raise RssrError(f"The coordinate {name!r} gives no pixel size. Pass at least two numeric values.")
    step = axis[0] if axis and len(values) < 2 else (float(values[-1]) - float(values[0])) / (len(values) - 1)
    tolerance = max(_MAX_SPACING_ERROR * abs(step), 2 * float(np.spacing(np.abs(values).max())))
    start, indexes = float(values[0]), np.arange(len(values))
    errors = values - start - step * indexes
    if not step or not np.abs(errors).max() <= tolerance:
        raise RssrError(f"The coordinate {name!r} is unevenly spaced. Resample to a regular grid first.")
    # Coordinates are pixel centers, except that stackstac's default is the top left corners.
    anchor = 0.5
    if axis and np.isclose(abs(axis[0]), abs(step), atol=0):
        offset_px = (start - axis[1]) / axis[0]
        if abs(offset_px - round(offset_px)) < _MAX_SPACING_ERROR:
            anchor = 0 if axis[0] * step > 0 else 1
    fine_step, fine_indexes = step / scale, np.arange(len(values) * scale)
    fine_start = start + anchor * (fine_step - step)
    return fine_start + fine_step * fine_indexes


def scale_auxiliary_variable(
    variable: xr.Variable, dimensions: tuple[Hashable, Hashable], scale: int
) -> xr.Variable:
    """Interpolate floats linearly, such as the coordinates of a rotated grid, and replicate other types."""
    if not set(dimensions) & set(variable.dims):
        return variable
    scaled = variable.to_base_variable()
    for dimension in set(dimensions) & set(variable.dims):
        size = variable.sizes[dimension]
        indexes = np.arange(size * scale)
        if variable.dtype.kind != "f" or size < 2:
            scaled = scaled.isel({dimension: indexes // scale})
            continue
        positions = (indexes + 0.5) / scale - 0.5
        lower = np.floor(positions).astype(int).clip(0, size - 2)
        start, stop = scaled.isel({dimension: lower}), scaled.isel({dimension: lower + 1})
        scaled = start + (stop - start) * xr.Variable((dimension,), positions - lower)
    return xr.Variable(scaled.dims, scaled.data, variable.attrs, variable.encoding)
