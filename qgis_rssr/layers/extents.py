"""Conversion of an area of interest, in any CRS, to bounds on a layer's pixel grid."""

from __future__ import annotations

import contextlib
import math

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsCsException,
    QgsPointXY,
    QgsRectangle,
    QgsReferencedRectangle,
)

from ..common.errors import PluginError
from ..common.formatting import tr
from .layer_info import LayerInfo

SNAP_TOLERANCE_PX = 1e-6


def transform_bounds(
    area: QgsReferencedRectangle, crs: QgsCoordinateReferenceSystem, context: QgsCoordinateTransformContext
) -> QgsRectangle:
    """Return the bounding box of `area` in `crs`.

    Returns:
        An empty rectangle if the transform fails, and `area` unchanged if either CRS is unknown.
    """
    with contextlib.suppress(QgsCsException):
        return QgsCoordinateTransform(area.crs(), crs, context).transformBoundingBox(area)
    return QgsRectangle()


def clip_to_layer(
    source: LayerInfo, area: QgsReferencedRectangle | None, context: QgsCoordinateTransformContext
) -> QgsRectangle | None:
    """Intersect an area of interest with a layer.

    Args:
        source: The layer.
        area: The area in any CRS, or None for the whole layer.
        context: The project's datum transforms.

    Returns:
        The intersection in the layer's CRS, or None for the whole layer.

    Raises:
        PluginError: `area` does not overlap the layer.
    """
    if area is None:
        return None
    # A near-global area cannot be transformed to a local CRS, so clip it to the layer first.
    footprint = transform_bounds(QgsReferencedRectangle(source.extent, source.crs), area.crs(), context)
    if not footprint.isEmpty() and footprint.area() <= area.area():
        if area.contains(footprint):
            return None
        area = QgsReferencedRectangle(area.intersect(footprint), area.crs())
    intersection = (
        QgsRectangle()
        if area.isEmpty()
        else transform_bounds(area, source.crs, context).intersect(source.extent)
    )
    if intersection.isEmpty():
        raise PluginError(tr("The area lies outside {}. Choose one that overlaps it.").format(source.name))
    return intersection


def snap_to_pixels(
    source: LayerInfo, bounds: QgsRectangle | None, margin_px: int = 0
) -> tuple[QgsRectangle, int, int]:
    """Expand bounds to whole source pixels, clipped to the layer's extent.

    Args:
        source: The layer that defines the pixel grid.
        bounds: A rectangle in the layer's CRS, or None for the whole layer.
        margin_px: A buffer to add on each side.

    Returns:
        The snapped bounds, their column count and their row count.
    """
    extent = source.extent
    bounds = extent if bounds is None else bounds
    size_x, size_y = get_pixel_size(source)
    left, right = get_pixel_range(
        bounds.xMinimum() - extent.xMinimum(), bounds.width(), size_x, extent.width(), margin_px
    )
    top, bottom = get_pixel_range(
        extent.yMaximum() - bounds.yMaximum(), bounds.height(), size_y, extent.height(), margin_px
    )
    x, y = extent.xMinimum(), extent.yMaximum()
    snapped = QgsRectangle(x + left * size_x, y - bottom * size_y, x + right * size_x, y - top * size_y)
    return snapped, right - left, bottom - top


def get_pixel_range(start: float, size: float, step: float, limit: float, margin_px: int) -> tuple[int, int]:
    """Return the half-open pixel range that covers an interval of one axis.

    Args:
        start: The interval's distance from the grid origin.
        size: The interval's length.
        step: The pixel size.
        limit: The length of the axis, to which the range is clipped.
        margin_px: A buffer to add on each side.
    """
    first = math.floor(start / step + SNAP_TOLERANCE_PX) - margin_px
    last = math.ceil((start + size) / step - SNAP_TOLERANCE_PX) + margin_px
    return max(0, first), min(last, math.ceil(limit / step - SNAP_TOLERANCE_PX))


def get_centered_bounds(
    source: LayerInfo, center: QgsPointXY, size_px: tuple[int, int], outer_bounds: QgsRectangle | None
) -> QgsRectangle:
    """Return pixel-aligned bounds of `size_px` at `center`, shifted and clipped to fit `outer_bounds`."""
    limit, columns, rows = snap_to_pixels(source, outer_bounds)
    size_x, size_y = get_pixel_size(source)
    width, height = min(size_px[0], columns), min(size_px[1], rows)
    left = min(max(0, round((center.x() - limit.xMinimum()) / size_x - width / 2)), columns - width)
    bottom = min(max(0, round((center.y() - limit.yMinimum()) / size_y - height / 2)), rows - height)
    x, y = limit.xMinimum() + left * size_x, limit.yMinimum() + bottom * size_y
    return QgsRectangle(x, y, x + width * size_x, y + height * size_y)


def get_pixel_size(source: LayerInfo) -> tuple[float, float]:
    """Return the x and y pixel size of `source`.

    Raises:
        PluginError: `source` is a web layer without a resolution.
    """
    if source.pixel_size is None:
        raise PluginError(tr("{} has no native pixel size. Set a resolution.").format(source.name))
    return source.pixel_size
