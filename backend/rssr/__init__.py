"""Blind super-resolution for remote-sensing rasters. Arrays are (bands, rows, columns)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rssr.errors import RssrError
from rssr.version import __version__ as __version__

if TYPE_CHECKING:
    from rssr.api import Report, Result, check, upscale, upscale_array
    from rssr.xarray_api import upscale_xarray

__all__ = ["Report", "Result", "RssrError", "check", "upscale", "upscale_array", "upscale_xarray"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the command line can configure NumPy and GDAL first."""
    if name == "upscale_xarray":
        from rssr.xarray_api import upscale_xarray

        return upscale_xarray
    if name not in __all__:
        raise AttributeError(f"module 'rssr' has no attribute {name!r}")
    from rssr import api

    return getattr(api, name)


def __dir__() -> list[str]:
    """List the API, which is not yet imported."""
    return [*__all__, "__version__"]
