"""The ONNX Runtime wrapper: the only module that imports it, always with telemetry disabled."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rssr.errors import RssrError

NamedArrays = Mapping[str, NDArray[Any]]

_PROVIDER_OPTIONS = {
    "cuda": {"cudnn_conv_algo_search": "HEURISTIC"},  # Benchmarking would repeat for each input shape.
    "coreml": {"ModelFormat": "MLProgram"},
}
_WEBGPU_PROVIDER = "WebGpuExecutionProvider"
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"allocate memory|out.?of.?(device.)?memory|alloc(ation)?_failed|bad.alloc"
    r"|too many storage buffers|invalid buffer",  # WebGPU reports the consequences of a failed allocation.
    re.I,
)
# The position in ONNX Runtime's source code, and the failed condition, that precede the cause of an error.
_ERROR_PREFIX_PATTERN = re.compile(r"^.* was false\. (?=\S)")
# DirectML and WebGPU allow one operation at a time, and concurrent runs would multiply a GPU's memory use.
_GPU_LOCK = threading.Lock()


class DeviceMemoryError(RssrError):
    """The device ran out of memory for a tile."""


@cache
def import_onnxruntime() -> ModuleType:
    """Import and configure ONNX Runtime once. Raises RssrError if it is not installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        remedy = (
            "install Microsoft's latest Visual C++ Redistributable (x64)"
            if "DLL load failed" in str(error)
            else 'in RSSR\'s directory, run pip install ".[cpu]" or ".[gpu]"'
        )
        raise RssrError(f"ONNX Runtime cannot be loaded ({error}); {remedy}") from error
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.create_and_register_allocator(*_describe_arena(onnxruntime, "Cpu"))
    return onnxruntime


@cache
def initialize_cuda() -> None:
    """Load the libraries of NVIDIA's wheels and create the GPU's arena. Raises RssrError on failure."""
    runtime = import_onnxruntime()
    try:
        if hasattr(runtime, "preload_dlls"):  # Added in 1.21.
            with contextlib.redirect_stdout(None):
                runtime.preload_dlls()
        memory, arena = _describe_arena(runtime, "Cuda")
        runtime.create_and_register_allocator_v2("CUDAExecutionProvider", memory, {}, arena)
    except Exception as error:
        raise _convert_error(error, "cuda", "ONNX Runtime cannot start") from error


@cache
def find_webgpu_device() -> Any:
    """Register the WebGPU plugin provider and return its device. Raises RssrError if it has none."""
    runtime = import_onnxruntime()
    try:
        import onnxruntime_ep_webgpu

        with _GPU_LOCK:
            if not hasattr(runtime, "get_ep_devices"):
                raise RuntimeError(f"it needs ONNX Runtime 1.24.4, and {runtime.__version__} is installed")
            if _WEBGPU_PROVIDER not in runtime.get_available_providers():  # The caller may have loaded it.
                _register_library(runtime, onnxruntime_ep_webgpu.get_library_path())
    except Exception as error:
        raise _convert_error(error, "webgpu", "ONNX Runtime cannot start") from error
    for device in runtime.get_ep_devices():
        if device.ep_name == _WEBGPU_PROVIDER:
            return device
    raise RssrError("ONNX Runtime found no GPU")


@cache
def _register_library(runtime: ModuleType, path: str) -> None:
    """Register the plugin provider at `path` once, as a second registration is an error."""
    runtime.register_execution_provider_library("webgpu", path)


def _describe_arena(runtime: ModuleType, memory_name: str) -> tuple[Any, Any]:
    """Describe an arena. All sessions share it, as each band group has one."""
    allocator_type = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = runtime.OrtMemoryInfo(memory_name, allocator_type, 0, runtime.OrtMemType.DEFAULT)
    # A GPU's arena grows only as requested. On the CPU, large regions fragment less, and cost only if used.
    config = {"initial_chunk_size_bytes": 2**28} if memory_name == "Cpu" else {"arena_extend_strategy": 1}
    return memory, runtime.OrtArenaCfg(config)


def find_provider(device: str) -> str | None:
    """Return the name of the execution provider for `device`, or None if this build has none."""
    if device == "webgpu":  # A plugin provider is not listed until its library is loaded.
        return _WEBGPU_PROVIDER if find_spec("onnxruntime_ep_webgpu") else None
    expected = f"{device}executionprovider"
    return next(
        (name for name in import_onnxruntime().get_available_providers() if name.lower() == expected), None
    )


class OnnxModel:
    """A thread-safe inference session that runs on the calling thread.

    Args:
        model: The serialized graph, or the path of a file that has its own weights.
        constants: Values for the graph's external tensors. Nodes that depend only on them are folded.
        device: A result of `choose_device`.
        allow_tf32: Whether CUDA may round float32 to 10 mantissa bits. float16 needs this for tensor cores.

    Raises:
        RssrError: The model cannot be loaded on `device`.
    """

    def __init__(
        self, model: bytes | str, constants: NamedArrays, device: str = "cpu", allow_tf32: bool = False
    ) -> None:
        runtime, provider = import_onnxruntime(), find_provider(device)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False
        # With shared allocators, WebGPU reports no error and returns zeros (plugin 0.6, ONNX Runtime 1.32).
        options.add_session_config_entry("session.use_env_allocators", str(int(device != "webgpu")))
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        # Newer runtimes do not copy the arrays, so they must outlive the session.
        self._constants = [runtime.OrtValue.ortvalue_from_numpy(array) for array in constants.values()]
        if constants:
            options.add_external_initializers(list(constants), self._constants)
        if device == "webgpu":
            options.add_provider_for_devices([find_webgpu_device()], {})
        self._lock = contextlib.nullcontext() if device == "cpu" else _GPU_LOCK
        try:
            with self._lock:
                self._session = runtime.InferenceSession(
                    model,
                    options,
                    None if device == "webgpu" else _list_providers(device, allow_tf32),
                    enable_fallback=0,
                    # In 1.19, the last release for Python 3.9, this optimizer produces an invalid graph.
                    disabled_optimizers=["GatherSliceToSplitFusion"],
                )
        except Exception as error:
            raise _convert_error(error, device, "ONNX Runtime cannot load the model") from error
        if provider not in self._session.get_providers():
            raise RssrError(f"ONNX Runtime did not start on {device}; use --device cpu")
        self._device, self._outputs = device, [output.name for output in self._session.get_outputs()]
        self.inputs: Sequence[Any] = self._session.get_inputs()  # Each has a name, a type and a shape.
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, inputs: Mapping[str, Any], device_outputs: Collection[str] = ()) -> Sequence[Any]:
        """Run the graph and return its outputs.

        Args:
            inputs: Arrays, or outputs of another run that stayed on the device.
            device_outputs: The names of outputs to keep on a CUDA device instead of returning as arrays.

        Raises:
            DeviceMemoryError: The device ran out of memory.
            RssrError: The run failed for another reason.
        """
        try:
            with self._lock:  # Binding an input copies it to the device, so the lock covers that too.
                return self._bind_and_run(inputs, device_outputs)
        except Exception as error:
            raise _convert_error(error, self._device, "the model failed") from error

    def _bind_and_run(self, inputs: Mapping[str, Any], device_outputs: Collection[str]) -> Sequence[Any]:
        binding = self._session.io_binding()
        for name, value in inputs.items():
            if isinstance(value, np.ndarray):
                binding.bind_cpu_input(name, np.asarray(value, order="C"))
            else:
                binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            binding.bind_output(name, "cuda" if name in device_outputs and self._device == "cuda" else "cpu")
        self._session.run_with_iobinding(binding)
        values = zip(self._outputs, binding.get_outputs())
        return [value if name in device_outputs else value.numpy() for name, value in values]


def _list_providers(device: str, allow_tf32: bool) -> list[tuple[str | None, dict[str, str]]]:
    """Return the execution providers of `device` with their options, in order of priority."""
    options = _PROVIDER_OPTIONS.get(device, {})
    if device == "cuda":
        options = {**options, "use_tf32": str(int(allow_tf32))}
    # Without CUDA after it, the nodes that TensorRT rejects would run on the CPU.
    fallbacks = _list_providers("cuda", allow_tf32) if device == "tensorrt" else []
    return [(find_provider(device), options), *fallbacks]


def _convert_error(error: Exception, device: str, summary: str) -> RssrError:
    if _OUT_OF_MEMORY_PATTERN.search(str(error)):
        return DeviceMemoryError(f"{device} ran out of memory; use a smaller --tile")
    first_line = _ERROR_PREFIX_PATTERN.sub("", str(error).strip().partition("\n")[0])
    return RssrError(f"{summary} on {device}: {first_line}")
