"""A job on pixels in memory: analyzed once, and then run on any window, in any process."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rssr.core.fusion import FusionAnalysis
from rssr.core.grids import GridSource
from rssr.core.nodata import get_fill_value
from rssr.core.raster_info import BandSubsetSource, Source
from rssr.core.windows import PixelBounds
from rssr.inference.model import Model
from rssr.io.inputs import InputSpec
from rssr.io.multi_grid import MultiGridRaster
from rssr.io.replication import BandGroup, build_grids, group_replicated_bands
from rssr.io.writer import ArrayWriter
from rssr.options import Options
from rssr.pipeline.band_upsamplers import get_fusion_halo_px
from rssr.pipeline.device_choice import choose_job_device
from rssr.pipeline.executor import process_window
from rssr.pipeline.job import Job
from rssr.pipeline.job_source import JobSource
from rssr.pipeline.preparation import analyze_source
from rssr.pipeline.tiles import get_read_halo_px


@dataclass(frozen=True)
class ArrayJob:
    """A job, and the fusion that precedes it if the array has replicated bands.

    Attributes:
        job: The upscaling of the whole array.
        groups: The bands by grid, or None if all lie on one.
        fusion: The analysis of `groups`.
    """

    job: Job
    groups: Sequence[BandGroup] | None
    fusion: FusionAnalysis | None

    @property
    def halo_px(self) -> int:
        """An upper bound on how far `upscale_window` reads beyond its window."""
        restorer = self.job.restorer
        halo_px = get_read_halo_px(self.job.raster_info, restorer) + restorer.alignment_px if restorer else 0
        if not (self.groups and self.fusion):
            return halo_px
        ratio = max(group.replication.ratio for group in self.groups)
        shifts_px = [
            math.ceil(abs(shift)) for grid in self.fusion.grids if grid for shift in grid.guide_shift
        ]
        coarse_halo_px = get_fusion_halo_px(self.fusion) + 1
        return halo_px + coarse_halo_px * ratio + max(shifts_px, default=0)

    def upscale_window(
        self,
        source: Source,
        window: PixelBounds,
        deviation: np.ndarray | None = None,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> np.ndarray:
        """Return the upscaled `window` of `source`. `deviation` receives the samples' standard deviation."""
        job, size = self.job, window.scale(self.job.options.scale)
        job_source = _create_job_source(source, self.groups, job.options, job.device, self.fusion)
        shape = (len(job.raster_info.bands), size.height, size.width)
        values = np.full(shape, get_fill_value(job.raster_info))
        writer = ArrayWriter(window, job.options.scale, values, deviation)
        process_window(job, job_source, window, writer, on_progress)
        return values


def create_array_job(
    source: Source,
    model: Model,
    options: Options,
    on_message: Callable[[str], None],
    is_distributed: bool = False,
) -> ArrayJob:
    """Analyze a bounded sample of `source`. Raises RssrError if the device or the model cannot be used."""
    raster_info = source.raster_info
    device = choose_job_device(model.info, options, raster_info, raster_info.extent, is_distributed)
    groups = group_replicated_bands(
        raster_info, range(len(raster_info.bands)), partial(BandSubsetSource, source)
    )
    job_source = _create_job_source(source, groups, options, device, None)
    job_source, analysis = analyze_source(job_source, raster_info.extent, model, None)
    job = Job(raster_info, raster_info.extent, options, model, device, analysis)
    for warning in [*model.list_warnings(raster_info, options), *job.list_warnings()]:
        on_message(warning)
    if options.scale == 1 and not groups:
        on_message("The scale 1 changes nothing in a scene that has no replicated band to fuse.")
    return ArrayJob(job, groups, job_source.fusion)


def _create_job_source(
    source: Source,
    groups: Sequence[BandGroup] | None,
    options: Options,
    device: str,
    fusion: FusionAnalysis | None,
) -> JobSource:
    band_indexes = range(len(source.raster_info.bands))
    if groups:
        grids, band_sources = build_grids(groups, band_indexes, partial(BandSubsetSource, source))
    else:
        grids, band_sources = [GridSource(source)], [(0, index) for index in band_indexes]
    raster = MultiGridRaster(source.raster_info, None, [], grids, band_sources, source if groups else None)
    return JobSource(InputSpec(source.name), raster, options, device, fusion)
