"""Upscale a DataArray or Dataset, scene by scene."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from rssr.core.raster_info import MaskedPixels, RasterInfo
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr.inference.model import Model
from rssr.io.limits import validate_raster_size
from rssr.io.reader import ArraySource
from rssr.options import Options
from rssr.pipeline.array_job import create_array_job
from rssr.pipeline.job import build_model_tags
from rssr.pipeline.preparation import resolve_job_model
from rssr.xarray_api.bands import BandStack, detect_class_bands, stack_bands
from rssr.xarray_api.georeference import (
    find_spatial_dimensions,
    narrow_cell_bounds,
    scale_attributes,
    scale_auxiliary_variable,
    scale_coordinates,
    scale_metadata,
)

_Data = TypeVar("_Data", xr.DataArray, xr.Dataset)


def upscale_data(data: _Data, settings: Mapping[str, Any], on_message: Callable[[str], None]) -> _Data:
    """Implement `rssr.upscale_xarray`, whose keywords are `settings`."""
    if not isinstance(data, (xr.DataArray, xr.Dataset)):
        raise RssrError(
            f"data has the type {type(data).__name__}. Pass an xarray DataArray or Dataset, "
            "or use rssr.upscale_array or rssr.upscale."
        )
    loaded_model, options = resolve_job_model(settings, False)
    spatial_dimensions = find_spatial_dimensions(data)
    coordinates = scale_coordinates(data, spatial_dimensions, options.scale)
    arrays = {data.name: data} if isinstance(data, xr.DataArray) else dict(data.data_vars)
    stacks = {
        name: stack_bands(array, spatial_dimensions, options.nodata)
        for name, array in arrays.items()
        if set(spatial_dimensions) <= set(array.dims)
    }
    messages: list[str] = []
    results = _upscale_stacks(stacks, loaded_model, options, messages.append)
    for message in dict.fromkeys(messages):
        on_message(message)

    variables = {}
    for name, array in arrays.items():
        variable = array.variable
        if name in stacks:
            dimensions = stacks[name].dimensions
            values = results[name] if results[name].ndim == len(dimensions) else results[name][..., 0, :, :]
            variable = xr.Variable(dimensions, values, array.attrs, array.encoding).transpose(*array.dims)
            if options.nodata is not None and stacks[name].has_image_band:
                keys = {"nodata", "_FillValue"} & set(array.attrs) or {"nodata"}
                variable.attrs = {**array.attrs, **dict.fromkeys(keys, stacks[name].bands[0].nodata)}
        else:
            variable = scale_auxiliary_variable(variable, spatial_dimensions, options.scale)
        variables[name] = scale_metadata(variable, options.scale)
    if isinstance(data, xr.DataArray):
        result = xr.DataArray(variables[data.name], coordinates, name=data.name)
        result.encoding = variables[data.name].encoding
    else:
        result = xr.Dataset(variables, coordinates, scale_attributes(data.attrs, options.scale))
        narrow_cell_bounds(result, spatial_dimensions, options.scale)
    result.attrs.update(build_model_tags(loaded_model, options))
    return result


def _upscale_stacks(
    stacks: dict[Hashable, BandStack], model: Model, options: Options, on_message: Callable[[str], None]
) -> dict[Hashable, Any]:
    """Upscale the variables that share dimensions, data type and nodata as the bands of one raster."""
    results: dict[Hashable, Any] = {}
    groups: dict[Hashable, dict[Hashable, BandStack]] = {}
    for name, stack in stacks.items():
        if stack.has_image_band:
            key = (stack.scene_dimensions, stack.values.dtype, repr(stack.bands[0].nodata), stack.is_lazy)
            groups.setdefault(key, {})[name] = stack
        else:
            results[name] = stack.values.repeat(options.scale, axis=-2).repeat(options.scale, axis=-1)
    for group in groups.values():
        arrays = [stack.values for stack in group.values()]
        values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-3)
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        bands = [band for stack in group.values() for band in stack.bands]
        raster_info = RasterInfo(
            PixelBounds(0, 0, *values.shape[-2:]),
            values.dtype,
            tuple(replace(band, bidx=bidx) for bidx, band in enumerate(bands, start=1)),
            bands[0].nodata,
        )
        validate_raster_size(ArraySource.name, values.shape[-2], values.shape[-1], len(bands))
        upscaled = _upscale_scenes(values, raster_info, model, options, on_message)
        start = 0
        for name, stack in group.items():
            results[name] = upscaled[..., start : start + len(stack.bands), :, :]
            start += len(stack.bands)
    return results


def _upscale_scenes(
    values: Any, raster_info: RasterInfo, model: Model, options: Options, on_message: Callable[[str], None]
) -> Any:
    """Upscale a NumPy or Dask array of shape (scenes..., bands, rows, columns)."""
    if values.ndim > 3:
        scenes = (values[index] for index in range(len(values)))
        return np.stack([_upscale_scenes(scene, raster_info, model, options, on_message) for scene in scenes])
    if isinstance(values, np.ndarray):
        source = ArraySource(raster_info, MaskedPixels(values))
        source = replace(source, raster_info=detect_class_bands(source))
        return create_array_job(source, model, options, on_message).upscale_window(source, raster_info.extent)
    from rssr.xarray_api.lazy import DaskSource, upscale_lazily

    lazy_source = DaskSource(raster_info, values)
    lazy_source.raster_info = detect_class_bands(lazy_source)
    array_job = create_array_job(lazy_source, model, options, on_message, is_distributed=True)
    return upscale_lazily(array_job, values)
