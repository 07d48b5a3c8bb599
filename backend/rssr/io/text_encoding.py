"""Text and file names that are not UTF-8. GDAL passes any bytes through, but rasterio accepts only UTF-8."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")  # Python's "surrogateescape" form of an undecodable byte.


def is_utf8(text: str) -> bool:
    """Return whether `text` was decoded from valid UTF-8."""
    return not _ESCAPED_BYTE.search(text)


def decode_escaped_bytes(text: str) -> str:
    """Decode the bytes of `text` that were not valid UTF-8 as Windows-1252, a superset of Latin-1."""
    return _ESCAPED_BYTE.sub(lambda match: bytes([ord(match[0]) & 0xFF]).decode("cp1252", "replace"), text)


def to_utf8_path(path: str | Path) -> str:
    """Return `path` or, if it is not valid UTF-8, a symbolic link to it that lasts as long as the process.

    The link's directory also has links to the siblings of `path`, so that GDAL finds sidecars.
    """
    if is_utf8(str(path)) or not os.path.lexists(path):
        return str(path)
    path = Path(path).absolute()
    directory = _create_link_directory(path.parent)
    for name in {path.name, *(sibling.name for sibling in path.parent.iterdir())}:
        with suppress(OSError):  # The link exists already, or its name is too long.
            (directory / decode_escaped_bytes(name)).symlink_to(path.parent / name)
    return str(directory / decode_escaped_bytes(path.name))


@cache
def _create_link_directory(target_directory: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=_create_link_root().name))


@cache
def _create_link_root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rssr-links-")
