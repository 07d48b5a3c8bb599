"""Selection of the execution provider and the thread count."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import rssr
from rssr.inference import choose_device, devices, load_model
from rssr.options import Options
from rssr.pipeline.device_choice import describe_devices
from rssr.pipeline.job import Job


def test_unavailable_cuda_error_suggests_cpu():
    if devices.is_device_installed("cuda"):
        pytest.skip("CUDA is installed")
    with pytest.raises(rssr.RssrError, match=r"cuda.*--device cpu"):
        choose_device("CUDA")


@pytest.mark.parametrize(
    ("output_filter", "reason"),
    [(np.zeros_like, "mean error"), (Mock(side_effect=rssr.RssrError("no cuDNN engine")), "no cuDNN engine")],
)
def test_gpu_that_fails_convolutions_is_rejected_with_the_reason(simulated_cuda, output_filter, reason):
    simulated_cuda["float32"] = output_filter
    report = describe_devices()
    assert report["device"] == "cpu" and reason in report["problems"][-1]
    with pytest.raises(rssr.RssrError, match=reason):
        choose_device("cuda")


def test_missing_webgpu_package_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_ep_webgpu", None)
    with pytest.raises(rssr.RssrError, match=r'"webgpu" extra.*--device cpu'):
        choose_device("WebGPU")


@pytest.mark.parametrize("name", ["abacus", "azure"])
def test_missing_or_remote_provider_is_rejected(name):
    with pytest.raises(rssr.RssrError, match=rf"{name}.*cpu"):
        choose_device(name)


def test_telemetry_is_disabled_before_onnx_runtime_loads():
    script = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY'); sys.modules['onnxruntime'] = None\n"
        "from rssr.inference import devices; print(devices.describe_runtime()['problems'][-1])\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    problem, telemetry_flag = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "[cpu]" in problem
    assert telemetry_flag == "1"


@pytest.mark.parametrize(
    ("model", "threads", "expected"), [("fast", None, 16), ("diffusion", None, 4), ("diffusion", 9, 9)]
)
def test_default_thread_count_is_limited_for_stochastic_model(monkeypatch, model, threads, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    job = Job(None, None, Options(threads=threads), load_model(model), "cpu", None)
    assert job.thread_count == expected
