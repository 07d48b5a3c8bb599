"""Recognize which inputs are products or STAC items."""

from __future__ import annotations

import json
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rssr.errors import RssrError, root_cause
from rssr.io.products.band_files import METADATA_ERRORS
from rssr.io.products.containers import (
    ARCHIVE_SUFFIXES,
    METADATA_NAME,
    Container,
    list_archive_containers,
    list_directory_containers,
    open_metadata_file,
)
from rssr.io.products.landsat import describe_landsat
from rssr.io.products.product import Product
from rssr.io.products.sentinel2 import describe_sentinel2

_ITEM_URL = re.compile(
    r"https?://[^?]*(?:\.(?:geo)?json|/items/[^/?]+(?<!\.tif|tiff|\.jp2|\.vrt)/?)(?:\?.*)?", re.IGNORECASE
)
_TIMEOUT_SECONDS = 60
_JSON_START_BYTES = 16  # Allows for a byte order mark and white space.
_MAX_ITEM_BYTES = 2**26
_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)


def find_product(name: str, on_message: Callable[[str], None]) -> Product | None:
    """Return the product or STAC item that `name` is, or None for any other input.

    Raises:
        RssrError: The product's metadata are unreadable, or `name` holds several products.
    """
    with _translate_errors(name):
        if containers := _list_containers(Path(name).absolute()) if os.path.exists(name) else []:  # noqa: PTH110
            return _describe_container(name, containers)
        if _ITEM_URL.fullmatch(name):
            from urllib.request import urlopen

            with urlopen(name, timeout=_TIMEOUT_SECONDS) as response:  # nosec B310 (only HTTP and HTTPS)
                content, location = response.read(_MAX_ITEM_BYTES), response.url
        elif name.lower().endswith((".json", ".geojson")) and Path(name).is_file():
            content, location = Path(name).read_bytes(), str(Path(name).absolute())
        else:
            return None
        document: Any = json.loads(content) if b"{" in content[:_JSON_START_BYTES] else None
    is_item = isinstance(document, dict) and document.get("type") == "Feature" and "assets" in document
    return describe_item(name, document, location, on_message) if is_item else None


def describe_item(
    name: str, item: Mapping[str, Any], location: str | None, on_message: Callable[[str], None]
) -> Product:
    """Return the result of `describe_stac_item`. Raises RssrError, which calls the item `name`."""
    from rssr.io.products.stac import describe_stac_item  # urllib.request is slow to import.

    with _translate_errors(name):
        return describe_stac_item(item, location, on_message)


def _list_containers(path: Path) -> list[Container]:
    if path.is_dir():
        return list_directory_containers(path)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return list_archive_containers(path)
    if METADATA_NAME.fullmatch(path.name):
        return [open_metadata_file(path)]
    if path.name == "manifest.safe":
        return list_directory_containers(path.parent)
    return list_directory_containers(path.parent.parent.parent) if path.name == "MTD_TL.xml" else []


def _describe_container(name: str, containers: list[Container]) -> Product:
    """Describe the only product in `containers`, which may list it once per metadata format."""
    products = {(item.path, tuple(item.members or ()), Path(item.metadata_name).stem) for item in containers}
    if len(products) > 1:
        raise RssrError(
            f"The input holds {len(products)} products: {name}. Pass one product, or its MTD or MTL file."
        )
    container = containers[0]
    is_sentinel2 = container.metadata_name.upper().startswith("MTD_MSI")
    return describe_sentinel2(container) if is_sentinel2 else describe_landsat(container)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (*METADATA_ERRORS, *_ARCHIVE_ERRORS) as error:
        cause = f"its metadata lack {error}" if isinstance(error, KeyError) else root_cause(error)
        raise RssrError(
            f"The product cannot be read ({cause}): {name}. Check that it is complete, or download it again."
        ) from error
