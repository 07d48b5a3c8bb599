"""Conversion of polygon features to the GeoJSON that `--cutline` reads."""

from __future__ import annotations

import json
from collections.abc import Iterable

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsCsException,
    QgsFeature,
    QgsRectangle,
    QgsWkbTypes,
)

from ..common.errors import PluginError
from ..common.formatting import tr
from .layer_info import LayerInfo


def create_cutline(
    features: Iterable[QgsFeature],
    crs: QgsCoordinateReferenceSystem,
    source: LayerInfo,
    bounds: QgsRectangle | None,
    context: QgsCoordinateTransformContext,
) -> tuple[str, QgsRectangle]:
    """Reproject polygons to a raster's CRS, with the project's datum transforms.

    Args:
        features: Polygon features. Those that lie outside `bounds`, or have no geometry, are skipped.
        crs: The CRS of `features`.
        source: The raster.
        bounds: The area of interest in the raster's CRS, or None for the whole raster.
        context: The project's datum transforms.

    Returns:
        A GeoJSON feature collection, and the part of its bounding box inside `bounds`.

    Raises:
        PluginError: The raster has no CRS, or no polygon overlaps the area.
    """
    if not source.crs.isValid():
        message = tr("Clipping needs a CRS, and {} has none. Set it in the layer's properties.")
        raise PluginError(message.format(source.name))
    area = source.extent if bounds is None else bounds
    transform = QgsCoordinateTransform(crs, source.crs, context)
    records, boxes = [], []
    for feature in features:
        geometry = feature.geometry()
        if geometry.isEmpty() or geometry.type() != QgsWkbTypes.GeometryType.PolygonGeometry:
            continue
        geometry.convertToStraightSegment()
        try:
            geometry.transform(transform)
        except QgsCsException:  # It lies outside the CRS's area of use, and so outside the raster.
            continue
        if geometry.boundingBoxIntersects(area):
            records.append({"type": "Feature", "properties": {}, "geometry": json.loads(geometry.asJson())})
            boxes.append(geometry.boundingBox())
    if not boxes:
        raise PluginError(tr("No polygon overlaps the area of {}. Choose others.").format(source.name))
    for box in boxes[1:]:
        boxes[0].combineExtentWith(box)
    crs_name = source.crs.authid() if source.crs.authid().startswith("EPSG:") else source.crs.toWkt()
    collection = {
        "type": "FeatureCollection",
        "crs": {"type": "name", "properties": {"name": crs_name}},
        "features": records,
    }
    return json.dumps(collection), boxes[0].intersect(area)
