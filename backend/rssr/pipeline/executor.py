"""Stream a window through the model. The calling thread reads and writes; a thread pool computes."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from rssr.core.nodata import avoid_nodata, compute_valid_mask, get_fill_value
from rssr.core.raster_info import BandRole, MaskedPixels, Source
from rssr.core.statistics import BandAccumulator
from rssr.core.tile_result import TileResult, Writer
from rssr.core.windows import PixelBounds
from rssr.inference.restorer import Restorer
from rssr.io.reader import DatasetSource
from rssr.io.tile_reader import read_tiles
from rssr.io.writer import GeoTiffWriter, OutputSpec
from rssr.pipeline.cutline_writer import CutlineWriter
from rssr.pipeline.job import Job
from rssr.pipeline.partitions import Partition
from rssr.pipeline.progress import TileProgress
from rssr.pipeline.tiles import copy_band, copy_mask, get_read_halo_px, upscale_tile

_COPY_TILE_PX = 256
_LARGE_TILES_PX = (384, 512)
_MAX_CONCURRENT_PX = 2**20  # For large tiles, the sum over all threads.
_MAX_TILE_BYTES = 32 * 2**20
_PROGRESS_BEFORE_OVERVIEWS = 0.6
_PROGRESS_INTERVAL_SECONDS = 0.5


def choose_tile_px(job: Job) -> int:
    """Return the requested or fastest tile size, rounded down so that tiles fill whole output blocks."""
    tile_px = job.options.tile or (
        _choose_fastest_tile_px(job, job.restorer) if job.restorer else _COPY_TILE_PX
    )
    tile_px = min(tile_px, math.isqrt(_MAX_TILE_BYTES // job.raster_info.bytes_per_pixel))
    step_px = 128 // math.gcd(128, job.options.scale) if tile_px >= 128 else 16
    return max(tile_px // step_px, 1) * step_px


def _choose_fastest_tile_px(job: Job, restorer: Restorer) -> int:
    """Weigh the halo of small tiles against the idle threads and the memory of large ones."""

    def estimate_cost(tile_px: int) -> float:
        sides_px, padding_px = (job.area.height, job.area.width), 2 * restorer.halo_px
        counts = [math.ceil(side / tile_px) for side in sides_px]
        mean_cost = math.prod(side / count + padding_px for side, count in zip(sides_px, counts))
        largest_cost = math.prod(min(side, tile_px) + padding_px for side in sides_px)
        tiles_per_thread = math.ceil(len(restorer.groups) * math.prod(counts) / job.thread_count)
        return (tiles_per_thread - 1) * mean_cost + largest_cost

    sizes_px = [restorer.tile_px]
    if restorer.device == "cpu":
        sizes_px.append(restorer.tile_px // 2)
    # Other precisions and diffusion need several times the memory, and a cutline skips only whole tiles.
    if restorer.precision == "int8" and not (job.model.info.is_stochastic or job.cutline):
        sizes_px += [size for size in _LARGE_TILES_PX if job.thread_count * size**2 <= _MAX_CONCURRENT_PX]
    return min(sizes_px, key=estimate_cost)


def process_window(
    job: Job, source: Source, window: PixelBounds, writer: Writer, on_progress: Callable[[float], None]
) -> list[BandAccumulator]:
    """Upscale `window` tile by tile.

    Args:
        job: The job.
        source: Its raster.
        window: All or part of `job.area`.
        writer: Receives each result, on the calling thread.
        on_progress: Receives the completed fraction of `window`.

    Returns:
        The statistics of each band.
    """
    raster_info, restorer, thread_count = job.raster_info, job.restorer, job.thread_count
    tasks: list[Callable[..., TileResult]] = []
    halo_px, alignment_px = 0, 1
    if restorer:
        tasks += [partial(upscale_tile, job, group) for group in range(len(restorer.groups))]
        halo_px, alignment_px = get_read_halo_px(raster_info, restorer), restorer.alignment_px
    elif job.options.scale == 1:
        tasks += [
            partial(_copy_image_band, job, index) for index in raster_info.get_band_indexes(BandRole.IMAGE)
        ]
    else:
        tasks.append(lambda tile, *_: TileResult(tile, raster_info.get_band_indexes(BandRole.IMAGE), None))
    timed_count = len(tasks) or None  # Copying classes and masks takes no time, unless there is nothing else.
    tasks += [
        partial(copy_band, job, index)
        for index in raster_info.get_band_indexes(BandRole.CLASS, BandRole.ALPHA)
    ]
    if raster_info.shared_mask:
        tasks.append(partial(copy_mask, job))

    totals = [BandAccumulator()] * len(raster_info.bands)
    tile_px = choose_tile_px(job)
    needed_tiles = {
        tile for tile in window.split(tile_px, tile_px) if not job.cutline or job.cutline.intersects(tile)
    }
    progress = TileProgress(len(tasks[:timed_count]) * sum(tile.pixel_count for tile in needed_tiles))
    tasks[:timed_count] = [partial(progress.run_task, task) for task in tasks[:timed_count]]

    def report_progress() -> None:
        on_progress(progress.compute_fraction())

    if job.cutline:
        writer = CutlineWriter(writer, job.cutline, raster_info, job.options.scale)
        if not needed_tiles:
            writer.write_empty_window(window)
    tiles = read_tiles(source, window, tile_px, halo_px, alignment_px, needed_tiles.__contains__)
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix="rssr")
    try:
        report_progress()
        futures = (pool.submit(task, *tile) for tile in tiles for task in tasks)
        for result in _iterate_results(futures, 2 * thread_count + 1, report_progress):
            writer.write(result)
            for index, sums in zip(result.band_indexes, result.statistics):
                totals[index] = totals[index].merge(sums)
            report_progress()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return totals


def write_geotiff(
    job: Job,
    source: DatasetSource,
    window: PixelBounds,
    output: OutputSpec,
    on_progress: Callable[[float], None],
) -> list[BandAccumulator]:
    """Run `process_window` with a writer for `output`, and commit the files. Returns the statistics."""
    weight = _PROGRESS_BEFORE_OVERVIEWS if output.cog else 1
    options, tags = job.options, job.build_provenance_tags() | source.build_provenance_tags()
    writer = GeoTiffWriter(
        source,
        window,
        options.scale,
        output,
        choose_tile_px(job),
        options.thread_count,
        tags,
        bool(job.cutline),
    )
    with writer.open():
        totals = process_window(job, source, window, writer, lambda fraction: on_progress(fraction * weight))
        writer.write_statistics(totals)
    return totals


def write_partitions(
    job: Job, source: DatasetSource, partitions: Sequence[Partition], on_pixels_done: Callable[[float], None]
) -> None:
    """Write `partitions` in this process. `on_pixels_done` receives the completed source pixel count."""
    done_px = 0

    def report_progress(fraction: float) -> None:
        on_pixels_done(done_px + fraction * partition.window.pixel_count)

    for partition in partitions:
        write_geotiff(job, source, partition.window, partition.output, report_progress)
        done_px += partition.window.pixel_count


def _copy_image_band(
    job: Job, band_index: int, tile: PixelBounds, read_window: PixelBounds, pixels: MaskedPixels
) -> TileResult:
    """Copy a band at scale 1. A valid pixel that equals the output's nodata value moves one step off it."""
    pixels = pixels.crop(tile.relative_to(read_window))
    values, valid = pixels.values[[band_index]], compute_valid_mask(pixels, job.raster_info, [band_index])
    avoid_nodata(values, values, job.raster_info)
    if valid is not None:
        values[~valid] = get_fill_value(job.raster_info)
    return TileResult(tile, [band_index], values)


def _iterate_results(
    futures: Iterator[Future[TileResult]], buffer_size: int, on_wait: Callable[[], None]
) -> Iterator[TileResult]:
    """Yield results in order, with at most `buffer_size` futures pending so that memory is bounded."""
    pending: deque[Future[TileResult]] = deque()

    def wait_for_oldest() -> TileResult:
        while wait([pending[0]], _PROGRESS_INTERVAL_SECONDS).not_done:
            on_wait()
        return pending.popleft().result()

    for future in futures:
        pending.append(future)
        if len(pending) > buffer_size:
            yield wait_for_oldest()
    while pending:
        yield wait_for_oldest()
