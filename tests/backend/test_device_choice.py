"""`--device auto`: when a trial runs, what wins it, and how a resumed job keeps its device."""

import json
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import rssr
from rssr.core.windows import PixelBounds
from rssr.inference import devices, load_model
from rssr.io import wrap_array
from rssr.options import Options
from rssr.pipeline import device_choice, device_trial, partitions
from rssr.pipeline.device_choice import TrialRequest, TrialResult, choose_job_device

from ..rasters import make_test_image, read_pixels, write_raster

FAST_GPU, SLOW_GPU = TrialResult(None, 10, 2), TrialResult(None, 0.5, 2)
BROKEN_GPU = TrialResult("the trial crashed")
REQUEST = TrialRequest("webgpu", "fast", 2, "float32", 1)
FASTEST = {"precision": "int8"}  # It becomes float16 on CUDA, as "auto" does for a large raster.


def choose_for_duration(job_seconds, **arguments):
    """Return the device for a job that takes `job_seconds` on one thread."""
    info = replace(load_model("fast").info, core_seconds_per_megapixel=job_seconds)
    raster_info = wrap_array(make_test_image(), None, None).raster_info
    return choose_job_device(
        info, Options(threads=1), raster_info, PixelBounds(0, 0, 1000, 1000), **arguments
    )


@pytest.fixture
def trial_results(monkeypatch):
    """Return the dictionary of installed devices and the results of their trials."""
    results = {}
    monkeypatch.setattr(device_choice, "is_device_installed", results.__contains__)
    monkeypatch.setattr(device_choice, "initialize_device", Mock())
    monkeypatch.setattr(
        device_choice, "run_trial", Mock(side_effect=lambda request, _: results[request.device])
    )
    return results


@pytest.mark.parametrize(
    ("results", "job_seconds", "expected"),
    [
        ({"webgpu": FAST_GPU}, 20, "webgpu"),
        ({"webgpu": SLOW_GPU}, 1000, "cpu"),
        ({"webgpu": TrialResult(None, 1.1, 0)}, 1000, "cpu"),
        ({"webgpu": TrialResult(None, 10, 18)}, 20, "cpu"),
        ({"webgpu": FAST_GPU, "cuda": FAST_GPU}, 20, "cuda"),
        ({"webgpu": FAST_GPU, "cuda": BROKEN_GPU}, 20, "webgpu"),
        ({"cuda": SLOW_GPU}, 1000, "cpu"),
    ],
)
def test_auto_selects_a_gpu_only_if_it_shortens_the_job(trial_results, results, job_seconds, expected):
    trial_results.update(results)
    assert choose_for_duration(job_seconds) == expected


def test_distributed_job_does_not_select_webgpu(trial_results):
    trial_results["webgpu"] = FAST_GPU
    assert choose_for_duration(1000, is_distributed=True) == "cpu"


def test_small_job_runs_no_trial(trial_results):
    trial_results.update(webgpu=FAST_GPU, cuda=FAST_GPU)
    assert rssr.upscale(write_raster("in.tif", make_test_image()), "out.tif").device == "cpu"
    device_choice.run_trial.assert_not_called()


@pytest.mark.parametrize(
    ("module_code", "timeout_seconds", "failure"),
    [("import os; os._exit(139)", 60, "crashed"), ("import time; time.sleep(600)", 0.5, "did not finish")],
)
def test_driver_that_crashes_or_hangs_fails_the_trial(
    tmp_path, monkeypatch, module_code, timeout_seconds, failure
):
    (tmp_path / "onnxruntime_ep_webgpu.py").write_text(module_code)
    monkeypatch.syspath_prepend(tmp_path)
    assert failure in device_choice.run_trial.__wrapped__(REQUEST, timeout_seconds).failure


def test_application_that_embeds_python_is_not_started_for_a_trial(monkeypatch):
    monkeypatch.setattr("sys.executable", "/Applications/QGIS.app/Contents/MacOS/QGIS")
    assert "Python interpreter" in device_choice.run_trial.__wrapped__(REQUEST, 1).failure


def test_adapter_that_computes_on_other_cores_loses_the_trial(simulated_cuda, monkeypatch):
    cpu_times = [0]
    simulated_cuda["float32"] = lambda output: (cpu_times.append(cpu_times[-1] + 1000), output)[1]
    monkeypatch.setattr(time, "process_time", lambda: cpu_times[-1])
    result = device_trial.measure_device(replace(REQUEST, device="cuda"))
    assert result.failure is None and 0 < result.speed_ratio < 0.01


@pytest.mark.parametrize(
    ("first_result", "second_result", "expected"), [(FAST_GPU, SLOW_GPU, "cuda"), (SLOW_GPU, FAST_GPU, "cpu")]
)
def test_resumed_job_keeps_its_device_and_precision(
    simulated_cuda, trial_results, monkeypatch, first_result, second_result, expected
):
    monkeypatch.setattr(partitions, "PARTITION_PX", 32)
    monkeypatch.setattr(device_choice, "_estimate_cpu_seconds", lambda *_: 1000)
    write_raster("in.tif", make_test_image(1, 32, 64, "float32"))
    trial_results["cuda"] = first_result
    assert rssr.upscale("in.tif", "out.vrt", **FASTEST).device == expected
    pixels = read_pixels("out.vrt")
    Path("out.vrt").unlink()
    max(Path("out.parts").glob("*.tif")).unlink()

    trial_results["cuda"] = second_result
    assert rssr.upscale("in.tif", "out.vrt", **FASTEST).device == expected
    assert np.array_equal(read_pixels("out.vrt"), pixels)


def test_job_is_not_resumed_in_another_precision_when_its_gpu_fails(
    simulated_cuda, trial_results, monkeypatch
):
    rssr.upscale(write_raster("in.tif", make_test_image(1, 32, 32)), "out.vrt", device="cuda", **FASTEST)
    Path("out.vrt").unlink()
    trial_results["cuda"], messages = BROKEN_GPU, []
    with pytest.raises(rssr.RssrError, match="--overwrite"):
        rssr.upscale("in.tif", "out.vrt", on_message=messages.append, **FASTEST)
    assert "started on cuda" in messages[0]
    (record_path,) = Path("out.parts").glob("*.json")
    assert json.loads(record_path.read_text())["device"] == "cuda"


def test_webgpu_failure_is_reported_but_is_not_a_problem(trial_results):
    trial_results["webgpu"] = BROKEN_GPU
    assert not device_choice.describe_devices(runs_trials=False)["trials"]
    report = device_choice.describe_devices()
    assert (report["device"], report["problems"]) == ("cpu", devices.describe_runtime()["problems"])
    assert BROKEN_GPU.failure in report["trials"]["webgpu"]
