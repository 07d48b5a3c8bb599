"""Scratch directories in QGIS's temporary directory."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from qgis.core import QgsProcessingUtils


class ScratchDirectory:
    """A temporary directory, and a context manager that yields its path.

    Removal never raises: Windows cannot delete an open file, and that error would hide the job's own.
    QGIS removes whatever remains when it closes.
    """

    def __init__(self, prefix: str = "rssr-") -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=QgsProcessingUtils.tempFolder()))

    def remove(self) -> None:
        """Delete the directory and its contents."""
        shutil.rmtree(self.path, ignore_errors=True)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()
