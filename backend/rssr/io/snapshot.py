"""Detect that a source's files changed while a job was reading them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rssr.errors import RssrError

# Viewers write these at any time. GDAL reads the first only once, and the second repeats the pixels.
_CACHE_SUFFIXES = (".aux.xml", ".ovr")
_CHUNK_NAME = re.compile(r"(c\.)?\d+(\.\d+)*")  # A Zarr chunk, which is absent until it is first written.


class _FileState(NamedTuple):
    version: tuple[int, int, int]  # Inode, size and modification time.
    attributes: tuple[int, int, int, int]  # Mode, user, group and link count.
    status_change_ns: int

    def has_same_content(self, other: _FileState) -> bool:
        # A writer can restore the modification time, but not the status change time.
        is_rewritten = self.status_change_ns != other.status_change_ns and self.attributes == other.attributes
        return self.version == other.version and not is_rewritten


class FileSnapshot:
    """The current state of `paths`, and of all files in those that are directories."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._paths = tuple(paths)
        self._states = {path: _read_state(path) for path in self._iterate_files()}

    def validate_unchanged(self) -> None:
        """Raise RssrError if a file was modified, replaced or deleted since the snapshot."""
        changed_paths = [
            path
            for path in self._iterate_files()
            if path not in self._states and _CHUNK_NAME.fullmatch(path.name)
        ]
        for path, old_state in self._states.items():
            new_state = _read_state(path)
            if old_state and not (new_state and new_state.has_same_content(old_state)):
                changed_paths.append(path)
        if changed_paths:
            raise RssrError(
                "The source changed during the job, so the result could mix two versions: "
                f"{min(changed_paths)}. Run it again once the source is complete."
            )

    def compute_digest(self) -> str:
        """Return a hash of each file's path, size and modification time, for a later run to compare."""
        versions = sorted((str(path), state.version[1:]) for path, state in self._states.items() if state)
        return hashlib.sha256(ascii(versions).encode()).hexdigest()

    def _iterate_files(self) -> Iterator[Path]:
        for root in self._paths:
            for path in root.rglob("*") if root.is_dir() else [root]:
                # A partitioned output may lie inside a product's directory.
                is_output = any(part.endswith(".parts") for part in path.relative_to(root).parts)
                if not is_output and not path.name.lower().endswith(_CACHE_SUFFIXES) and path.is_file():
                    yield path


def _read_state(path: Path) -> _FileState | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _FileState(
        (status.st_ino, status.st_size, status.st_mtime_ns),
        (status.st_mode, status.st_uid, status.st_gid, status.st_nlink),
        status.st_ctime_ns,
    )
