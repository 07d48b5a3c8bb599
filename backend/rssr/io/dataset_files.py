"""Resolve GDAL dataset names (subdatasets, URLs, /vsi chains) to the local paths behind them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from rasterio.io import DatasetReader

from rssr.io.text_encoding import is_utf8, to_utf8_path
from rssr.io.vrt import SOURCE_NAME_TAGS, to_vrt_xml

_PATH_START = re.compile(r'^|(?<=/vsi)\w+/|://|:(?!//)|[{",=]')
_PATH_END = re.compile(r'[/\\}:",?&!]|$')
# TIFF, JPEG 2000, JPEG and PNG hold their own pixels, so a large mosaic's tiles need not be opened.
_IMAGE_SIGNATURES = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+", b"\0\0\0\x0cjP", b"\xff\xd8\xff", b"\x89PNG")
_INDEXED_PATH = re.compile(
    rb'[^\x00-\x1f"<>]{1,1024}?\.(?:tiff?|vrt|png|jp2|jpe?g|nc|img|dat|bi[lp]|bsq|gpkg|shp|fgb|geojson)',
    re.IGNORECASE,
)
_VECTOR_SUFFIXES = (".gpkg", ".shp", ".fgb", ".geojson")


def find_local_paths(name: str) -> set[Path]:
    """Return the existing files that the dataset name `name` contains, or the directory that it is.

    Each driver and virtual file system has its own syntax, so every substring between two delimiters
    is tested. A false match protects one file too many.
    """
    if os.path.exists(name):  # noqa: PTH110 (never raises)
        return {Path(name).resolve()}
    if name.startswith("<"):  # Inline XML: the open dataset lists its sources.
        return set()
    return {Path(path).resolve() for text in (name, unquote(name)) for path in _find_file_substrings(text)}


def _find_file_substrings(name: str) -> set[str]:
    substrings = {
        name[start.end() : end.start()]
        for start in _PATH_START.finditer(name)
        for end in _PATH_END.finditer(name, start.end())
    }
    return set(filter(os.path.isfile, substrings))


def to_utf8_name(name: str) -> str:
    """Return an equivalent of the dataset name `name` that is valid UTF-8, as rasterio requires.

    Raises:
        OSError: A part that is not UTF-8 is not the path of an existing file.
    """
    name = to_utf8_path(name)
    if not is_utf8(name):  # A subdataset, or a member of an archive.
        for path in sorted(_find_file_substrings(name), key=len, reverse=True):
            name = name.replace(path, to_utf8_path(path))
    if not is_utf8(name):
        raise OSError("no local file has this name, which is not valid UTF-8")
    return name


def is_plain_image(name: str) -> bool:
    """Return whether `name` is a local file in a format that takes no pixels from other files."""
    try:
        with Path(name).open("rb") as file:
            return file.read(8).startswith(_IMAGE_SIGNATURES)
    except OSError:
        return False


def list_dataset_files(dataset: DatasetReader) -> list[str]:
    """Return `dataset.files`, which rasterio cannot list for a VRT with a source name that is not UTF-8."""
    try:
        return dataset.files
    except UnicodeDecodeError:
        elements = to_vrt_xml(dataset).iter()
        return [dataset.name, *(item.text or "" for item in elements if item.tag in SOURCE_NAME_TAGS)]


def list_referenced_names(dataset: DatasetReader) -> set[str]:
    """Return the names that `dataset` reads directly, including those that `dataset.files` omits."""
    names = set(list_dataset_files(dataset))
    names.update(value for key, value in dataset.tags(ns="GEOLOCATION").items() if key.endswith("_DATASET"))
    if dataset.driver == "VRT":
        elements = to_vrt_xml(dataset).iter()
        names.update(item.text or "" for item in elements if item.tag in SOURCE_NAME_TAGS)
    elif dataset.driver == "Zarr":  # Only an array's header is listed; its chunks are beside it.
        names.update(str(Path(name).parent) for name in list_dataset_files(dataset) if Path(name).is_file())
    if dataset.driver == "GTI" or "/vsisparse/" in dataset.name:
        for index_path in find_local_paths(dataset.name):
            names.update(map(str, _scan_index(index_path)))
    return names - {""}


def _scan_index(index_path: Path) -> Iterator[Path]:
    """Yield the existing files that a tile index or sparse-file description names.

    GDAL does not list them and rasterio reads no vector format, but each format stores paths as plain text.
    """
    table_path = index_path.with_suffix(".dbf") if index_path.suffix == ".shp" else index_path
    content = table_path.read_bytes() if table_path.is_file() else b""
    for match in _INDEXED_PATH.findall(content):
        text = match.decode(errors="ignore")
        # Bytes of the previous field may precede the path.
        candidates = (
            base / text[start:] for start in range(len(text)) for base in (index_path.parent, Path())
        )
        if path := next(filter(os.path.isfile, candidates), None):
            yield path
            if path.suffix in _VECTOR_SUFFIXES and index_path.suffix not in _VECTOR_SUFFIXES:
                yield from _scan_index(path)
