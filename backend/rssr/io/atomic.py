"""Atomic output: a file appears complete or not at all.

It is built in a locked directory beside its destination, `.<name>.<random>.rssr-tmp`, and then renamed.
The lock is released when its process exits, which lets a later run identify stale directories.
A long or non-UTF-8 name is replaced by its hash, to stay within the limits on paths.
"""

from __future__ import annotations

import errno
import glob
import hashlib
import os
import secrets
import shutil
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rssr.errors import RssrError, root_cause
from rssr.io.deferred_removal import remove_after_exit
from rssr.io.locks import hold_lock
from rssr.io.sidecars import (
    find_named_sidecars,
    find_owned_sidecars,
    find_rpc_files,
    find_world_files,
    has_geotransform,
    is_statistics_cache,
)
from rssr.io.snapshot import FileSnapshot
from rssr.io.text_encoding import is_utf8, to_utf8_path

_STAGED_SIDECAR_SUFFIXES = (".aux.xml", ".ovr")
_SUFFIX = ".rssr-tmp"
_LOCK_GRACE_SECONDS = 10  # An empty directory younger than this may be about to be locked.
_MAX_LABEL_BYTES = 48
_RENAME_TIMEOUT_SECONDS = 5.0
_RENAME_INTERVAL_SECONDS = 0.1
_DEFAULT_REMEDY = "Choose an output in a writable directory"
_REMEDIES = {
    errno.ENOSPC: "Free some space, or choose an output on another disk",
    errno.EDQUOT: "Free some space within the quota, or choose an output on another disk",
    errno.EFBIG: "Choose another disk, or a .vrt output, whose files are smaller",
    errno.ENAMETOOLONG: "Choose a shorter name",
    errno.EILSEQ: "Choose a name with other characters",
}

_open_directories: set[Path] = set()
_directory_lock = threading.RLock()


@dataclass(frozen=True)
class OutputFile:
    """A file to write.

    Attributes:
        path: The destination.
        overwrite: Whether to replace an existing file.
        protected_paths: Paths that are never replaced, even with `overwrite`.
        source_snapshot: The source's files before the first read. If one changes, nothing is committed.
    """

    path: Path
    overwrite: bool = False
    protected_paths: Collection[Path] = ()
    source_snapshot: FileSnapshot = FileSnapshot()

    def validate(self) -> None:
        """Raise RssrError if `path` cannot be written without losing or misreading other data."""
        _validate_name_length(self.path)
        if self.is_protected(self.path):
            raise RssrError(
                f"The output is an input, which is never overwritten: {self.path}. Choose another output."
            )
        if self.path.is_dir():
            raise RssrError(f"The output is a directory: {self.path}. Choose another name for the output.")
        if os.path.lexists(self.path) and not self.overwrite:
            raise RssrError(f"The output already exists: {self.path}. Pass --overwrite to replace it.")
        named = find_named_sidecars(self.path)
        self._reject_unowned(
            [path for path in named if not is_statistics_cache(path)], "metadata, mask or overviews"
        )
        self._reject_unowned(find_rpc_files(self.path), "georeference")

    def validate_staged(self, staged_path: Path) -> None:
        """Raise RssrError if the finished file at `staged_path` conflicts with a sidecar that must stay."""
        world_files = find_world_files(self.path)
        if world_files and not has_geotransform(staged_path):
            self._reject_unowned(world_files, "georeference")
        for suffix in _STAGED_SIDECAR_SUFFIXES:
            if Path(f"{staged_path}{suffix}").exists():
                _validate_name_length(Path(f"{self.path}{suffix}"))
        if Path(f"{staged_path}.aux.xml").exists():
            self._reject_unowned(find_named_sidecars(self.path), "metadata")

    def is_protected(self, path: Path) -> bool:
        """Return whether `path` is one of `protected_paths`, or exists inside a directory that is."""
        locations = (path, *path.resolve().parents) if path.exists() else ()
        protected_paths = list(filter(os.path.exists, self.protected_paths)) if locations else []
        return any(path.samefile(other) or other in locations for other in protected_paths)

    def list_stale_sidecars(self) -> list[Path]:
        """Return the sidecars that belong only to the existing output, and are removed with it."""
        return [path for path in find_owned_sidecars(self.path) if not self.is_protected(path)]

    def _reject_unowned(self, sidecar_paths: list[Path], overridden: str) -> None:
        if sidecar_paths and (unowned := sorted(set(sidecar_paths) - set(self.list_stale_sidecars()))):
            raise RssrError(
                f"A sidecar file would override the {overridden} of the output, and may belong to another "
                f"raster: {unowned[0]}. Choose another output name, or delete that file if it is obsolete."
            )


@contextmanager
def translate_write_errors(destination: Path) -> Iterator[None]:
    """Convert an OSError into an RssrError that names `destination` and a remedy."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, _DEFAULT_REMEDY)
        raise RssrError(
            f"The output cannot be written ({root_cause(error)}): {destination}. {remedy}."
        ) from error


def _validate_name_length(path: Path) -> None:
    with translate_write_errors(path):
        try:
            path.lstat()
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise


def _get_staging_label(name: str) -> str:
    encoded_name = os.fsencode(name)
    is_usable = len(encoded_name) <= _MAX_LABEL_BYTES and is_utf8(name)
    return name if is_usable else hashlib.sha256(encoded_name).hexdigest()[:16]


@contextmanager
def stage_output(destination: Path) -> Iterator[Path]:
    """Yield a temporary path for `destination`. It is deleted on exit unless it was committed."""
    label = _get_staging_label(destination.name)
    directory = destination.parent / f".{label}.{secrets.token_hex(4)}{_SUFFIX}"
    with translate_write_errors(destination), _directory_lock:
        destination.parent.mkdir(parents=True, exist_ok=True)
        for name in {label, destination.name}:
            remove_stale_temp_directories(destination.parent, name)
        directory.mkdir()  # On Windows, mkdtemp's private ACL would pass to the result.
        _open_directories.add(directory)
    try:
        with translate_write_errors(destination), hold_lock(directory / "lock"):
            yield Path(to_utf8_path(directory), "result.part")
    finally:
        with _directory_lock:
            shutil.rmtree(directory, ignore_errors=True)
            _open_directories.remove(directory)


def commit_outputs(*files: tuple[Path, OutputFile]) -> None:
    """Replace outputs and their sidecars with staged files and their .aux.xml and .ovr.

    Args:
        *files: Pairs of a path from `stage_output` and its destination.

    Raises:
        RssrError: The source changed, or a destination is protected or cannot be written. If only the
            rename fails, finished GeoTIFFs are kept under other names.
    """
    for file, output in files:
        output.source_snapshot.validate_unchanged()
        # A virus scanner may hold the file. If it keeps doing so, the rename reports it.
        with translate_write_errors(output.path), suppress(PermissionError), file.open("r+b") as handle:
            os.fsync(handle.fileno())
    with _directory_lock:
        for file, output in files:
            output.validate()
            output.validate_staged(file)
        for index, (file, output) in enumerate(files):
            with translate_write_errors(output.path):
                try:
                    _replace_output(file, output)
                except OSError as error:
                    if output.path.suffix.lower() not in (".tif", ".tiff"):
                        raise
                    paths = " and ".join(str(_recover_output(*pair)) for pair in files[index:])
                    raise RssrError(
                        f"The output cannot be replaced ({root_cause(error)}): {output.path}. The finished "
                        f"result is in {paths}. Close any program that has the output open, then rename it."
                    ) from error
                _move_sidecars(file, output.path)


def _replace_output(file: Path, output: OutputFile) -> None:
    moved: list[tuple[Path, Path]] = []
    try:
        for sidecar in output.list_stale_sidecars():
            with suppress(FileNotFoundError):  # On a case-insensitive file system, two names are one file.
                moved.append((_rename_with_retries(sidecar, file.with_name(f"old{len(moved)}")), sidecar))
        _rename_with_retries(file, output.path)
    except OSError:
        for backup, sidecar in moved:
            _move_file(backup, sidecar)
        raise


def _rename_with_retries(path: Path, target: Path) -> Path:
    """Retry while another program, such as a virus scanner on Windows, has either file open."""
    deadline = time.monotonic() + _RENAME_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return path.replace(target)
        time.sleep(_RENAME_INTERVAL_SECONDS)
    return path.replace(target)


def _move_file(path: Path, target: Path) -> None:
    """Rename `path` or, if another program has it open, copy it."""
    try:
        path.replace(target)
    except PermissionError:
        shutil.copyfile(path, target)


def _move_sidecars(file: Path, target: Path) -> None:
    for suffix in _STAGED_SIDECAR_SUFFIXES:
        if (sidecar := Path(f"{file}{suffix}")).exists():
            _move_file(sidecar, Path(f"{target}{suffix}"))


def _recover_output(file: Path, output: OutputFile) -> Path:
    """Move the staged `file` to a new name beside `output`, and return that path."""
    stem = output.path.stem[:_MAX_LABEL_BYTES]
    path = output.path.with_stem(f"{stem}.recovered-{secrets.token_hex(4)}")
    _move_file(file, path)
    _move_sidecars(file, path)
    return path


def remove_stale_temp_directories(parent: Path, name: str | None = None) -> None:
    """Remove the temporary directories of killed runs from `parent`: those for `name`, or all."""
    for directory in parent.glob(f".{glob.escape(name) if name else '*'}.*{_SUFFIX}"):
        with suppress(OSError):  # Includes LockHeldError, which means that the run is active.
            in_use = any(file.name != "lock" for file in directory.iterdir())
            if directory not in _open_directories and (
                in_use or time.time() - directory.stat().st_mtime > _LOCK_GRACE_SECONDS
            ):
                with hold_lock(directory / "lock") as is_stale:  # Without locks, any run may be active.
                    pass
                if is_stale:
                    shutil.rmtree(directory)


def abort_staged_outputs() -> None:
    """Delete this process's staged files and block further ones. Call it just before exiting."""
    _directory_lock.acquire()
    for directory in _open_directories:
        shutil.rmtree(directory, ignore_errors=True)
    if remaining := [directory.absolute() for directory in _open_directories if directory.exists()]:
        remove_after_exit(remaining)
