"""Derive the output paths for one or more inputs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rssr.errors import RssrError

_SUBDATASET = re.compile(r"[A-Za-z][A-Za-z0-9_]+:(?!//)")
_SAFE_METADATA = re.compile(r"MTD_\w+\.xml|manifest\.safe")
_PRODUCT_SUFFIX = re.compile(r"(?:\.SAFE|\.tar|_MTL)$")


def get_output_paths(sources: Sequence[str], output: str) -> list[Path]:
    """Return one path per source: `output` itself, or `<stem>.tif` inside it if it is a directory.

    Raises:
        RssrError: Several sources would be written to one path.
    """
    directory = Path(output)
    if not os.path.isdir(output) and not output.endswith(("/", os.sep)):  # noqa: PTH112 (never raises)
        if len(sources) == 1:
            return [directory]
        if directory.suffix.lower() in (".tif", ".tiff", ".vrt"):
            raise RssrError(
                f"There are {len(sources)} inputs, but the output names one file: {output}. Use a directory."
            )
    paths = [directory / f"{_get_stem(source)}.tif" for source in sources]
    sources_by_name: dict[str, str] = {}
    for source, path in zip(sources, paths):
        name = path.name.casefold()  # Some file systems ignore case.
        if name in sources_by_name:
            raise RssrError(
                f"Two inputs have the same output name: {sources_by_name[name]} and {source} would both be "
                f"written to {path}. Rename one, or run them separately."
            )
        sources_by_name[name] = source
    return paths


def _get_stem(source: str) -> str:
    """Return the file stem, plus any subdataset name: sea_sst for NETCDF:"sea.nc":sst."""
    if os.path.lexists(source) or not _SUBDATASET.match(source):
        name = Path(source.partition("?")[0] if "://" in source else source).absolute()
        if _SAFE_METADATA.fullmatch(name.name):
            name = next((parent for parent in name.parents if parent.suffix == ".SAFE"), name)
        return _PRODUCT_SUFFIX.sub("", name.stem)
    fields = source.replace('"', "").split(":")[1:]
    first = next((index for index, field in enumerate(fields) if Path(field).suffix), 0)
    return re.sub(r"[^\w.-]+", "_", "_".join([Path(fields[first]).stem, *fields[first + 1 :]]))
