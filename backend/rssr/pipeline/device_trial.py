"""The subprocess of a device trial: it runs a job's model on one synthetic tile, on a GPU and on the CPU."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np

from rssr.core.resampling import Image
from rssr.core.windows import round_up
from rssr.errors import RssrError
from rssr.inference.devices import initialize_device
from rssr.inference.loader import resolve_model
from rssr.inference.precision import choose_model_precision
from rssr.inference.probe import describe_mismatch, find_float32_failure
from rssr.io.reader import wrap_array
from rssr.options import SamplingOptions
from rssr.pipeline.array_job import create_array_job
from rssr.pipeline.device_choice import TrialRequest, TrialResult

_SCENE_PX = 128
_MIN_CORE_PX, _MAX_CORE_PX = 16, 256
_TILE_CORE_SECONDS = 0.2  # The nominal cost of the tile's core, which determines its size.
_MIN_TIMING_SECONDS = 0.1
_SAMPLING = SamplingOptions(steps=1)  # One step runs every graph, with the smallest halo.
_MAX_CONCURRENT_TILES = 8  # This bounds the memory. The CPU is assumed to scale linearly beyond it.


def main(request_json: str) -> None:
    """Print the `TrialResult` for a `TrialRequest`, both as JSON."""
    print(json.dumps(asdict(measure_device(TrialRequest(**json.loads(request_json))))))


def measure_device(request: TrialRequest) -> TrialResult:
    """Compare the device of `request` with the CPU, in this process."""
    try:
        return _compare_with_cpu(request)
    except RssrError as error:
        return TrialResult(str(error))


def _compare_with_cpu(request: TrialRequest) -> TrialResult:
    start_time = time.perf_counter()
    initialize_device(request.device)
    initialization_seconds = time.perf_counter() - start_time
    model, options = resolve_model({**asdict(request), "device": "cpu"}, False)
    info, generator = model.info, np.random.default_rng(0)
    pixels = generator.integers(0, 256, (info.bands_per_pass, _SCENE_PX, _SCENE_PX), np.uint8)
    source = wrap_array(pixels, None, None)
    analysis = create_array_job(source, model, options, lambda _: None).job.analysis
    core_px = 1000 * math.sqrt(_TILE_CORE_SECONDS / max(info.core_seconds_per_megapixel, 1e-3))
    core_px = int(np.clip(core_px, _MIN_CORE_PX, _MAX_CORE_PX))

    def run_first_tile(device: str, precision: str) -> tuple[Callable[[], Image], Image]:
        """Return a function that computes the tile, and the result of the call that loads the model."""
        assert analysis is not None
        predictor = model.create_predictor(analysis, options.scale, device, precision, _SAMPLING)
        side_px = round_up(core_px, predictor.alignment_px) + 2 * predictor.halo_px
        tile = np.random.default_rng(0).standard_normal((info.bands_per_pass, side_px, side_px), np.float32)

        def run_tile() -> Image:
            return next(predictor.predict(tile, 0, (0, 0))).residual

        return run_tile, run_tile()

    exact_precision = choose_model_precision(info, "float32", "cpu", source.raster_info)
    with ThreadPoolExecutor() as pool:  # The CPU's first tiles overlap the device's start-up.
        cpu_runs = {
            name: pool.submit(run_first_tile, "cpu", name) for name in {exact_precision, request.precision}
        }
        start_time = time.perf_counter()
        precision = choose_model_precision(info, request.precision, request.device, source.raster_info)
        # Fusion and the stages of diffusion run in float32 whatever the precision is.
        if precision != "float32" and (failure := find_float32_failure(request.device)):
            return TrialResult(failure)
        run_on_device, actual = run_first_tile(request.device, precision)
        startup_seconds = initialization_seconds + time.perf_counter() - start_time
    if mismatch := describe_mismatch(actual, cpu_runs[exact_precision].result()[1]):
        return TrialResult(mismatch)

    wall_seconds, core_seconds = _measure_mean_seconds(run_on_device)
    # A software adapter computes on the CPU, so it must not gain from using more cores than the job may.
    device_seconds = max(wall_seconds, core_seconds / request.thread_count)
    cpu_seconds = _measure_cpu_tile_seconds(cpu_runs[request.precision].result()[0], request.thread_count)
    return TrialResult(None, cpu_seconds / device_seconds, startup_seconds, precision)


def _measure_cpu_tile_seconds(run_tile: Callable[[], Image], thread_count: int) -> float:
    """Return the wall-clock time for each tile when `thread_count` threads compute tiles."""
    tile_count = min(thread_count, _MAX_CONCURRENT_TILES)
    with ThreadPoolExecutor(tile_count) as pool:
        seconds, _ = _measure_mean_seconds(lambda: list(pool.map(lambda _: run_tile(), range(tile_count))))
    return seconds / thread_count


def _measure_mean_seconds(function: Callable[[], object]) -> tuple[float, float]:
    """Call `function` for at least `_MIN_TIMING_SECONDS`, and return its mean wall-clock and CPU times."""
    start_time, start_cpu_time, call_count = time.perf_counter(), time.process_time(), 0
    while (seconds := time.perf_counter() - start_time) < _MIN_TIMING_SECONDS or not call_count:
        function()
        call_count += 1
    return seconds / call_count, (time.process_time() - start_cpu_time) / call_count
