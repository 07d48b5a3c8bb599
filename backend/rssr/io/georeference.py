"""Convert bounds to a pixel window, and scale a georeference to the output grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader, DatasetWriter
from rasterio.rpc import RPC
from rasterio.transform import Affine, rowcol

from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr.options import SNAP_PX, Options

_EQUATOR_M = 40_075_016.686


def find_area(dataset: DatasetReader, name: str, options: Options) -> PixelBounds:
    """Return the pixels of `dataset` that `options.bounds` or `options.window` select; by default, all.

    Raises:
        RssrError: The selection is empty. `name` identifies the raster in the message.
    """
    if options.bounds:
        return _convert_bounds(options.bounds, dataset, name)
    column, row, width, height = options.window or (0, 0, dataset.width, dataset.height)
    area = PixelBounds(row, column, row + height, column + width).intersection(
        PixelBounds(0, 0, *dataset.shape)
    )
    if area.pixel_count == 0:
        raise RssrError(
            f"The window {column} {row} {width} {height} lies outside {name}. "
            f"Choose one within its {dataset.width} x {dataset.height} pixels."
        )
    return area


def get_map_crs(dataset: DatasetReader) -> CRS | None:
    """Return the CRS of the coordinates that `convert_to_pixels` takes, or None if it is unknown."""
    if has_transform(dataset):
        return dataset.crs
    if dataset.gcps[0]:
        return dataset.gcps[1]
    return CRS.from_epsg(4326) if _read_rpcs(dataset) else None


def convert_to_pixels(dataset: DatasetReader, xs: np.ndarray, ys: np.ndarray) -> tuple[Any, Any]:
    """Return the fractional rows and columns of map coordinates, by the geotransform, GCPs or RPCs."""
    if not has_transform(dataset) and dataset.gcps[0]:
        return rowcol(dataset.gcps[0], xs, ys, op=float)
    if not has_transform(dataset) and (rpcs := _read_rpcs(dataset)):
        return rowcol(rpcs, xs, ys, np.full_like(xs, rpcs.height_off), op=float)
    return rowcol(dataset.transform, xs, ys, op=float)


def _convert_bounds(bounds: Sequence[float], dataset: DatasetReader, name: str) -> PixelBounds:
    """Return the pixels that `bounds` touch. Without a georeference, `bounds` are columns and rows."""
    requested = " ".join(f"{edge:.12g}" for edge in bounds)
    west, south, east, north = bounds
    if west == east or south == north:
        raise RssrError(f"The bounds {requested} enclose no area of {name}. Use XMIN YMIN XMAX YMAX.")
    period = _get_longitude_period(dataset)
    # Otherwise, XMIN > XMAX means that the corners are swapped.
    is_wrapped = west - east > period / 2 or (period == 360 and west > 0 > east)
    east += period if is_wrapped else 0
    shifts = (0, -period, period) if is_wrapped or (period == 360 and has_transform(dataset)) else (0,)
    areas = [_find_pixels((west + shift, south, east + shift, north), dataset) for shift in shifts]
    areas = [area for area in areas if area.pixel_count]
    if is_wrapped and len(areas) > 1:
        raise RssrError(
            f"The bounds {requested} cross the antimeridian, and select both edges of {name}. "
            "Upscale each side separately, or first center the raster on the antimeridian with gdalwarp."
        )
    if not areas:
        covered = " ".join(f"{edge:.12g}" for edge in dataset.bounds)
        hint = f", where it covers {covered}" if has_transform(dataset) else ""
        raise RssrError(f"The bounds {requested} lie outside {name}. Specify them in the raster's CRS{hint}.")
    return areas[0]


def _get_longitude_period(dataset: DatasetReader) -> float:
    """Return the distance along X after which the CRS of `dataset` repeats, if it covers the globe."""
    crs = get_map_crs(dataset)
    if not crs:
        return math.inf
    if crs.is_geographic:
        return round(math.tau / crs.units_factor[1])
    return _EQUATOR_M / crs.linear_units_factor[1] if crs.is_projected else math.inf


def _find_pixels(bounds: Sequence[float], dataset: DatasetReader) -> PixelBounds:
    xs, ys = (grid.ravel() for grid in np.meshgrid(*np.linspace(bounds[:2], bounds[2:], 9).T))
    rows, columns = convert_to_pixels(dataset, xs, ys)
    (top, bottom), (left, right) = _snap_outward(rows, dataset.height), _snap_outward(columns, dataset.width)
    return PixelBounds(top, left, bottom, right)


def _snap_outward(coordinates: Sequence[float], length_px: int) -> tuple[int, int]:
    inside = np.clip(np.nan_to_num(coordinates), 0, length_px)
    return math.floor(inside.min() + SNAP_PX), math.ceil(inside.max() - SNAP_PX)


def _read_rpcs(dataset: DatasetReader) -> RPC | None:
    """Return the RPCs of `dataset`, or None if they are absent, incomplete or non-numeric."""
    try:
        return dataset.rpcs
    except (LookupError, TypeError, ValueError):
        return None


def has_transform(dataset: DatasetReader) -> bool:
    """Return whether `dataset` has a geotransform. rasterio reports the identity if it has none."""
    return not dataset.transform.is_identity or bool(
        dataset.crs and not dataset.gcps[0] and not _read_rpcs(dataset)
    )


def copy_georeference(source: DatasetReader, result: DatasetWriter, area: PixelBounds, scale: int) -> None:
    """Copy the geotransform, GCPs, RPCs and geolocation arrays, adjusted to `area` and `scale`.

    Incomplete or non-numeric RPCs, and geolocation arrays with a non-numeric offset or step, are dropped.
    """
    points, points_crs = source.gcps
    if has_transform(source):
        a, b, c, d, e, f = source.transform[:6]
        x, y = c + a * area.left + b * area.top, f + d * area.left + e * area.top
        result.transform = Affine(a / scale, b / scale, x, d / scale, e / scale, y)
        if source.crs:
            result.crs = source.crs
    elif points:
        scaled_points = [
            GroundControlPoint((p.row - area.top) * scale, (p.col - area.left) * scale, p.x, p.y, p.z, p.id)
            for p in points
        ]
        result.gcps = scaled_points, points_crs or CRS()
        # GDAL reports GCPs relative to the pixel corner in both cases, and shifts them on writing "Point".
        result.update_tags(AREA_OR_POINT="Area")
    if _read_rpcs(source):
        result.update_tags(ns="RPC", **_adjust_rpcs(source.tags(ns="RPC"), area, scale))
    if tags := source.tags(ns="GEOLOCATION"):
        with suppress(ValueError):
            result.update_tags(ns="GEOLOCATION", **_adjust_geolocation(tags, area, scale))


def _adjust_rpcs(rpcs: dict[str, Any], area: PixelBounds, scale: int) -> dict[str, Any]:
    for axis, start_px in (("LINE", area.top), ("SAMP", area.left)):
        offset_px, span_px = (float(rpcs[f"{axis}_{key}"].split()[0]) for key in ("OFF", "SCALE"))
        # RPC coordinates start at the center of the first pixel, not at its corner.
        rpcs[f"{axis}_OFF"] = (offset_px + 0.5 - start_px) * scale - 0.5
        rpcs[f"{axis}_SCALE"] = span_px * scale
    return rpcs


def _adjust_geolocation(tags: dict[str, Any], area: PixelBounds, scale: int) -> dict[str, Any]:
    for axis, start_px in (("LINE", area.top), ("PIXEL", area.left)):
        tags[f"{axis}_OFFSET"] = (float(tags.get(f"{axis}_OFFSET", 0)) - start_px) * scale
        tags[f"{axis}_STEP"] = float(tags.get(f"{axis}_STEP", 1)) * scale
    return tags
