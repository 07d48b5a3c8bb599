"""Describe loose files: a stack of any rasters, and what the name of a product's band file implies."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from rssr.core.raster_info import BandRole
from rssr.io.products import sentinel2
from rssr.io.products.containers import open_metadata_file
from rssr.io.products.landsat import describe_landsat, identify_landsat_band
from rssr.io.products.product import Product, ProductBand
from rssr.io.reader import open_source, to_gdal_name

METADATA_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError)
_SENTINEL2_TILE_PREFIX = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}_")
_SAFE_DEPTH = 5  # GRANULE/NAME/IMG_DATA/R10m/FILE
_COLORS = ("red", "green", "blue")


def get_file_name(name: str) -> PurePosixPath:
    """Return the last component of a path or URL, without any query."""
    return PurePosixPath(re.split(r"[/\\]", name.partition("?")[0] if "://" in name else name)[-1])


def identify_band_file(name: str) -> ProductBand | None:
    """Return the facts about a Sentinel-2 or Landsat band file, with those of any metadata file beside it."""
    file_name, path = get_file_name(name), Path(name).absolute()
    describe: Callable[..., Product]
    if band := identify_landsat_band(file_name.stem):
        prefix = file_name.stem[: -len(band.name)]
        describe = describe_landsat
        metadata_paths = [path.with_name(f"{prefix}MTL.{suffix}") for suffix in ("txt", "xml", "json")]
    elif match := sentinel2.FILE_STEM.search(file_name.stem):
        band = sentinel2.BANDS[match["band"]]
        if file_name.suffix.lower() != ".jp2" and not _SENTINEL2_TILE_PREFIX.match(file_name.stem):
            # A name such as B04.tif does not prove the sensor, so it implies no nodata value.
            return replace(band, nodata=None, scale=1, unit="") if band.name not in ("AOT", "WVP") else None
        describe = sentinel2.describe_sentinel2
        directories = list(path.parents)[:_SAFE_DEPTH] if "IMG_DATA" in path.parts else []
        metadata_paths = [parent / f"MTD_MSIL{level}.xml" for parent in directories for level in ("2A", "1C")]
    else:
        return None
    for metadata_path in metadata_paths:
        with suppress(*METADATA_ERRORS, StopIteration):
            return next(
                item for item in describe(open_metadata_file(metadata_path)).bands if item.name == band.name
            )
    return band


def describe_file_bands(name: str, on_message: Callable[[str], None]) -> list[ProductBand]:
    """Return the bands of the raster `name`, without alpha. Raises RssrError if it is unreadable."""
    with open_source(name, None, on_message) as source:
        scales, offsets = source.dataset.scales, source.dataset.offsets
    indexes = source.raster_info.get_band_indexes(BandRole.IMAGE, BandRole.CLASS)
    known = identify_band_file(name) if len(indexes) == 1 else None
    stem, bands = get_file_name(name).stem, []
    for index in indexes:
        band = source.raster_info.bands[index]
        facts = known or ProductBand(stem if len(indexes) == 1 else f"{stem}_{index + 1}", nodata=None)
        scale, offset = (1, 0) if band.colormap else (scales[band.bidx - 1], offsets[band.bidx - 1])
        if (scale, offset) != (1, 0):
            facts = replace(facts, scale=scale, offset=offset)
        bands.append(
            replace(
                facts,
                name=band.description or facts.name,
                path=to_gdal_name(name),
                index=index,
                role=facts.role if band.role is BandRole.IMAGE else band.role,
                nodata=facts.nodata if band.nodata is None else band.nodata,
                unit=band.unit or facts.unit,
                color=band.color_interpretation if band.color_interpretation in _COLORS else facts.color,
                is_default=True,
                is_guide=True,
                is_missing=False,
            )
        )
    return bands


def describe_stack(names: Sequence[str], on_message: Callable[[str], None]) -> Product:
    """Describe the bands of the rasters `names`, in order. Raises RssrError if one is unreadable."""
    bands = []
    for name in names:
        bands += describe_file_bands(name, lambda text: on_message(f"{name}: {text}"))  # noqa: B023
    return Product("Stack", tuple(bands))
