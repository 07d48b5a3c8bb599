"""The description of an input whose bands lie in several files. All values are picklable."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rssr.core.raster_info import BandRole


@dataclass(frozen=True)
class ProductBand:
    """One band, and the facts about it that replace those of its file.

    Attributes:
        name: The band's name in the output and in `--bands`.
        path: The GDAL name of its file.
        index: Its index among the bands of that file, from 0.
        role: How it is upscaled.
        nodata: The value of invalid pixels.
        scale: The factor from stored to physical values.
        offset: What is added after `scale`.
        unit: The physical unit.
        color: "red", "green" or "blue" for a true-color band, and otherwise "undefined".
        aliases: Further names for `--bands`.
        is_default: Whether it is written if no bands are selected.
        is_guide: Whether it guides fusion, provided that no other guide or selected band is finer.
        is_missing: Whether its file is absent, which is an error only if the band is needed.
        georeference: The CRS and the GDAL geotransform, for a file that has none.
    """

    name: str
    path: str = ""
    index: int = 0
    role: BandRole = BandRole.IMAGE
    nodata: float | None = 0
    scale: float = 1
    offset: float = 0
    unit: str = ""
    color: str = "undefined"
    aliases: tuple[str, ...] = ()
    is_default: bool = True
    is_guide: bool = False
    is_missing: bool = False
    georeference: tuple[str, tuple[float, ...]] | None = None


@dataclass(frozen=True)
class Product:
    """A product, a STAC item or a stack.

    Attributes:
        kind: The type of input, such as "Sentinel-2 L2A".
        bands: All bands, in the default order.
        files: The local files that belong to it, besides those that its bands' paths name.
        tags: Dataset tags for the output.
        is_known_sensor: Whether each band has its own file, and the number 4 means B4, not the fourth band.
    """

    kind: str
    bands: tuple[ProductBand, ...]
    files: tuple[Path, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    is_known_sensor: bool = False
