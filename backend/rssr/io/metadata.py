"""Copy a source's descriptions and tags to the output, except those that upscaling invalidates."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import rasterio
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader, DatasetWriter

from rssr.core.raster_info import Band, BandRole
from rssr.io.class_bands import find_class_tables
from rssr.io.vrt import parse_gdal_xml, to_vrt_xml

_STALE_TAG = re.compile(r"STATISTICS_|RSSR_|TIFFTAG_M..SAMPLEVALUE|NODATA_VALUES|OVR_RESAMPLING|OVERVIEW_")
_FILE_DOMAIN = re.compile(
    r"(?i:xml:|json:)|rio_|.*SUBDATASETS$|(IMAGE_STRUCTURE|RPC|GEOLOCATION|LocationInfo|ENVI|EXIF|vrt_sources)$"
)
_PIXEL_COUNT_USAGE = "1"


def copy_metadata(source: DatasetReader, result: DatasetWriter, bands: Sequence[Band]) -> None:
    """Copy the dataset tags of `source`, and the tags, units and color interpretation of `bands`."""
    vrt = to_vrt_xml(source, copy_src_mdd="YES")
    _copy_tags(source, 0, vrt, result, 0)
    result.colorinterp = [ColorInterp[band.color_interpretation] for band in bands]
    if any(band.colormap for band in bands):
        return  # The metadata of palette indexes do not apply to the expanded colors.
    copy_units(source, result, bands)
    offsets = source.offsets
    result.offsets = [offsets[band.bidx - 1] for band in bands]
    vrt_bands = vrt.findall("VRTRasterBand")
    for bidx, band in enumerate(bands, start=1):
        _copy_tags(source, band.bidx, vrt_bands[band.bidx - 1], result, bidx)
    has_palette = _has_class_palette(source, bands[0])
    if has_palette and result.dtypes[0] in ("uint8", "uint16") and result.count == 1:
        result.write_colormap(1, source.colormap(bands[0].bidx))


def _has_class_palette(source: DatasetReader, band: Band) -> bool:
    return band.role is BandRole.CLASS and source.colorinterp[band.bidx - 1] == ColorInterp.palette


def copy_units(source: DatasetReader, result: DatasetWriter, bands: Sequence[Band]) -> None:
    """Copy the metadata that also apply to differences of values: scale, description and unit."""
    scales = source.scales
    result.scales = [scales[band.bidx - 1] for band in bands]
    result.descriptions = [band.description for band in bands]
    result.units = [band.unit for band in bands]


def _copy_tags(
    source: DatasetReader,
    source_bidx: int,
    vrt_element: ElementTree.Element,
    result: DatasetWriter,
    result_bidx: int,
) -> None:
    """Copy the tags of one band, or of the dataset if `source_bidx` is 0.

    rasterio omits tags and domains that are not UTF-8, so those come from the equivalent `vrt_element`.
    """
    vrt_tags = {
        element.get("domain"): {item.attrib["key"]: item.text or "" for item in element.findall("MDI[@key]")}
        for element in vrt_element.findall("Metadata")
    }
    domains = [None, *vrt_tags]
    with suppress(UnicodeDecodeError):
        domains += source.tag_namespaces(source_bidx)
    for domain in dict.fromkeys(domains):
        if domain is None or not _FILE_DOMAIN.match(domain):
            tags = {
                key.upper() if key in ("bidx", "ns", "self") else key: value  # rasterio's own arguments
                for key, value in {**vrt_tags.get(domain, {}), **source.tags(source_bidx, ns=domain)}.items()
                if not _STALE_TAG.match(key)
            }
            result.update_tags(result_bidx, ns=domain, **tags)


def write_class_tables(source: DatasetReader, result: Path, bands: Sequence[Band]) -> None:
    """Write category names, attribute tables without pixel counts, and palettes to the .aux.xml of `result`.

    A TIFF holds a palette only for a single band of 8 or 16 bits, and never its transparency.
    """
    if not any(band.role is BandRole.CLASS for band in bands):
        return
    vrt_bands = to_vrt_xml(source).findall("VRTRasterBand")
    for bidx, band in enumerate(bands, start=1):
        vrt_band = vrt_bands[band.bidx - 1]
        tables = list(map(_remove_pixel_counts, find_class_tables(vrt_band)))
        if _has_class_palette(source, band):
            tables += vrt_band.findall("ColorInterp") + vrt_band.findall("ColorTable")
        if tables:
            element = ElementTree.Element("PAMRasterBand", band=str(bidx))
            element.extend(tables)
            _add_to_sidecar(result, element)


def copy_domains_to_sidecar(original: DatasetReader, copy: Path) -> None:
    """Write the metadata domains that the COG `copy` lacks to its .aux.xml.

    If GDAL's COG driver is asked to copy them, it drops the band tags instead.
    """
    with rasterio.open(copy) as copied:
        missing = sorted(set(original.tag_namespaces()) - set(copied.tag_namespaces()))
    for domain in missing:
        element = ElementTree.Element("Metadata", domain=domain)
        for key, value in original.tags(ns=domain).items():
            ElementTree.SubElement(element, "MDI", key=key).text = value
        _add_to_sidecar(copy, element)


def _add_to_sidecar(raster: Path, element: ElementTree.Element) -> None:
    sidecar = Path(f"{raster}.aux.xml")
    root = parse_gdal_xml(sidecar.read_bytes()) if sidecar.exists() else ElementTree.Element("PAMDataset")
    root.append(element)
    ElementTree.ElementTree(root).write(sidecar, encoding="utf-8")


def _remove_pixel_counts(table: ElementTree.Element) -> ElementTree.Element:
    for column, field in reversed(list(enumerate(table.findall("FieldDefn")))):
        if field.findtext("Usage") == _PIXEL_COUNT_USAGE:
            table.remove(field)
            for row in table.findall("Row"):
                del row[column]
    for column, field in enumerate(table.findall("FieldDefn")):
        field.set("index", str(column))
    return table
