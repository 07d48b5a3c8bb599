"""The CPU and GPU variants of the runtime, and which of them this computer supports."""

from __future__ import annotations

import os
import re
import shutil
import sys
from dataclasses import dataclass, replace

from ..common.feedback import Feedback
from ..common.formatting import tr
from . import standalone_python, subprocess_runner, windows


@dataclass(frozen=True)
class RuntimeVariant:
    """A set of packages for the backend. `name` selects the requirements file."""

    name: str
    download_bytes: float
    installed_bytes: float
    extra_requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gpu:
    """The major driver version and the CUDA compute capability of an NVIDIA GPU."""

    driver_version: int
    compute_capability: float


@dataclass(frozen=True)
class SupportedVariants:
    """The supported variants, preferred first, and the reason if an installed GPU is unsupported."""

    variants: tuple[RuntimeVariant, ...]
    warning: str = ""


CPU = RuntimeVariant("cpu", download_bytes=100e6, installed_bytes=330e6)
if standalone_python.IS_REQUIRED:
    CPU = replace(
        CPU,
        download_bytes=CPU.download_bytes + standalone_python.DOWNLOAD_BYTES,
        installed_bytes=CPU.installed_bytes + standalone_python.INSTALLED_BYTES,
    )
CPU_OLD_CPP_RUNTIME = replace(CPU, extra_requirements=("onnxruntime<1.21",))
OLD_CPP_RUNTIME_MAX_PYTHON = (3, 13)
GPU = RuntimeVariant("gpu", download_bytes=1.6e9, installed_bytes=3e9)
# cuDNN 9.11 dropped Maxwell and Pascal GPUs.
GPU_CUDA_12 = replace(GPU, extra_requirements=("onnxruntime-gpu<1.27", "nvidia-cudnn-cu12<9.11"))
CUDA_12_MIN_DRIVER = 525
CUDA_12_MIN_COMPUTE_CAPABILITY = 5.2 if sys.platform == "win32" else 6.0
CUDA_13_MIN_DRIVER = 580
CUDA_13_MIN_COMPUTE_CAPABILITY = 7.5


def find_gpu(feedback: Feedback) -> Gpu | None:
    """Query `nvidia-smi` for the first GPU. Return None if there is none."""
    program = shutil.which("nvidia-smi")
    if not program:
        return None
    for fields in ("driver_version,compute_cap", "driver_version"):  # Old drivers lack the second field.
        lines: list[str] = []
        subprocess_runner.run_process(
            [program, f"--query-gpu={fields}", "--format=csv,noheader"], os.environ, feedback, lines.append
        )
        if match := re.match(r"(\d+)\.[\d.]+(?:, ([\d.]+))?", "\n".join(lines)):
            return Gpu(int(match[1]), float(match[2] or 0))
    return None


def get_supported_variants(gpu: Gpu | None, python_version: tuple[int, int]) -> SupportedVariants:
    """Return the variants that run with `gpu` and `python_version`."""
    if windows.is_cpp_runtime_outdated():
        can_use_old_packages = python_version <= OLD_CPP_RUNTIME_MAX_PYTHON
        warning = tr(
            "Microsoft's Visual C++ Redistributable (x64) is missing or older than 14.40. Install the latest "
            "one to use a GPU or the current ONNX Runtime."
        )
        return SupportedVariants(
            (CPU_OLD_CPP_RUNTIME if can_use_old_packages else CPU,),
            warning if gpu or not can_use_old_packages else "",
        )
    if gpu is None:
        return SupportedVariants((CPU,))
    if python_version < (3, 10):
        warning = tr(
            "QGIS's Python {}.{} is too old for the GPU runtime, which needs 3.10. To use your NVIDIA "
            "GPU, upgrade QGIS or choose a custom Python."
        )
        return SupportedVariants((CPU,), warning.format(*python_version))
    if gpu.driver_version < CUDA_12_MIN_DRIVER:
        warning = tr("NVIDIA driver {} is too old for the GPU runtime. Update it to {} or later.")
        return SupportedVariants((CPU,), warning.format(gpu.driver_version, CUDA_12_MIN_DRIVER))
    if gpu.compute_capability < CUDA_12_MIN_COMPUTE_CAPABILITY:
        warning = tr("Your NVIDIA GPU has compute capability {}, and the GPU runtime needs {} or later.")
        return SupportedVariants(
            (CPU,), warning.format(gpu.compute_capability, CUDA_12_MIN_COMPUTE_CAPABILITY)
        )
    supports_cuda_13 = (
        gpu.driver_version >= CUDA_13_MIN_DRIVER and gpu.compute_capability >= CUDA_13_MIN_COMPUTE_CAPABILITY
    )
    return SupportedVariants((GPU if supports_cuda_13 else GPU_CUDA_12, CPU))
