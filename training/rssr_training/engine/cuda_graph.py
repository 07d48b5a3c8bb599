"""Training steps as CUDA graphs, which remove the launch overhead of many small kernels."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rssr_training.data.batches import Batch

Losses = dict[str, Tensor]


class ConstantCache(TorchFunctionMode):
    """Caches the results of `Tensor.new_tensor`, since a CUDA graph cannot capture a host-to-device copy."""

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[Hashable, Tensor] = {}

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is not Tensor.new_tensor:
            return function(*args, **(kwargs or {}))
        reference, values = args[0], np.asarray(args[1])
        key = reference.dtype, values.dtype, values.shape, values.tobytes()
        if key not in self._constants:
            self._constants[key] = function(*args)
        return self._constants[key]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    losses: Losses


class CudaGraphStep:
    """Captures `step` once for each batch shape and result of `get_phase`, and then replays it.

    `step` must not read a tensor on the host, and must take all random numbers from `generator`.
    """

    def __init__(
        self, step: Callable[[Batch], Losses], get_phase: Callable[[], Hashable], generator: torch.Generator
    ) -> None:
        self._step, self._get_phase, self._generator = step, get_phase, generator
        self._constants, self._stream = ConstantCache(), torch.cuda.Stream()
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._captures: dict[Hashable, _Capture] = {}

    def __call__(self, batch: Batch) -> Losses:
        """Run one training step on `batch`, and return its losses."""
        key = self._get_phase(), *(tensor.shape for tensor in batch)
        if key not in self._captures:
            return self._run_and_capture(batch, key)
        capture = self._captures[key]
        for static_input, tensor in zip(capture.batch, batch, strict=True):
            static_input.copy_(tensor)
        capture.graph.replay()
        return {name: loss.clone() for name, loss in capture.losses.items()}

    def _run_and_capture(self, batch: Batch, key: Hashable) -> Losses:
        graph = torch.cuda.CUDAGraph()
        batch = Batch(*(tensor.clone(memory_format=torch.contiguous_format) for tensor in batch))
        torch.cuda.synchronize()
        with self._constants, torch.cuda.stream(self._stream):
            losses = self._step(batch)
            graph.register_generator_state(self._generator)
            with torch.cuda.graph(graph, self._memory_pool, self._stream, "thread_local"):
                self._captures[key] = _Capture(graph, batch, self._step(batch))
        torch.cuda.synchronize()
        return losses
