"""STAC items, version 1.0 and 1.1. Sentinel-2 and Landsat items get the bands of those products."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from rssr.core.raster_info import BandRole
from rssr.io.products import sentinel2
from rssr.io.products.band_files import describe_file_bands, get_file_name
from rssr.io.products.landsat import identify_landsat_band, sort_landsat_bands
from rssr.io.products.product import Product, ProductBand

_Json = Mapping[str, Any]

_REMOTE_SCHEMES = ("http", "https", "s3", "gs", "az")
_RASTER_TYPE = re.compile(r"tiff|jp2|vrt", re.IGNORECASE)
_RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt")
_DISPLAY_ROLES = {"thumbnail", "overview", "visual"}
_SENTINEL2 = re.compile(r"sentinel-?2|'s2[:a-d]", re.IGNORECASE)
_OFFSET_BASELINE = "04.00"
_COLORS = ("red", "green", "blue")


def describe_stac_item(item: _Json, location: str | None, on_message: Callable[[str], None]) -> Product:
    """Describe the raster assets of `item`.

    Args:
        item: The parsed item.
        location: Its absolute path or URL, the base of relative links. None selects its "self" link.
        on_message: Receives the messages about the assets that must be opened to list their bands.
    """
    self_link = next((link["href"] for link in item.get("links", ()) if link.get("rel") == "self"), None)
    base = location or self_link or str(Path("item.json").absolute())
    properties = item.get("properties", {})
    assets = [
        {**asset, "key": key, "href": _resolve_href(asset["href"], base)}
        for key, asset in item["assets"].items()
        if _RASTER_TYPE.search(asset.get("type") or "")
        or get_file_name(asset["href"]).suffix.lower() in _RASTER_SUFFIXES
    ]
    is_sentinel2 = _SENTINEL2.search(repr([item.get("id"), item.get("collection"), properties]))
    sensor_bands = _list_sentinel2_bands(assets, properties) if is_sentinel2 else _list_landsat_bands(assets)
    data_assets = [asset for asset in assets if not _DISPLAY_ROLES.intersection(asset.get("roles", ()))]
    bands = sensor_bands or [
        band for asset in data_assets or assets for band in _iterate_asset_bands(asset, on_message)
    ]
    if not bands:
        raise ValueError("the item has no GeoTIFF, JPEG 2000 or VRT asset")
    files = [
        Path(path) for path in [location, *(asset["href"] for asset in assets)] if path and "://" not in path
    ]
    tags = {"STAC_ID": item.get("id"), "STAC_DATETIME": properties.get("datetime")}
    return Product(
        "STAC item",
        tuple(bands),
        tuple(files),
        {key: str(value) for key, value in tags.items() if value},
        is_known_sensor=bool(sensor_bands),
    )


def _resolve_href(href: str, base: str) -> str:
    """Return the path or URL of an asset. A remote item cannot name local files."""
    if urlsplit(base).scheme in _REMOTE_SCHEMES:
        url = (
            urljoin(base, href)
            if base.startswith("http") or "://" in href
            else f"{base.rpartition('/')[0]}/{href}"
        )
        if urlsplit(url).scheme not in _REMOTE_SCHEMES:
            raise ValueError(f"the item is remote, but its asset {href} is not")
        return url
    if href.startswith("file:"):
        return url2pathname(urlsplit(href).path)
    return href if "://" in href or href.startswith("/vsi") else str(Path(base).parent.absolute() / href)


def _get_band_fields(asset: _Json, index: int) -> dict[str, Any]:
    """Return what an asset states about one of its bands, without the extensions' prefixes."""
    records = [asset]
    for key in ("eo:bands", "raster:bands", "bands"):
        records += (asset.get(key) or [])[index : index + 1]
    return {key.rpartition(":")[2]: value for record in records for key, value in record.items()}


def _apply_fields(band: ProductBand, asset: _Json) -> ProductBand:
    fields = _get_band_fields(asset, band.index)
    numbers = {
        key: float(fields[key]) for key in ("scale", "offset", "nodata") if fields.get(key) is not None
    }
    is_class = band.role is BandRole.CLASS
    nodata = band.nodata if is_class else numbers.get("nodata", band.nodata)
    return replace(
        band,
        path=asset["href"],
        scale=numbers.get("scale", band.scale),
        offset=numbers.get("offset", band.offset),
        nodata=nodata if nodata is None or math.isfinite(nodata) else math.nan,
        aliases=(*band.aliases, asset["key"]),
    )


def _list_sentinel2_bands(assets: list[dict[str, Any]], properties: _Json) -> list[ProductBand]:
    """Return each band's asset of native resolution. Among equals, a COG precedes the JPEG 2000 original."""
    baseline = properties.get("s2:processing_baseline") or properties.get("processing:version") or ""
    candidates = []
    for asset in assets:
        file_name = get_file_name(asset["href"])
        match = sentinel2.FILE_STEM.search(file_name.stem) or sentinel2.FILE_STEM.search(asset["key"])
        if not match:
            continue
        band, is_original = sentinel2.BANDS[match["band"]], file_name.suffix == ".jp2"
        if band.role is BandRole.IMAGE:
            band = replace(band, scale=1e-4, offset=-0.1 if str(baseline) >= _OFFSET_BASELINE else 0)
        band = _apply_fields(band, asset)
        # Earth Search has subtracted the offset from these COGs, but still lists it in raster:bands.
        if properties.get("earthsearch:boa_offset_applied") and not is_original:
            band = replace(band, offset=0)
        candidates.append(((sentinel2.rank_band_file(match), is_original), band))
    native = {band.name: band for _, band in sorted(candidates, key=lambda pair: pair[0], reverse=True)}
    return [native[name] for name in sentinel2.BANDS if name in native]


def _list_landsat_bands(assets: list[dict[str, Any]]) -> list[ProductBand]:
    pairs = ((identify_landsat_band(get_file_name(asset["href"]).stem), asset) for asset in assets)
    return sort_landsat_bands([_apply_fields(band, asset) for band, asset in pairs if band])


def _iterate_asset_bands(asset: _Json, on_message: Callable[[str], None]) -> Iterator[ProductBand]:
    bands = describe_file_bands(asset["href"], on_message)
    for band in bands:
        fields = _get_band_fields(asset, band.index)
        common_name = fields.get("common_name") or ""
        is_class = band.role is BandRole.CLASS or "classes" in fields or "bitfields" in fields
        yield replace(
            _apply_fields(band, asset),
            name=fields.get("name") or (asset["key"] if len(bands) == 1 else band.name),
            role=BandRole.CLASS if is_class else band.role,
            color=common_name if common_name in _COLORS else band.color,
            aliases=(common_name, asset["key"]) if len(bands) == 1 else (common_name,),
            is_default=not is_class,
        )
