"""Resolve `--device auto`: a GPU gets a long job if a trial shows that it is correct and faster.

The trial runs in a subprocess with a timeout, so a driver that crashes or hangs only loses the trial.
"""

from __future__ import annotations

import json
import math
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from rssr.core.raster_info import BandRole, RasterInfo
from rssr.core.windows import PixelBounds
from rssr.inference.bundle import DEFAULT_MODEL
from rssr.inference.devices import (
    choose_device,
    describe_device_failure,
    describe_runtime,
    initialize_device,
    is_device_installed,
    normalize_device_name,
)
from rssr.inference.model import ModelInfo
from rssr.inference.precision import choose_model_precision
from rssr.options import Options

_GPU_DEVICES = ("cuda", "webgpu")
# A trial and the start of a GPU take several seconds, which a shorter job on the CPU cannot recover.
_MIN_JOB_SECONDS = 15
_TIMEOUTS_SECONDS = (10, 20, 60)  # A few values, so that similar jobs share a cached trial.
_MAX_TIMEOUT_SHARE = 1 / 3  # Of the job's time, for all but the shortest timeout.
_MIN_SPEED_RATIO = 1.25  # A smaller gain is within the noise of a short measurement.
_KILL_TIMEOUT_SECONDS = 1
# The watchdog ends a hung subprocess whose parent was killed. ONNX Runtime is imported before rasterio,
# which on Windows may put an older C++ runtime on the DLL search path.
_LAUNCH_CODE = """import sys; sys.path[:] = {search_paths!r}
import faulthandler; faulthandler.dump_traceback_later({watchdog_seconds}, exit=True)
from rssr.inference.onnx_runtime import import_onnxruntime; import_onnxruntime()
from rssr.pipeline.device_trial import main; main(sys.argv[1])"""
_trial_lock = threading.Lock()


@dataclass(frozen=True)
class TrialRequest:
    """The `device` to compare with the CPU, and the job's options. `precision` is resolved for the CPU."""

    device: str
    model: str
    scale: int
    precision: str
    thread_count: int
    input_range: tuple[float, ...] | None = None


@dataclass(frozen=True)
class TrialResult:
    """The outcome of a trial.

    Attributes:
        failure: Why the device cannot be used, or None if it agrees with the CPU.
        speed_ratio: The CPU's time for a tile, with all threads in use, divided by the device's.
        startup_seconds: The time to initialize the device, load the model and compile its kernels.
        precision: The precision in which the device ran.
    """

    failure: str | None = None
    speed_ratio: float = 0.0
    startup_seconds: float = 0.0
    precision: str = ""

    def is_faster(self, job_seconds: float) -> bool:
        """Return whether the device shortens a job that takes `job_seconds` on the CPU."""
        if self.failure or not self.speed_ratio:
            return False
        return self.startup_seconds / job_seconds + 1 / self.speed_ratio < 1 / _MIN_SPEED_RATIO


def choose_job_device(
    info: ModelInfo,
    options: Options,
    raster_info: RasterInfo,
    area: PixelBounds,
    is_distributed: bool = False,
    started_device: str | None = None,
) -> str:
    """Resolve `options.device` for a job.

    Args:
        info: The job's model.
        options: The job's options.
        raster_info: The raster.
        area: The source pixels to upscale.
        is_distributed: Whether other computers may run the job. "auto" then omits WebGPU, since a GPU that
            was not set up for computing says nothing about theirs.
        started_device: The device of the partitions that the job resumes. "auto" keeps it if it still
            works, whatever its speed, because the device determines the precision.

    Raises:
        RssrError: A device that is selected by name is unavailable.
    """
    job_seconds = _estimate_cpu_seconds(info, options, raster_info, area)
    is_short = job_seconds < _MIN_JOB_SECONDS and not started_device
    if normalize_device_name(options.device) != "auto" or is_short or started_device == "cpu":
        return choose_device(options.device)
    precision = choose_model_precision(info, options.precision, "cpu", raster_info)
    limit_seconds = (
        math.inf if started_device else max(_MAX_TIMEOUT_SHARE * job_seconds, _TIMEOUTS_SECONDS[0])
    )
    timeout_seconds = max(seconds for seconds in _TIMEOUTS_SECONDS if seconds <= limit_seconds)
    model = str(options.model or DEFAULT_MODEL)  # A bundled model has another path on a cluster's worker.
    candidates = ("cuda",) if is_distributed else _GPU_DEVICES
    for device in filter(is_device_installed, [started_device] if started_device else candidates):
        request = TrialRequest(
            device, model, options.scale, precision, options.thread_count, options.input_range
        )
        with _trial_lock:  # Concurrent trials would distort each other's timing.
            result = run_trial(request, timeout_seconds)
        if not result.failure and (started_device or result.is_faster(job_seconds)):
            initialize_device(device)
            return device
    return "cpu"


def _estimate_cpu_seconds(
    info: ModelInfo, options: Options, raster_info: RasterInfo, area: PixelBounds
) -> float:
    """Return the nominal time of the model on the CPU, which is 0 at scale 1."""
    if options.scale == 1:
        return 0.0
    pass_count: float = math.ceil(len(raster_info.get_band_indexes(BandRole.IMAGE)) / info.bands_per_pass)
    if info.default_steps:
        pass_count *= options.samples * (options.steps or info.default_steps) / info.default_steps
    return info.core_seconds_per_megapixel * pass_count * area.pixel_count / 1e6 / options.thread_count


@lru_cache(maxsize=16)
def run_trial(request: TrialRequest, timeout_seconds: float) -> TrialResult:
    """Run the trial in a subprocess, once for each request. A crash or a timeout is a failure."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return TrialResult(f"the trial needs a Python interpreter, and sys.executable is {sys.executable!r}")
    code = _LAUNCH_CODE.format(search_paths=list(map(str, sys.path)), watchdog_seconds=2 * timeout_seconds)
    command = [sys.executable, *["-S"] * sys.flags.no_site, "-c", code, json.dumps(asdict(request))]
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        return TrialResult(f"the trial cannot start: {error}")
    try:
        output, _ = process.communicate(timeout=timeout_seconds)
        if process.returncode:
            return TrialResult(f"the trial crashed with exit status {process.returncode}")
        return TrialResult(**json.loads(output.splitlines()[-1]))  # A driver may print lines before it.
    except subprocess.TimeoutExpired:
        return TrialResult(f"the trial did not finish in {timeout_seconds:g} s")
    except (IndexError, ValueError, TypeError):
        return TrialResult("the trial returned no result")
    finally:
        process.kill()
        # `subprocess.run` would wait forever for a process that is blocked in a kernel driver.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_KILL_TIMEOUT_SECONDS)


def describe_devices(runs_trials: bool = True) -> dict[str, Any]:
    """Return `describe_runtime`, each GPU's `trials` outcome, and the `device` of a long default job."""
    report: dict[str, Any] = {**describe_runtime(), "device": None, "trials": {}}
    if report["version"] is None:
        return report
    options, faster_devices = Options(), []
    for device in filter(is_device_installed, _GPU_DEVICES if runs_trials else ()):
        request = TrialRequest(device, DEFAULT_MODEL, options.scale, "int8", options.thread_count)
        result = run_trial(request, _TIMEOUTS_SECONDS[-1])
        outcome = result.failure or f"{result.speed_ratio:.2g} times the speed of the CPU"
        report["trials"][device] = f"({outcome})"
        if result.is_faster(math.inf):
            faster_devices.append(device)
        # WebGPU is also installed on computers without a GPU, so only CUDA's failure is a problem.
        if device == "cuda" and result.failure:
            report["problems"].append(describe_device_failure(device, result.failure))
        elif device == "cuda" and result.precision != "float16":
            report["problems"].append("float16 does not work on this GPU; the slower float32 is used")
    return {**report, "device": [*faster_devices, "cpu"][0]}
