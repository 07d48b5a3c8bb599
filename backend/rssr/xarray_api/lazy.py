"""Upscale a Dask array: read the analysis sample now, and compute each output chunk on demand."""

from __future__ import annotations

import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import product

import dask
import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap_internal

from rssr.core.raster_info import MaskedPixels, RasterInfo
from rssr.core.windows import PixelBounds
from rssr.pipeline.array_job import ArrayJob
from rssr.pipeline.cluster_worker import get_portable_name, load_same_model
from rssr.pipeline.job import Job

_MAX_CACHE_BYTES = 256 * 2**20
_load_lock = threading.Lock()


class DaskSource:
    """The `Source` for a (bands, rows, columns) Dask array. It caches the chunks that it computed last."""

    name = "the array"
    block_shape = (1, 1024)

    def __init__(self, raster_info: RasterInfo, values: da.Array) -> None:
        self.raster_info, self._values = raster_info, values
        self._edges = [np.cumsum((0, *sizes)) for sizes in values.chunks[1:]]
        self._cache: OrderedDict[tuple[int, ...], np.ndarray] = OrderedDict()

    def read(self, window: PixelBounds) -> MaskedPixels:
        """Return `window`, computing only the chunks that it touches."""
        rows, columns = (
            range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
            for edges, (start, stop) in zip(self._edges, window.ranges)
        )
        indexes = list(product(rows, columns))
        missing = [index for index in indexes if index not in self._cache]
        chunks = dask.compute(*(self._values.blocks[:, row, column] for row, column in missing))
        self._cache.update(zip(missing, chunks))
        values = np.empty((len(self._values), window.height, window.width), self.raster_info.dtype)
        for index in indexes:
            self._cache.move_to_end(index)
            bounds = _get_chunk_bounds(self._edges, index)
            overlap = bounds.intersection(window)
            values[overlap.relative_to(window).slices] = self._cache[index][
                overlap.relative_to(bounds).slices
            ]
        while len(self._cache) > len(indexes) and self._count_cached_bytes() > _MAX_CACHE_BYTES:
            self._cache.popitem(last=False)
        return MaskedPixels(values)

    def _count_cached_bytes(self) -> int:
        return sum(chunk.nbytes for chunk in self._cache.values())


@dataclass(frozen=True)
class _ChunkSource:
    """The part `window` of a source, which is all that one output chunk depends on."""

    raster_info: RasterInfo
    values: np.ndarray
    window: PixelBounds
    name: str = DaskSource.name
    block_shape: tuple[int, int] = DaskSource.block_shape

    def read(self, window: PixelBounds) -> MaskedPixels:
        assert window.intersection(self.window) == window, f"{window} exceeds the halo of {self.window}"
        return MaskedPixels(self.values).crop(window.relative_to(self.window))


@dataclass(frozen=True)
class _ChunkTask:
    """Upscales the chunks of one scene. `token` identifies it, so each worker prepares the model once."""

    token: str
    model_name: str
    model_digest: str
    create_job: Callable[..., Job] = field(compare=False)  # Takes the keyword `model`.
    create_array_job: Callable[[Job], ArrayJob] = field(compare=False)
    edges: list[np.ndarray] = field(compare=False)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, values: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
        with _load_lock:
            array_job = _load_job(self)
            halo_px = array_job.halo_px  # This prepares the model, which concurrent tasks then share.
        raster_info, bounds = array_job.job.raster_info, _get_chunk_bounds(self.edges, block_id[1:])
        window = bounds.buffer(halo_px).intersection(raster_info.extent)
        return array_job.upscale_window(_ChunkSource(raster_info, values, window), bounds)


def upscale_lazily(array_job: ArrayJob, values: da.Array) -> da.Array:
    """Return the Dask array that `array_job` computes from the (bands, rows, columns) array `values`."""
    job, halo_px, info = array_job.job, array_job.halo_px, array_job.job.model.info
    spatial_chunks = [
        ensure_minimum_chunksize(min(halo_px, size), sizes)
        for size, sizes in zip(values.shape[1:], values.chunks[1:])
    ]
    values = values.rechunk((-1, *spatial_chunks))
    depths = {axis: halo_px if len(sizes) > 1 else 0 for axis, sizes in enumerate(values.chunks)}
    options = replace(job.options, threads=job.options.threads or 1)
    task = _ChunkTask(
        token=uuid.uuid4().hex,
        model_name=get_portable_name(info),
        model_digest=info.digest,
        create_job=partial(Job, job.raster_info, job.area, options, device=job.device, analysis=job.analysis),
        create_array_job=partial(ArrayJob, groups=array_job.groups, fusion=array_job.fusion),
        edges=[np.cumsum((0, *sizes)) for sizes in spatial_chunks],
    )
    output_chunks = [tuple(size * options.scale for size in sizes) for sizes in spatial_chunks]
    return da.map_blocks(
        task,
        overlap_internal(values, depths),
        chunks=(values.chunks[0], *output_chunks),
        meta=np.empty((0, 0, 0), values.dtype),
        name=f"rssr-upscale-{task.token}",
    )


@lru_cache(maxsize=8)
def _load_job(task: _ChunkTask) -> ArrayJob:
    return task.create_array_job(task.create_job(model=load_same_model(task.model_name, task.model_digest)))


def _get_chunk_bounds(edges: list[np.ndarray], index: tuple[int, ...]) -> PixelBounds:
    (top, bottom), (left, right) = (axis[start : start + 2].tolist() for axis, start in zip(edges, index))
    return PixelBounds(top, left, bottom, right)
