"""The patch cache (`--survey`), which saves repeated previews from sampling a raster again."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rssr.core.fusion import FusionAnalysis
from rssr.errors import RssrError
from rssr.io.atomic import OutputFile, commit_outputs, stage_output

_FORMAT = 1


class CacheEntry(NamedTuple):
    """What was sampled from a source. Either part may be absent."""

    patches: np.ndarray | None = None
    fusion: FusionAnalysis | None = None


@dataclass(frozen=True)
class PatchCache:
    """A cache file with one entry.

    Attributes:
        path: The file's absolute path.
        protected_paths: Files that must not be overwritten.
    """

    path: Path
    protected_paths: Collection[Path]

    def load(self, fingerprint: list[object]) -> CacheEntry:
        """Return the entry if it is for `fingerprint`, or an empty one. Raises RssrError for another file."""
        if not self.path.exists():
            return CacheEntry()
        try:
            with np.load(self.path, allow_pickle=False) as archive:
                if archive["rssr_survey"] != json.dumps([_FORMAT, fingerprint]):
                    return CacheEntry()
                fusion = json.loads(archive["fusion"].item()) if "fusion" in archive else None
                return CacheEntry(archive.get("patches"), fusion and FusionAnalysis.from_json(fusion))
        except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise RssrError(
                f"The file is not a patch cache: {self.path}. For --survey, name a file that does not exist "
                "yet."
            ) from error

    def save(self, fingerprint: list[object], entry: CacheEntry) -> None:
        """Replace the file's content with `entry`. Raises RssrError if it cannot be written."""
        arrays: dict[str, Any] = {"rssr_survey": json.dumps([_FORMAT, fingerprint])}
        if entry.patches is not None:
            arrays["patches"] = entry.patches
        if entry.fusion:
            arrays["fusion"] = json.dumps(entry.fusion.to_json())
        with stage_output(self.path) as temp_path:
            with temp_path.open("wb") as handle:
                np.savez(handle, **arrays)
            commit_outputs(
                (temp_path, OutputFile(self.path, overwrite=True, protected_paths=self.protected_paths))
            )
