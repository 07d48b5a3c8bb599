"""Pixel sizes in map units, and the scale that `--resolution` stands for."""

from __future__ import annotations

import math

from rasterio.io import DatasetReader

from rssr.errors import RssrError
from rssr.io.georeference import has_transform
from rssr.io.inputs import InputSpec
from rssr.io.multi_grid import MultiGridRaster
from rssr.options import SCALES, Options

_RELATIVE_TOLERANCE = 0.015  # Accepts 3.3 for a third of 10.
_UNIT_SYMBOLS = {"metre": "m", "meter": "m", "degree": "degrees", "foot": "ft", "US survey foot": "ft"}


def get_pixel_size(dataset: DatasetReader) -> float | None:
    """Return the pixel width in CRS units, or None without a geotransform."""
    return dataset.res[0] if has_transform(dataset) else None


def get_map_unit(dataset: DatasetReader) -> str:
    """Return the unit of the CRS as text, such as "m"."""
    crs = dataset.crs
    name = "degree" if crs and crs.is_geographic else crs.linear_units if crs else ""
    return _UNIT_SYMBOLS.get(name, "map units")


def list_scales(spec: InputSpec, raster: MultiGridRaster) -> tuple[int, ...]:
    """Return the valid scales. 1 needs bands to stack or to fuse."""
    return (1, *SCALES) if spec.product or len(raster.grids) > 1 else SCALES


def choose_scale(spec: InputSpec, raster: MultiGridRaster, options: Options) -> int:
    """Return the scale that gives `options.resolution`, or else `options.scale`. Raises RssrError."""
    scales, pixel_size = list_scales(spec, raster), get_pixel_size(raster.dataset)
    if options.resolution is None:
        if options.scale not in scales:
            raise RssrError(f"The scale 1 only fuses coarse bands, and {spec.name} has none. Use 2, 3 or 4.")
        return options.scale
    if pixel_size is None:
        raise RssrError(
            f"The input has no geotransform, so it has no resolution: {spec.name}. Use --scale instead."
        )
    for scale in scales:
        if math.isclose(pixel_size / scale, options.resolution, rel_tol=_RELATIVE_TOLERANCE):
            return scale
    sizes = [f"{pixel_size / scale:.4g}" for scale in scales]
    raise RssrError(
        f"The resolution {options.resolution:g} cannot be reached from the {pixel_size:.6g} "
        f"{get_map_unit(raster.dataset)} pixels of {spec.name}. Use {', '.join(sizes[:-1])} or {sizes[-1]}."
    )
