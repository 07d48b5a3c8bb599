"""Advisory file locks, on file systems that support them."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock


class LockHeldError(OSError):
    """Another process or thread holds the lock."""


@contextmanager
def hold_lock(path: Path) -> Iterator[bool]:
    """Lock the file `path`, and yield whether that succeeded. Some network shares support no locks.

    Raises:
        LockHeldError: `path` is already locked.
    """
    with ExitStack() as stack:
        is_locked = _try_lock(path, stack)
        if not is_locked and _supports_locks(path.parent):
            raise LockHeldError(f"The file is locked by another run: {path}")
        yield is_locked


def _try_lock(path: Path, stack: ExitStack) -> bool:
    try:
        stack.enter_context(FileLock(path, timeout=0))
    except (OSError, NotImplementedError):
        return False
    return True


def _supports_locks(directory: Path) -> bool:
    """Lock a new file, because some filelock versions report an unsupported lock as a timeout."""
    probe_path = directory / f".{secrets.token_hex(4)}.lock"
    with ExitStack() as stack:
        is_supported = _try_lock(probe_path, stack)
    with suppress(OSError):
        probe_path.unlink()
    return is_supported
