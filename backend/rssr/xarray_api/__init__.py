"""`rssr.upscale_xarray`. Calling it needs the "xarray" extra, and Dask only for Dask-backed input."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from rssr.errors import RssrError

if TYPE_CHECKING:
    import xarray as xr

_logger = logging.getLogger("rssr")
_Data = TypeVar("_Data", "xr.DataArray", "xr.Dataset")


def upscale_xarray(
    data: _Data,
    *,
    model: str | os.PathLike[str] | None = None,
    scale: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    input_range: Sequence[float] | None = None,
    data_range: Sequence[float] | None = None,
    sharpness: float = 0.0,
    steps: int | None = None,
    seed: int = 0,
    samples: int = 1,
    tile: int | None = None,
    threads: int | None = None,
    nodata: float | None = None,
    on_message: Callable[[str], None] = _logger.warning,
) -> _Data:
    """Upscale a DataArray or Dataset, as rioxarray, odc-stac and stackstac create them.

    Args:
        data: An object with y and x dimensions, in any order. A "band" dimension and the variables of a
            Dataset are bands. Each index of any other dimension, such as time, is a separate scene.
        model: The name of a bundled model, or the path of a bundle or .onnx file. Default: "fast".
        scale: 2, 3 or 4, or 1 to only fuse replicated bands. Default: the model's smallest.
        device: "auto", "cpu", "webgpu", "cuda" or another ONNX Runtime execution provider.
        precision: "auto" (by device and raster size), "float32", "float16" or "int8".
        input_range: The (minimum, maximum) that an .onnx model expects.
        data_range: The (minimum, maximum) of the source that is mapped to `input_range`.
        sharpness: A correction of the estimated blur, from -1 (softer) to 1 (sharper).
        steps: The sampling steps of a stochastic model. Default: the model's.
        seed: The random seed of a stochastic model.
        samples: The number of a stochastic model's samples to average.
        tile: The tile size in source pixels. It does not affect the output.
        threads: The number of tiles computed concurrently. Default: all cores, or 1 per Dask task.
        nodata: The value of invalid pixels in the image bands. Default: that in each variable's attributes.
        on_message: Receives each distinct warning. Default: the "rssr" logger.

    Returns:
        The same kind of object on the finer grid. Dask-backed variables stay lazy: only the chunks that
        hold the analysis sample are computed by this call.

    Raises:
        RssrError: `data` is not on a regular grid, an argument is invalid, or the model cannot be used.
    """
    settings = dict(locals())
    if not find_spec("xarray"):
        raise RssrError('rssr.upscale_xarray needs xarray. Install RSSR\'s "xarray" extra.')
    from rssr.xarray_api.upscale import upscale_data

    return upscale_data(data, settings, on_message)
