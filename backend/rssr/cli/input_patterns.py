"""Expand wildcards in input names, which Windows shells pass on unchanged."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence


def expand_patterns(names: Sequence[str]) -> list[str]:
    """Replace each of `names` that is no file, and whose * and ? match files, with the sorted matches."""
    expanded = []
    for name in names:
        matches = [] if os.path.lexists(name) else glob.glob(name.replace("[", "[[]"))  # noqa: PTH207
        expanded += sorted(matches) or [name]
    return expanded
