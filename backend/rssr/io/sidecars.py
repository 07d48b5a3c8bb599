"""Find the sidecar files that GDAL would attach to an output path, and decide which raster owns each."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path

import rasterio
from rasterio.errors import RasterioError

from rssr.io.text_encoding import to_utf8_path

_TIFF_SUFFIXES = (".tif", ".tiff")
_NAME_SUFFIXES = (".aux.xml", ".aux", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".msk.aux.xml", ".vat.dbf")
_RPC_SUFFIXES = (".rpb", "_rpc.txt")
# The elements of an .aux.xml in which a viewer has cached statistics and nothing else.
_STATISTICS_ELEMENT = re.compile(
    rb'<Histograms>.*?</Histograms>|<MDI key="STATISTICS_\w+">[^<]*</MDI>'
    rb"|</?(?:PAMDataset|PAMRasterBand|Metadata)\b[^>]*>",
    re.DOTALL,
)


def find_named_sidecars(raster_path: Path) -> list[Path]:
    """Return the sidecars that carry the full name of `raster_path`: PAM, overviews and masks."""
    return _find_with_suffixes(raster_path, raster_path.name, _NAME_SUFFIXES)


def find_rpc_files(raster_path: Path) -> list[Path]:
    """Return the RPC files with the stem of a TIFF. GDAL prefers them to the RPCs inside it."""
    is_tiff = raster_path.suffix.lower() in _TIFF_SUFFIXES
    return _find_with_suffixes(raster_path, raster_path.stem, _RPC_SUFFIXES) if is_tiff else []


def find_world_files(raster_path: Path) -> list[Path]:
    """Return the world files with the stem of a TIFF. GDAL uses them if it has no geotransform."""
    suffix = raster_path.suffix.lower()
    suffixes = (".tfw", f"{suffix}w", ".wld") if suffix in _TIFF_SUFFIXES else ()
    return _find_with_suffixes(raster_path, raster_path.stem, suffixes)


def find_owned_sidecars(raster_path: Path) -> list[Path]:
    """Return the sidecars of an existing `raster_path` that no other raster can read."""
    if not raster_path.exists():
        return []
    shared = find_world_files(raster_path) + find_rpc_files(raster_path)
    siblings = set(raster_path.parent.glob(f"{glob.escape(raster_path.stem)}.*")) if shared else set()
    named = find_named_sidecars(raster_path)
    is_shared = any(map(_is_raster, siblings - {raster_path, *named, *shared}))
    return named if is_shared else named + shared


def is_statistics_cache(sidecar_path: Path) -> bool:
    """Return whether `sidecar_path` is an .aux.xml with only statistics and histograms."""
    is_pam = sidecar_path.name.endswith(".aux.xml")
    return is_pam and not _STATISTICS_ELEMENT.sub(b"", sidecar_path.read_bytes()).strip()


def has_geotransform(raster_path: Path) -> bool:
    """Return whether the TIFF at `raster_path` holds a geotransform."""
    with rasterio.open(raster_path, georef_sources="INTERNAL") as dataset:
        return not dataset.transform.is_identity


def _is_raster(path: Path) -> bool:
    try:
        with rasterio.open(to_utf8_path(path)):
            return True
    except UnicodeDecodeError:  # The name of its CRS is not UTF-8.
        return True
    except RasterioError:
        return path.suffix.lower() in _TIFF_SUFFIXES  # Still being written, or damaged.


def _find_with_suffixes(raster_path: Path, prefix: str, suffixes: tuple[str, ...]) -> list[Path]:
    paths: list[Path] = []
    for suffix in suffixes:
        cases = (raster_path.with_name(prefix + case) for case in (suffix, suffix.upper()))
        existing = list(filter(os.path.isfile, cases))  # Path.is_file may raise for a name that is too long.
        # On a case-insensitive file system, both names are one file.
        paths += existing[:1] if len(existing) == 2 and existing[0].samefile(existing[1]) else existing
    return paths
