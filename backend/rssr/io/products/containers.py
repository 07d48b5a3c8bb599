"""Uniform access to the files of a product in a directory, a zip archive or a tar archive."""

from __future__ import annotations

import re
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
# Names that start with a period are excluded, because macOS stores ._NAME beside each archived file.
METADATA_NAME = re.compile(r"MTD_MSIL(?:1C|2A)\.xml|[^.].*_MTL\.(?:txt|xml|json)", re.IGNORECASE)


@dataclass(frozen=True)
class Container:
    """The directory that holds a product's metadata file.

    Attributes:
        path: The directory or the archive.
        metadata_name: The metadata file's name.
        metadata: Its content.
        members: For an archive, the GDAL name of each file, by its lowercase path relative to the metadata.
    """

    path: Path
    metadata_name: str
    metadata: bytes
    members: Mapping[str, str] | None = None

    @property
    def metadata_path(self) -> Path:
        """The local file that holds the metadata."""
        return self.path / self.metadata_name if self.members is None else self.path

    def find_file(self, relative_path: str) -> str | None:
        """Return the GDAL name of a file of the product, or None if it is absent or outside the product."""
        if self.members is not None:
            return self.members.get(relative_path.lower())
        path = self.path / relative_path
        if ".." in path.parts[len(self.path.parts) :] or not path.is_relative_to(self.path):
            return None
        return next(
            (str(file) for file in (path, path.with_suffix(path.suffix.lower())) if file.is_file()), None
        )


def open_metadata_file(path: Path) -> Container:
    """Return the container of the metadata file at `path`."""
    return Container(path.parent, path.name, path.read_bytes())


def list_directory_containers(directory: Path) -> list[Container]:
    """Return a container per metadata file in `directory`, or in a .SAFE directory inside it."""
    paths = sorted([*directory.iterdir(), *directory.glob("*.SAFE/*.xml")])
    return [open_metadata_file(path) for path in paths if METADATA_NAME.fullmatch(path.name)]


def list_archive_containers(path: Path) -> list[Container]:
    """Return a container per metadata file in the zip or tar archive at `path`."""

    def is_metadata(name: str) -> bool:
        return bool(METADATA_NAME.fullmatch(PurePosixPath(name).name))

    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zip_archive:
            prefix, names = "/vsizip/", zip_archive.namelist()
            contents = {name: zip_archive.read(name) for name in names if is_metadata(name)}
    else:
        prefix, names, contents = "/vsitar/", [], {}
        with tarfile.open(path) as tar_archive:
            for member in filter(tarfile.TarInfo.isfile, tar_archive):
                names.append(member.name)
                if is_metadata(member.name) and (handle := tar_archive.extractfile(member)):
                    contents[member.name] = handle.read()
    containers = []
    for name, content in sorted(contents.items()):
        metadata_path = PurePosixPath(name)
        members = {
            str(file.relative_to(metadata_path.parent)).lower(): f"{prefix}{{{path}}}/{file}"
            for file in map(PurePosixPath, names)
            if file.is_relative_to(metadata_path.parent)
        }
        containers.append(Container(path, metadata_path.name, content, members))
    return containers
