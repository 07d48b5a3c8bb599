"""Write the VRT mosaic of a partitioned output."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from rssr.core.windows import PixelBounds
from rssr.io.reader import open_dataset
from rssr.io.vrt import to_vrt_xml
from rssr.io.writer import STATISTICS_TAG


def write_mosaic(vrt_path: Path, windows: Mapping[Path, PixelBounds], scale: int) -> None:
    """Write a VRT of GeoTIFFs that lie in a directory beside it.

    Args:
        vrt_path: The file to write.
        windows: The source pixels that each GeoTIFF covers, relative to the mosaic. The first starts at
            the origin, and supplies the georeference and metadata.
        scale: The upscaling factor.
    """
    with open_dataset(str(next(iter(windows)))) as first:
        root = to_vrt_xml(first)
    extent = max(windows.values()).scale(scale)
    root.attrib.update(rasterXSize=str(extent.right), rasterYSize=str(extent.bottom))
    for metadata in root.findall("Metadata"):
        metadata[:] = [item for item in metadata if item.get("key") not in (STATISTICS_TAG, "COMPRESSION")]
    for band in list(root.iter("VRTRasterBand")):
        (template,) = band.findall("SimpleSource")
        band.remove(template)
        for path, window in windows.items():
            top, left, _, _ = window = window.scale(scale)
            size = {"xSize": str(window.width), "ySize": str(window.height)}
            element = ElementTree.SubElement(band, "SimpleSource")
            name = ElementTree.SubElement(element, "SourceFilename", relativeToVRT="1")
            name.text = f"./{path.parent.name}/{path.name}"
            element.extend(template.findall("SourceBand"))
            ElementTree.SubElement(element, "SrcRect", size, xOff="0", yOff="0")
            ElementTree.SubElement(element, "DstRect", size, xOff=str(left), yOff=str(top))
    ElementTree.indent(root)
    # A file name that is not UTF-8 keeps its bytes.
    vrt_path.write_text(ElementTree.tostring(root, encoding="unicode"), "utf-8", "surrogateescape")
