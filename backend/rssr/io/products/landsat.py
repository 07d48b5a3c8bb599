"""Landsat 4 to 9 Collection 2 products, at Level 1 and Level 2."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from rssr.core.raster_info import BandRole
from rssr.io.products.containers import Container
from rssr.io.products.product import Product, ProductBand

_Groups = Mapping[str, Mapping[str, str]]

# The common name of bands 1, 2 and so on, by the second letter of the product identifier.
_TM_BANDS = ("blue", "green", "red", "nir", "swir16", "lwir", "swir22", "pan")
_OLI_BANDS = (
    "coastal",
    "blue",
    "green",
    "red",
    "nir",
    "swir16",
    "swir22",
    "pan",
    "cirrus",
    "lwir11",
    "lwir12",
)
_COMMON_NAMES = {"M": ("green", "red", "nir08", "nir09"), "T": _TM_BANDS, "E": _TM_BANDS}
_OPTIONAL_BANDS = ("pan", "cirrus", "lwir", "lwir11", "lwir12")
FILE_STEM = re.compile(
    r"L(?P<sensor>[COTEM])0(?P<satellite>[4-9])_L[12]\w+?_"
    r"(?P<band>(?:S[RT]_)?B(?P<number>\d+)(?:_VCID_\d)?|(?:SR_)?QA_[A-Z]+|SR_CLOUD_QA|ST_QA)",
    re.IGNORECASE,
)
_TAGS = ("LANDSAT_PRODUCT_ID", "SPACECRAFT_ID", "DATE_ACQUIRED", "SCENE_CENTER_TIME", "SUN_ELEVATION")
_POLAR_CRS = "EPSG:3031"  # Landsat uses polar stereographic in Antarctica only.


def identify_landsat_band(stem: str) -> ProductBand | None:
    """Return the facts that follow from a file's `stem`, or None if it is no Landsat band's."""
    match = FILE_STEM.fullmatch(stem)
    if not match:
        return None
    name = match["band"].upper()
    if not match["number"]:  # Without nodata, so that every flag keeps its value.
        return ProductBand(name, role=BandRole.CLASS, nodata=None, is_default=False)
    common_names = _COMMON_NAMES[match["sensor"].upper()] if match["satellite"] < "8" else _OLI_BANDS
    common_name = dict(enumerate(common_names, start=1)).get(int(match["number"]), "")
    return ProductBand(
        name,
        color=common_name if common_name in ("red", "green", "blue") else "undefined",
        aliases=(common_name,),
        is_default=common_name not in _OPTIONAL_BANDS,
        is_guide=common_name == "pan",
    )


def sort_landsat_bands(bands: list[ProductBand]) -> list[ProductBand]:
    """Return `bands` by band number, followed by the quality bands."""
    return sorted(bands, key=lambda band: int(m[1]) if (m := re.search(r"B(\d+)", band.name)) else 100)


def describe_landsat(container: Container) -> Product:
    """Describe the product whose MTL file `container` holds, with the bands whose files are present."""
    groups = _parse_metadata(container.metadata.decode("utf-8-sig"))
    if "PRODUCT_CONTENTS" not in groups:
        raise ValueError("its MTL file is not from Collection 2")
    contents = {**groups["IMAGE_ATTRIBUTES"], **groups["PRODUCT_CONTENTS"]}
    level = contents["PROCESSING_LEVEL"]
    paths = {name: container.find_file(name) for key, name in contents.items() if key.startswith("FILE_NAME")}
    bands = [
        _calibrate_band(replace(band, path=path, georeference=_get_georeference(groups, band)), groups, level)
        for name, path in paths.items()
        if path and (band := identify_landsat_band(Path(name).stem))
    ]
    if not bands:
        raise ValueError("none of the band files that its MTL file names is present")
    local_files = [Path(path) for path in paths.values() if path and container.members is None]
    return Product(
        f"{contents['SPACECRAFT_ID'].replace('_', ' ').title()} {level}",
        tuple(sort_landsat_bands(bands)),
        (container.metadata_path, *local_files),
        {tag: contents[tag] for tag in _TAGS if tag in contents},
        is_known_sensor=True,
    )


def _parse_metadata(text: str) -> _Groups:
    """Return the values by group and key, from an MTL file in XML, JSON or ODL."""
    text = text.lstrip()
    if text.startswith("<"):
        root = ElementTree.fromstring(text)
        return {group.tag: {item.tag: item.text or "" for item in group} for group in root}
    if text.startswith("{"):
        return json.loads(text)["LANDSAT_METADATA_FILE"]
    groups: dict[str, dict[str, str]] = {}
    group: dict[str, str] = {}
    for key, value in re.findall(r'(\w+) *= *"?([^"\r\n]*)', text):
        if key == "GROUP":
            group = groups.setdefault(value, {})
        else:
            group[key] = value
    return groups


def _calibrate_band(band: ProductBand, groups: _Groups, level: str) -> ProductBand:
    """Add the scale and offset. A Level-2 file also lists those of Level 1, which do not apply to it."""
    number = band.name.removeprefix("SR_").removeprefix("B")
    calibrations = [
        ("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", "REFLECTANCE", ""),
        ("LEVEL2_SURFACE_TEMPERATURE_PARAMETERS", "TEMPERATURE", "K"),
        ("LEVEL1_RADIOMETRIC_RESCALING", "REFLECTANCE", ""),
        ("LEVEL1_RADIOMETRIC_RESCALING", "RADIANCE", "W/(m2 sr um)"),
    ]
    for group, quantity, unit in calibrations:
        values = groups.get(group, {}) if group.startswith(f"LEVEL{level[1]}") else {}
        scale, offset = (values.get(f"{quantity}_{term}_BAND_{number}", "NULL") for term in ("MULT", "ADD"))
        if "NULL" not in (scale, offset):
            return replace(band, scale=float(scale), offset=float(offset), unit=unit)
    return band


def _get_georeference(groups: _Groups, band: ProductBand) -> tuple[str, tuple[float, ...]] | None:
    """Return the band's CRS and geotransform. All grids share the center of their first pixel."""
    projection = groups.get("PROJECTION_ATTRIBUTES", {})
    size_key = f"GRID_CELL_SIZE_{'PANCHROMATIC' if band.is_guide else 'REFLECTIVE'}"
    keys = (size_key, "CORNER_UL_PROJECTION_X_PRODUCT", "CORNER_UL_PROJECTION_Y_PRODUCT")
    if not all(key in projection for key in keys):
        return None
    size, x, y = (float(projection[key]) for key in keys)
    # Scenes south of the equator use the northern zone too, with negative northings.
    crs = f"EPSG:{32600 + int(projection['UTM_ZONE'])}" if "UTM_ZONE" in projection else _POLAR_CRS
    return crs, (x - size / 2, size, 0, y + size / 2, 0, -size)
