"""The exception type for errors that a user can correct."""

from __future__ import annotations

import re


class RssrError(Exception):
    """An error whose one-line message names the cause, the input and the remedy."""


def root_cause(error: BaseException) -> str:
    """Return the innermost message of an exception chain, on one line. rasterio puts GDAL's there."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()).rstrip(".") or type(error).__name__


def get_cause_without_path(error: BaseException, path: str) -> str:
    """Return `root_cause(error)` without `path`, which GDAL puts before the cause."""
    return re.sub(rf"^['`]?(?:\S*[/\\])?{re.escape(path)}'?[:,]? ", "", root_cause(error))
