"""Information about the GDAL installation, for `rssr doctor`."""

from __future__ import annotations

import rasterio


def get_library_versions() -> dict[str, str]:
    """Return the versions of rasterio and GDAL."""
    return {"rasterio": rasterio.__version__, "gdal": rasterio.__gdal_version__}


def list_drivers() -> list[str]:
    """Return the short names of the available GDAL drivers, sorted."""
    with rasterio.Env() as environment:
        return sorted(environment.drivers())
