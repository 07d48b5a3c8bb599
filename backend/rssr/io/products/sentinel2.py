"""Sentinel-2 Level-1C and Level-2A products."""

from __future__ import annotations

import re
from dataclasses import replace
from xml.etree import ElementTree

from rssr.core.raster_info import BandRole
from rssr.io.products.containers import Container
from rssr.io.products.product import Product, ProductBand

# In the order of the metadata's band_id. The 10 m bands guide, and the 60 m bands are optional.
SPECTRAL_BANDS = (
    ProductBand("B01", aliases=("coastal",), is_default=False),
    ProductBand("B02", aliases=("blue",), color="blue", is_guide=True),
    ProductBand("B03", aliases=("green",), color="green", is_guide=True),
    ProductBand("B04", aliases=("red",), color="red", is_guide=True),
    ProductBand("B05", aliases=("rededge1",)),
    ProductBand("B06", aliases=("rededge2",)),
    ProductBand("B07", aliases=("rededge3",)),
    ProductBand("B08", aliases=("nir",), is_guide=True),
    ProductBand("B8A", aliases=("nir08",)),
    ProductBand("B09", aliases=("nir09",), is_default=False),
    ProductBand("B10", aliases=("cirrus",), is_default=False),
    ProductBand("B11", aliases=("swir16",)),
    ProductBand("B12", aliases=("swir22",)),
)
QUALITY_BANDS = (
    ProductBand("SCL", role=BandRole.CLASS, is_default=False),
    ProductBand("AOT", role=BandRole.CLASS, scale=0.001, is_default=False),
    ProductBand("WVP", role=BandRole.CLASS, scale=0.001, unit="cm", is_default=False),
    ProductBand("CLDPRB", role=BandRole.CLASS, nodata=None, unit="%", aliases=("CLD",), is_default=False),
    ProductBand("SNWPRB", role=BandRole.CLASS, nodata=None, unit="%", aliases=("SNW",), is_default=False),
)
BANDS = {band.name: band for band in SPECTRAL_BANDS + QUALITY_BANDS}
FILE_STEM = re.compile(rf"(?:^|_)(?P<band>{'|'.join(BANDS)})(?:_(?P<resolution>[126]0)m)?$")
_TAGS = ("PRODUCT_URI", "PRODUCT_START_TIME", "PROCESSING_LEVEL", "PROCESSING_BASELINE", "SPACECRAFT_NAME")


def rank_band_file(match: re.Match[str]) -> int:
    """Return a key that sorts a band's files, given as matches of FILE_STEM, with the native one first."""
    resolution_m = int(match["resolution"] or 0)
    return -resolution_m if match["band"] == "B01" else resolution_m  # B01 also has a copy at 20 m.


def describe_sentinel2(container: Container) -> Product:
    """Describe the product whose MTD_MSIL*.xml `container` holds, with each band at its native resolution."""
    elements = [
        # Level-2A products before baseline 02.07 mark their element names with L2A_ or _2A.
        (re.sub("^L2A_|_2A$", "", element.tag), element)
        for element in ElementTree.fromstring(container.metadata).iter()
    ]
    texts = {tag: (element.text or "").strip() for tag, element in reversed(elements)}
    quantification = float(texts.get("BOA_QUANTIFICATION_VALUE") or texts.get("QUANTIFICATION_VALUE") or 1e4)
    offsets = {
        SPECTRAL_BANDS[int(element.attrib["band_id"])].name: float(element.text or "")
        for tag, element in elements
        if tag in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")
    }
    stems = [(element.text or "").strip() for tag, element in elements if tag == "IMAGE_FILE"]
    if not stems:
        raise ValueError("its metadata list no IMAGE_FILE")
    masks = (f"{stems[0].partition('/IMG_DATA')[0]}/QI_DATA/MSK_{name}_20m" for name in ("CLDPRB", "SNWPRB"))
    stems += [stem for stem in masks if container.find_file(f"{stem}.jp2")]
    matches = sorted(filter(None, map(FILE_STEM.search, stems)), key=rank_band_file)
    native_stems = {match["band"]: match.string for match in reversed(matches)}
    bands = []
    for name, band in BANDS.items():
        if stem := native_stems.get(name):
            path = container.find_file(f"{stem}.jp2") or container.find_file(f"{stem}.tif")
            facts = replace(band, path=path or f"{stem}.jp2", is_missing=path is None)
            if band.role is BandRole.IMAGE:
                facts = replace(facts, scale=1 / quantification, offset=offsets.get(name, 0) / quantification)
            bands.append(facts)
    return Product(
        f"Sentinel-2 {container.metadata_name[7:10].upper()}",
        tuple(bands),
        (container.metadata_path,),
        {tag: texts[tag] for tag in _TAGS if texts.get(tag)},
        is_known_sensor=True,
    )
