"""Polygons as arrays: clipping to a rectangle, and densification."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# The exterior ring, then the holes. Each has the shape (vertices, 2), and its last vertex equals its first.
Polygon = Sequence[np.ndarray]


def clip_polygon(polygon: Polygon, bounds: Sequence[float]) -> Polygon:
    """Return the part of `polygon` within (xmin, ymin, xmax, ymax); it has no ring if there is none."""
    rings = []
    for ring in polygon:
        for axis in (0, 1):
            ring = _clip_to_half_plane(ring, ring[:, axis] - bounds[axis])
            ring = _clip_to_half_plane(ring, bounds[axis + 2] - ring[:, axis])
        rings.append(ring)
    return [ring for ring in rings if len(ring) >= 4] if len(rings[0]) >= 4 else []


def densify_ring(ring: np.ndarray, segment_counts: np.ndarray) -> np.ndarray:
    """Return `ring` with each edge divided into its number of equal segments."""
    vertex_indexes = np.concatenate([[0], np.cumsum(segment_counts)])
    indexes = np.arange(vertex_indexes[-1] + 1)
    return np.stack([np.interp(indexes, vertex_indexes, coordinates) for coordinates in ring.T], axis=1)


def _clip_to_half_plane(ring: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Keep the part of `ring` with nonnegative `distances`: one step of Sutherland-Hodgman clipping."""
    is_inside = distances >= 0
    if is_inside.all():
        return ring
    is_crossing = is_inside[:-1] != is_inside[1:]
    fractions = distances[:-1] / np.where(is_crossing, -np.diff(distances), 1)
    crossings = ring[:-1] + fractions[:, None] * np.diff(ring, axis=0)
    is_kept = np.stack([is_inside[:-1], is_crossing], axis=1)
    vertices = np.stack([ring[:-1], crossings], axis=1)[is_kept]
    return np.concatenate([vertices, vertices[:1]])
