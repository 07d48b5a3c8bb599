"""A cutline: polygons in a raster's pixel coordinates, outside which the output is nodata."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.features import geometry_mask
from rasterio.io import DatasetReader
from rasterio.transform import Affine
from rasterio.warp import transform, transform_bounds

from rssr.core.polygons import Polygon, clip_polygon, densify_ring
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError, root_cause
from rssr.io.georeference import convert_to_pixels, get_map_crs
from rssr.io.vector import VectorLayer

# A straight edge curves in another CRS, so it is divided into segments of about this length.
_SEGMENT_PX = 4
_MAX_SEGMENTS_PER_EDGE = 4096
# Vertices are rounded to this step, so that the digest does not depend on rounding errors in PROJ.
_VERTEX_STEP_PX = 2**-10
# This shift moves edges off pixel centers, where rounding could make the mask depend on the tiling.
_TIE_BREAK_PX = np.array([1e-6, 1e-6 * math.pi])
# For a wider raster, the transformed outline may not enclose all of its longitudes and latitudes.
_MAX_CLIP_WIDTH_DEGREES = 60


@dataclass(frozen=True, eq=False)
class Cutline:
    """The union of `polygons`, whose vertices are (column, row) in source pixels."""

    polygons: Sequence[Polygon]

    @cached_property
    def _polygon_bounds(self) -> np.ndarray:
        """The (left, top, right, bottom) of each polygon."""
        return np.array([[*polygon[0].min(axis=0), *polygon[0].max(axis=0)] for polygon in self.polygons])

    @property
    def extent(self) -> PixelBounds:
        """The source pixels that the polygons' bounding box touches."""
        left, top = np.floor(self._polygon_bounds[:, :2].min(axis=0)).astype(int).tolist()
        right, bottom = np.ceil(self._polygon_bounds[:, 2:].max(axis=0)).astype(int).tolist()
        return PixelBounds(top, left, bottom, right)

    def compute_digest(self) -> str:
        """Return a hash of the polygons."""
        steps = [
            [np.rint(ring / _VERTEX_STEP_PX).astype(np.int64).tolist() for ring in polygon]
            for polygon in self.polygons
        ]
        return hashlib.sha256(repr(steps).encode()).hexdigest()

    def intersects(self, window: PixelBounds) -> bool:
        """Return whether any polygon touches the source pixels in `window`."""
        return bool(self.rasterize(window, 1, all_touched=True).any())

    def rasterize(self, window: PixelBounds, scale: int, all_touched: bool = False) -> np.ndarray:
        """Return where the output pixels of the source `window` have their center inside a polygon."""
        shape = (window.height * scale, window.width * scale)
        geometries = [
            {"type": "Polygon", "coordinates": [(ring + _TIE_BREAK_PX).tolist() for ring in polygon]}
            for polygon in self._clip(window)
        ]
        if not geometries:
            return np.zeros(shape, bool)
        to_source = Affine(1 / scale, 0, window.left, 0, 1 / scale, window.top)
        return geometry_mask(geometries, shape, to_source, all_touched, invert=True)

    def _clip(self, window: PixelBounds) -> list[Polygon]:
        top, left, bottom, right = window.buffer(2)
        starts, stops = self._polygon_bounds[:, :2], self._polygon_bounds[:, 2:]
        overlaps = ((starts < (right, bottom)) & (stops > (left, top))).all(axis=1)
        polygons = (self.polygons[index] for index in np.flatnonzero(overlaps).tolist())
        return _clip_polygons(list(polygons), (left, top, right, bottom))


def project_cutline(layer: VectorLayer, dataset: DatasetReader, name: str, area: PixelBounds) -> Cutline:
    """Return the part of `layer` within `area` of `dataset`, in pixel coordinates.

    Args:
        layer: The polygons. Without a CRS, those of a Python object are in the raster's CRS.
        dataset: The raster's georeference.
        name: The raster's name, for error messages.
        area: The source pixels that the other options select.

    Raises:
        RssrError: Only one of the two has a CRS, or the polygons lie outside `area`.
    """
    raster_crs = get_map_crs(dataset)
    if layer.crs and not raster_crs:
        raise RssrError(
            f"The raster has no CRS, so the cutline cannot be located on it: {name}. Assign it a CRS first."
        )
    if raster_crs and not layer.crs and layer.path:
        raise RssrError(
            f"The cutline declares no CRS: {layer.name}. Save it with one: GeoJSON needs a crs member or WGS "
            "84 coordinates, and a Shapefile needs its .prj file."
        )
    polygons, layer_crs = layer.polygons, layer.crs or raster_crs

    def project_rings(rings: Sequence[np.ndarray]) -> list[np.ndarray]:
        xs, ys = np.concatenate(rings).T
        if layer_crs != raster_crs:
            xs, ys = transform(layer_crs, raster_crs, xs, ys)
        rows, columns = convert_to_pixels(dataset, xs, ys)
        vertices = np.stack([columns, rows], axis=1)
        if not np.isfinite(vertices).all():
            raise ValueError("a vertex lies outside the domain of that CRS")
        return np.split(vertices, np.cumsum([len(ring) for ring in rings[:-1]], dtype=int))

    try:
        if layer_crs and layer_crs.is_geographic and dataset.crs and dataset.crs.is_projected:
            polygons = _clip_to_vicinity(polygons, layer_crs, dataset)
        if rings := [ring for polygon in polygons for ring in polygon]:
            dense_rings = list(map(_densify_by_length, rings, project_rings(rings)))
            projected = (
                np.rint(ring / _VERTEX_STEP_PX) * _VERTEX_STEP_PX for ring in project_rings(dense_rings)
            )
            polygons = [[next(projected) for _ in polygon] for polygon in polygons]
    except (CPLE_BaseError, ValueError) as error:
        raise RssrError(
            f"The cutline cannot be transformed to the raster's CRS ({root_cause(error)}): {layer.name}, on "
            f"{name}. Check its CRS, or clip it to the raster first."
        ) from error
    cutline = Cutline(_clip_polygons(polygons, (area.left, area.top, area.right, area.bottom)))
    if not cutline.polygons or cutline.extent.pixel_count == 0:
        raise RssrError(
            f"The cutline lies outside the selected area: {layer.name}, on {name}. Check that its "
            f"coordinates are x, y in {layer_crs or 'the units of the raster'}."
        )
    return cutline


def _clip_polygons(polygons: Sequence[Polygon], bounds: Sequence[float]) -> list[Polygon]:
    return [clipped for polygon in polygons if (clipped := clip_polygon(polygon, bounds))]


def _densify_by_length(ring: np.ndarray, ring_px: np.ndarray) -> np.ndarray:
    lengths_px = np.hypot(*np.diff(ring_px, axis=0).T)
    return densify_ring(ring, np.ceil(lengths_px / _SEGMENT_PX).clip(1, _MAX_SEGMENTS_PER_EDGE).astype(int))


def _clip_to_vicinity(polygons: list[Polygon], crs: CRS, dataset: DatasetReader) -> list[Polygon]:
    """Drop what is far from `dataset`, such as the rest of a continent, which its CRS cannot represent."""
    corner_rows, corner_columns = [0, 0, dataset.height, dataset.height], [0, dataset.width] * 2
    xs, ys = dataset.xy(corner_rows, corner_columns, offset="ul")
    west, south, east, north = transform_bounds(dataset.crs, crs, min(xs), min(ys), max(xs), max(ys))
    east += 360 if east < west else 0
    if not 0 < east - west <= _MAX_CLIP_WIDTH_DEGREES:
        return polygons
    margin = max(east - west, north - south) / 2
    return [
        polygon
        for shift in (-360, 0, 360)
        for polygon in _clip_polygons(
            polygons, (west - margin + shift, south - margin, east + margin + shift, north + margin)
        )
    ]
