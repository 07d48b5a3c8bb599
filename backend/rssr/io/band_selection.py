"""Resolve `--bands`, whose items are band numbers or names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rssr.errors import RssrError

_MAX_LISTED_NAMES = 24


def normalize_band_name(name: str) -> str:
    """Return the form for comparisons: "b4" for B04, SR_B4 and "B4, central wavelength 665 nm"."""
    return re.sub(r"^(?:s[rt]_)?b0*(?=\d)", "b", name.partition(",")[0].strip().casefold())


def find_band_indexes(
    selection: Sequence[int | str], names: Sequence[Sequence[str]], source_name: str
) -> list[int]:
    """Return the index, from 0, of each band in `selection`.

    Args:
        selection: Band numbers from 1, or names.
        names: For each band, its name and then any aliases.
        source_name: The raster's name in messages.

    Raises:
        RssrError: An item matches no band, or several.
    """
    keys = [[normalize_band_name(name) for name in band_names] for band_names in names]
    indexes = []
    for item in selection:
        if isinstance(item, int):
            if not 1 <= item <= len(names):
                raise RssrError(
                    f"The input has no band {item}: {source_name}. Choose bands from 1 to {len(names)}."
                )
            indexes.append(item - 1)
            continue
        key = normalize_band_name(item)
        matches = [index for index, band_keys in enumerate(keys) if band_keys[0] == key]
        matches = matches or [index for index, band_keys in enumerate(keys) if key in band_keys]
        if len(matches) > 1:
            numbers = " or ".join(str(index + 1) for index in matches)
            raise RssrError(
                f"The input has several bands named {item}: {source_name}. Use the band number {numbers}."
            )
        if not matches:
            listed = [name.partition(",")[0] for name, *_ in names if name][:_MAX_LISTED_NAMES]
            choices = f"from {', '.join(listed)}" if listed else f"by number, from 1 to {len(names)}"
            raise RssrError(f"The input has no band {item}: {source_name}. Choose bands {choices}.")
        indexes += matches
    return indexes
