"""Estimates of output size and run time, calibrated by a timed tile and then by earlier runs."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from ..common import settings
from ..common.formatting import format_duration, format_file_size, format_length, tr
from ..common.options import Options
from ..layers import extents, provider_export
from ..runtime.results import Model
from .upscale import Job

STARTUP_SECONDS = 0.6
ANALYSIS_CORE_SECONDS = 0.4
ANALYSIS_CORE_SECONDS_PER_FUSED_BAND = 0.2
TYPICAL_HALO_PX = 16
MIN_TILE_PX = 128
MAX_STOCHASTIC_THREADS = 4
WRITE_CORE_SECONDS_PER_MEGABYTE = 0.025
FUSION_CORE_SECONDS_PER_MILLION_VALUES = 0.3
OVERVIEW_SIZE_FACTOR = 13 / 12
MIN_CALIBRATION_SECONDS = 3.0
CONFIRMATION_SECONDS = 600.0
CONFIRMATION_BYTES = 10e9


@dataclass(frozen=True)
class Estimate:
    """The estimated run time and uncompressed output size of one or more jobs."""

    seconds: float
    size_bytes: float

    @property
    def needs_confirmation(self) -> bool:
        """Whether the user must confirm the jobs before they start."""
        return self.seconds > CONFIRMATION_SECONDS or self.size_bytes > CONFIRMATION_BYTES

    def __str__(self) -> str:
        return tr("up to {}, about {}").format(
            format_file_size(self.size_bytes), format_duration(self.seconds)
        )


def estimate_jobs(jobs: Sequence[Job], model: Model) -> Estimate:
    """Estimate the total run time and output size of `jobs` with `model`.

    Raises:
        PluginError: A web layer's area exceeds the export limit.
    """
    seconds = size_bytes = 0.0
    for job in jobs:
        _, columns, rows = extents.snap_to_pixels(job.source, job.bounds)
        provider_export.validate_size(job.source, columns, rows)
        value_count = columns * rows * job.options.scale**2 * _get_band_count(job)
        size_bytes += (
            value_count * (job.source.sample_bytes + (4 if job.uncertainty else 0)) * OVERVIEW_SIZE_FACTOR
        )
        seconds += STARTUP_SECONDS + _estimate_core_seconds(job, model) * _get_speed_factor(job, model)
    return Estimate(seconds, size_bytes)


def describe_jobs(jobs: Sequence[Job], model: Model) -> str:
    """Return the dock's summary of `jobs`: pixel size, output dimensions, file size and run time."""
    job, cost = jobs[0], estimate_jobs(jobs, model)
    source, scale = job.source, job.options.scale
    _, columns, rows = extents.snap_to_pixels(source, job.bounds)
    pixel_size = extents.get_pixel_size(source)[0]
    if source.layout:
        change = source.layout.summary
    else:
        change = tr("Pixels of {} become {}").format(
            format_length(pixel_size, source.crs), format_length(pixel_size / scale, source.crs)
        )
        if job.options.bands:
            change += tr(", bands {}").format(", ".join(map(str, job.options.bands)))
    if len(jobs) == 1:
        return f"{change}\n{columns * scale} \N{MULTIPLICATION SIGN} {rows * scale} px, {cost}"
    return tr("{} in {}\n{} layers, {}").format(change, source.name, len(jobs), cost)


def update_speed_factor(job: Job, model: Model, seconds: float) -> None:
    """Store the speed of a finished `job`, if it ran for more than `MIN_CALIBRATION_SECONDS`."""
    if seconds > MIN_CALIBRATION_SECONDS:
        speed_factor = (seconds - STARTUP_SECONDS) / _estimate_core_seconds(job, model)
        settings.write_setting(_get_speed_factor_key(job.options), speed_factor)


def get_core_seconds_per_pixel(job: Job, model: Model) -> float:
    """Return the nominal cost of fusing, upscaling and writing one source pixel of `job`."""
    options, band_count = job.options, _get_band_count(job)
    pass_count: float = math.ceil(band_count / model.bands_per_pass) * options.samples
    pass_count *= (options.steps or model.default_steps) / model.default_steps
    cost = model.core_seconds_per_megapixel * pass_count if options.scale > 1 else 0.0
    cost += WRITE_CORE_SECONDS_PER_MEGABYTE * job.source.sample_bytes * band_count * options.scale**2
    if job.source.layout:
        cost += FUSION_CORE_SECONDS_PER_MILLION_VALUES * job.source.layout.fused_band_count
    return cost / 1e6


def _get_band_count(job: Job) -> int:
    return len(job.band_numbers) or (4 if job.source.expands_to_rgb else job.source.band_count)


def _estimate_core_seconds(job: Job, model: Model) -> float:
    _, columns, rows = extents.snap_to_pixels(job.source, job.bounds)
    fused_band_count = job.source.layout.fused_band_count if job.source.layout else 0
    analysis_seconds = ANALYSIS_CORE_SECONDS + ANALYSIS_CORE_SECONDS_PER_FUSED_BAND * fused_band_count
    pixel_count = (columns + 2 * TYPICAL_HALO_PX) * (rows + 2 * TYPICAL_HALO_PX)
    return analysis_seconds + pixel_count * get_core_seconds_per_pixel(job, model)


def _get_speed_factor(job: Job, model: Model) -> float:
    """Return the wall-clock seconds per core-second of the model's nominal cost."""
    default_factor = model.cost_factor / _count_effective_cores(job, model)
    return settings.read_setting(_get_speed_factor_key(job.options), default_factor)


def _count_effective_cores(job: Job, model: Model) -> float:
    """Return the expected speedup over one core. Hyper-threads and efficiency cores add less than one."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    _, columns, rows = extents.snap_to_pixels(job.source, job.bounds)
    tile_count = math.ceil(columns / MIN_TILE_PX) * math.ceil(rows / MIN_TILE_PX)
    task_count = max(tile_count, 1) * math.ceil(_get_band_count(job) / model.bands_per_pass)
    return min(core_count, task_count, MAX_STOCHASTIC_THREADS if model.is_stochastic else core_count) ** 0.75


def _get_speed_factor_key(options: Options) -> str:
    return f"pace/{options.model.encode().hex()}-{options.device}-{options.scale}"
