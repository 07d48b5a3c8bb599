"""Read and parse GDAL's XML description of a dataset."""

from __future__ import annotations

import os
import re
from xml.etree import ElementTree

import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.io import DatasetReader, MemoryFile

from rssr.io.text_encoding import decode_escaped_bytes

SOURCE_NAME_TAGS = ("SourceFilename", "SourceDataset")
# Undecodable bytes pass through the XML parser as private-use characters.
_HIDE_BYTES = {0xDC00 + byte: 0x10FF00 + byte - 0x80 for byte in range(0x80, 0x100)}
_RESTORE_BYTES = {hidden: escaped for escaped, hidden in _HIDE_BYTES.items()}
_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Comments and document types are matched so that tags inside them are not counted.
_METADATA_TOKEN = re.compile(
    r"<!--.*?-->|<!DOCTYPE[^\[>]*\[.*?\]\s*>|(?P<open><Metadata(?:\s[^>]*)?(?<!/)>)|(?P<close></Metadata>)",
    re.DOTALL,
)


def to_vrt_xml(dataset: DatasetReader | str, **creation_options: str) -> ElementTree.Element:
    """Return `dataset` as VRT XML: rasterio's only access to class tables and to non-UTF-8 text.

    The names of its sources do not depend on the location of the XML.
    """
    with MemoryFile(ext="vrt") as file:
        try:
            rasterio.shutil.copy(dataset, file.name, driver="VRT", **creation_options)
        except CPLE_BaseError:
            # GDAL reopens the copy, which fails for the kinds of VRT that keep their relative paths.
            if not len(file):
                raise
        root = parse_gdal_xml(file.read())
    name = dataset if isinstance(dataset, str) else dataset.name
    directory = os.path.dirname(os.path.realpath(name) if os.path.lexists(name) else name)  # noqa: PTH120
    for element in root.iterfind(".//*[@relativeToVRT='1']"):
        element.text = os.path.join(directory, element.text or "")  # noqa: PTH118 (keeps /vsi names)
        element.set("relativeToVRT", "0")
    return root


def parse_gdal_xml(content: bytes) -> ElementTree.Element:
    """Parse a VRT or PAM file that GDAL wrote, without the documents embedded in its `xml:` domains.

    GDAL copies those verbatim, with their declarations and undeclared prefixes, and never validates text.
    """
    text = _INVALID_XML_CHARACTER.sub("", content.decode(errors="surrogateescape"))
    segments, start, depth = [], 0, 0
    for match in _METADATA_TOKEN.finditer(text):
        if match["open"] and (depth or 'format="xml"' in match["open"]):
            if not depth:
                segments.append(text[start : match.start()])
            depth += 1
        elif match["close"] and depth:
            depth -= 1
            start = match.end()
    text = "".join(segments) + text[start:]
    hidden_text = text.translate(_HIDE_BYTES)
    root = ElementTree.fromstring(hidden_text)
    for element in root.iter() if hidden_text != text else ():
        for key, value in element.items():
            element.set(key, decode_escaped_bytes(value.translate(_RESTORE_BYTES)))
        if element.text:
            element.text = element.text.translate(_RESTORE_BYTES)
            if element.tag not in SOURCE_NAME_TAGS:  # A file name must keep its bytes.
                element.text = decode_escaped_bytes(element.text)
    return root
