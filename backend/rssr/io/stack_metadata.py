"""Assemble the georeference and metadata of a stack as a VRT without pixels, for the writer to copy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from xml.etree import ElementTree

from rasterio.io import DatasetReader, MemoryFile

from rssr.io.alignment import Grid
from rssr.io.products.product import ProductBand
from rssr.io.reader import FileSource
from rssr.io.vrt import to_vrt_xml

_BAND_ELEMENTS = ("Metadata", "CategoryNames", "GDALRasterAttributeTable", "ColorInterp", "ColorTable")


@contextmanager
def open_stack_metadata(
    finest_dataset: DatasetReader,
    finest_grid: Grid,
    bands: Sequence[tuple[ProductBand, FileSource]],
    tags: Mapping[str, str],
) -> Iterator[DatasetReader]:
    """Open a dataset with the georeference of the finest grid and the metadata of `bands`.

    Its tags are `tags`, and those on which all files agree.
    """
    root = ElementTree.Element(
        "VRTDataset", rasterXSize=str(finest_grid.width), rasterYSize=str(finest_grid.height)
    )
    if finest_grid.crs:
        ElementTree.SubElement(root, "SRS").text = finest_grid.crs.to_wkt()
    if finest_grid.transform:
        ElementTree.SubElement(root, "GeoTransform").text = ", ".join(
            map(repr, finest_grid.transform.to_gdal())
        )
    root.extend(
        element
        for element in to_vrt_xml(finest_dataset)
        if element.tag == "GCPList" or element.get("domain") in ("RPC", "GEOLOCATION")
    )
    datasets = {id(file): file.dataset for _, file in bands}
    common_tags = set.intersection(*(set(dataset.tags().items()) for dataset in datasets.values()))
    metadata = ElementTree.SubElement(root, "Metadata")
    for key, value in {**dict(sorted(common_tags)), **tags}.items():
        if key != "TIFFTAG_IMAGEDESCRIPTION":  # It describes the layout of one file.
            ElementTree.SubElement(metadata, "MDI", key=key).text = value
    vrt_bands = {key: to_vrt_xml(dataset).findall("VRTRasterBand") for key, dataset in datasets.items()}
    for bidx, (band, file) in enumerate(bands, start=1):
        element = ElementTree.SubElement(root, "VRTRasterBand", dataType="Byte", band=str(bidx))
        ElementTree.SubElement(element, "Scale").text = repr(band.scale)
        ElementTree.SubElement(element, "Offset").text = repr(band.offset)
        if not (stored := file.raster_info.bands[band.index]).colormap:
            element.extend(
                child for child in vrt_bands[id(file)][stored.bidx - 1] if child.tag in _BAND_ELEMENTS
            )
    with (
        MemoryFile(ElementTree.tostring(root, "utf-8"), ext="vrt") as memory_file,
        memory_file.open() as dataset,
    ):
        yield dataset
