"""Device discovery, and the validation of a device that is selected by name."""

from __future__ import annotations

from functools import cache
from typing import Any

from rssr.errors import RssrError
from rssr.inference.onnx_runtime import find_provider, find_webgpu_device, import_onnxruntime, initialize_cuda
from rssr.inference.probe import find_float32_failure

_ALIASES = {"gpu": "cuda", "directml": "dml"}
_INSTALLATION_REMEDIES = {
    "cuda": 'uninstall onnxruntime and install RSSR\'s "gpu" extra',
    "webgpu": (
        'on Python 3.11 or later, install RSSR\'s "webgpu" extra (in QGIS, press Repair under Advanced > '
        "Runtime)"
    ),
}
_DRIVER_REMEDIES = {
    "cuda": (
        'check that nvidia-smi shows a GPU, and install the "gpu-cuda12" extra for a driver before 580 or a '
        "GPU before compute capability 7.5"
    ),
    "webgpu": "update the GPU's driver, which on Linux must include Vulkan",
}


def normalize_device_name(name: str) -> str:
    """Return `name` in lower case, with an alias resolved."""
    return _ALIASES.get(name.strip().lower(), name.strip().lower())


def is_device_installed(device: str) -> bool:
    """Return whether the provider of `device` is installed, without loading it or a driver."""
    return find_provider(device) not in (None, "AzureExecutionProvider")  # Azure is a remote service.


def initialize_device(device: str) -> None:
    """Load the libraries of the installed `device`. Raises RssrError on failure."""
    if device in ("cuda", "tensorrt"):
        initialize_cuda()
    elif device == "webgpu":
        find_webgpu_device()


@cache
def _find_device_failure(device: str) -> str | None:
    """Return why the installed `device` does not work, or None if it does."""
    if device == "cpu":
        return None
    try:
        initialize_device(device)
    except RssrError as error:
        return str(error)
    return find_float32_failure(device)


def choose_device(name: str) -> str:
    """Resolve a device name, and test the device in this process.

    "auto" is the CPU here, because a GPU must first win a trial for a particular job: `choose_job_device`.

    Raises:
        RssrError: The device `name` is unavailable.
    """
    device = normalize_device_name(name)
    if device == "auto":
        import_onnxruntime()
        return "cpu"
    if is_device_installed(device):
        if failure := _find_device_failure(device):
            raise RssrError(f"{describe_device_failure(device, failure)}; or use --device cpu")
        return device
    if remedy := _INSTALLATION_REMEDIES.get(device):
        raise RssrError(f"device {device!r} is not in this ONNX Runtime; {remedy}, or use --device cpu")
    providers = import_onnxruntime().get_available_providers()
    devices = {"webgpu", *(provider.removesuffix("ExecutionProvider").lower() for provider in providers)}
    installed = ", ".join(sorted(filter(is_device_installed, devices)))
    raise RssrError(f"device {name!r} is not available in this ONNX Runtime; use auto or one of: {installed}")


def describe_device_failure(device: str, failure: str) -> str:
    """Return a message with the cause `failure` and the remedy for `device`."""
    remedy = _DRIVER_REMEDIES.get(device, "update its driver")
    return f"device {device!r} does not work here ({failure}); {remedy}"


def describe_runtime() -> dict[str, Any]:
    """Return the installed distributions, and the version, providers and problems of ONNX Runtime."""
    from importlib.metadata import distributions

    names = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-ep-webgpu")
    installed = {name: distribution.version for name in names for distribution in distributions(name=name)}
    report: dict[str, Any] = {"distributions": installed, "version": None, "providers": []}
    problems = []
    if len(builds := [name for name in installed if "-ep-" not in name]) > 1:
        problems.append(f"{' and '.join(builds)} overwrite each other; uninstall both, then install one")
    try:
        runtime = import_onnxruntime()
        report.update(version=runtime.__version__, providers=runtime.get_available_providers())
    except RssrError as error:
        problems.append(str(error))
    return {**report, "problems": problems}
