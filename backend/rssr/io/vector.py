"""Read polygons from GeoJSON, from Python objects, or through pyogrio from any vector format."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.crs import CRS

from rssr.core.polygons import Polygon
from rssr.errors import RssrError, root_cause

_GEOJSON_SUFFIXES = (".geojson", ".json")
_LAYER_SEPARATOR = "|layername="  # As in a QGIS layer source.
_MEMBER_KEYS = {"FeatureCollection": "features", "GeometryCollection": "geometries"}


@dataclass(frozen=True)
class VectorLayer:
    """Polygons in (x, y) order.

    Attributes:
        name: The name to use in messages.
        polygons: At least one polygon.
        crs: Their CRS, or None if it is unknown.
        path: The file that they were read from, if any.
    """

    name: str
    polygons: list[Polygon]
    crs: CRS | None
    path: Path | None = None


def read_vector_layer(vector: Any) -> VectorLayer:
    """Read the polygons of `vector`, ignoring points and lines.

    Args:
        vector: A path, a GeoJSON mapping, an object with `__geo_interface__`, or a list of geometries.
            GeoJSON that declares no CRS is in WGS 84, unless its coordinates cannot be degrees.

    Raises:
        RssrError: `vector` is unreadable, or has no polygon.
    """
    name, path, is_geojson = "the cutline argument", None, True
    try:
        if isinstance(vector, (str, os.PathLike)):
            file_name, _, layer_name = os.fspath(vector).partition(_LAYER_SEPARATOR)
            name, path = f"The cutline {file_name}", Path(file_name).absolute()
            path.stat()
            is_geojson = path.suffix.lower() in _GEOJSON_SUFFIXES
            vector = _read_json(path) if is_geojson else _read_with_ogr(path, layer_name, name)
        polygons = list(_iterate_polygons(vector))
        crs = _read_declared_crs(vector)
    except (OSError, ValueError, TypeError, LookupError) as error:
        cause = f"it has no member {error}" if isinstance(error, KeyError) else root_cause(error)
        raise RssrError(
            f"The cutline cannot be read ({cause}): {name}. Pass polygons as GeoJSON or another vector "
            "format."
        ) from error
    if not polygons:
        raise RssrError(f"The cutline has no polygon: {name}. Pass polygons; buffer points and lines first.")
    if crs is None and is_geojson and all((np.abs(polygon[0]) <= (360, 90)).all() for polygon in polygons):
        crs = CRS.from_epsg(4326)
    return VectorLayer(name, polygons, crs, path)


def _read_json(path: Path) -> Any:
    """Parse the file at `path`. Attribute text in a legacy encoding is tolerated, since it is not used."""
    content = path.read_bytes()
    return json.loads(content.decode(json.detect_encoding(content), errors="replace"))


def _read_with_ogr(path: Path, layer_name: str, name: str) -> dict[str, Any]:
    """Return a layer of the file at `path` as GeoJSON, in its own CRS."""
    try:
        import pyogrio
    except ImportError as error:
        raise RssrError(
            f"The cutline needs pyogrio, since it is not GeoJSON: {name}. Install RSSR's "
            '"vector" extra, or save the polygons as a .geojson file.'
        ) from error
    try:
        layers = pyogrio.list_layers(path)
        candidates = [layer for layer, kind in layers if "Polygon" in str(kind) or kind == "Unknown"]
        if not layer_name and len(candidates) > 1:
            raise RssrError(
                f"The cutline has several polygon layers ({', '.join(candidates)}): {name}. Choose one, as "
                f'in "{path.name}{_LAYER_SEPARATOR}{candidates[0]}".'
            )
        if not layer_name and not candidates:
            return {"type": "FeatureCollection", "features": []}
        metadata, _, geometries, _ = pyogrio.raw.read(path, layer_name or candidates[0], columns=[])
        buffer = BytesIO()
        # The CRS is a placeholder: the driver writes only those with an authority code.
        pyogrio.raw.write(
            buffer, geometries, [], [], driver="GeoJSON", geometry_type="Unknown", crs="EPSG:4326"
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise ValueError(str(error)) from None
    return {**json.loads(buffer.getvalue()), "crs": metadata["crs"]}


def _read_declared_crs(vector: Any) -> CRS | None:
    """Return the CRS of a GeoJSON `crs` member, or of a `crs` attribute as in GeoPandas and odc-geo."""
    if isinstance(vector, (list, tuple)):
        declared_crss = [crs for crs in map(_read_declared_crs, vector) if crs]
        if any(crs != declared_crss[0] for crs in declared_crss):
            raise ValueError("its geometries have different CRSs")
        return next(iter(declared_crss), None)
    declared = vector.get("crs") if isinstance(vector, Mapping) else getattr(vector, "crs", None)
    if isinstance(declared, Mapping):
        properties = declared["properties"]
        declared = f"EPSG:{properties['code']}" if declared["type"] == "EPSG" else properties["name"]
    return CRS.from_user_input(declared) if declared else None


def _iterate_polygons(geojson: Any) -> Iterator[Polygon]:
    geojson = getattr(geojson, "__geo_interface__", geojson)
    if isinstance(geojson, (list, tuple)):
        for member in geojson:
            yield from _iterate_polygons(member)
    elif not isinstance(geojson, Mapping):
        raise TypeError(f"a value of type {type(geojson).__name__} is not a geometry")
    elif geojson["type"] in _MEMBER_KEYS:
        yield from _iterate_polygons(geojson[_MEMBER_KEYS[geojson["type"]]])
    elif geojson["type"] == "Feature":
        yield from _iterate_polygons(geojson["geometry"] or [])
    elif geojson["type"] in ("Polygon", "MultiPolygon"):
        coordinates = geojson["coordinates"]
        for rings in [coordinates] if geojson["type"] == "Polygon" else coordinates:
            if len(rings) and len(rings[0]) >= 3:
                yield [_parse_ring(ring) for ring in rings if len(ring) >= 3]


def _parse_ring(positions: Any) -> np.ndarray:
    """Return a closed ring without any Z and M values."""
    ring = np.array([(position[0], position[1]) for position in positions], float)
    if not np.isfinite(ring).all():
        raise ValueError("a coordinate is not a finite number")
    return ring if (ring[0] == ring[-1]).all() else np.concatenate([ring, ring[:1]])
