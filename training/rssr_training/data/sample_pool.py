"""A pool of recent training examples on the device, which several runs share.

A GPU consumes examples faster than CPU cores degrade them, so runs sample the pool with replacement.
"""

import math
import mmap
import multiprocessing
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import torch
from torch import Tensor

from rssr_training.data.batches import Batch, BatchDataset

_SLOTS_PER_WORKER = 3
_FIELD_COUNT = Batch._fields.index("encoder_only_input")


class _Ring:
    """The latest chunks of one scale and band count, with one flattened example in each row."""

    def __init__(self, chunk: Batch, chunk_count: int, device: torch.device) -> None:
        self._shapes = [tensor.shape[1:] for tensor in chunk[:_FIELD_COUNT]]
        rows = _flatten_examples(chunk)
        self._chunks = torch.empty(chunk_count, *rows.shape, device=device)
        self.chunk_size, self._written_count = rows.numel(), 0
        self.append(rows.flatten())

    def append(self, values: Tensor) -> None:
        self._chunks[self._written_count % len(self._chunks)].view(-1).copy_(values[: self.chunk_size])
        self._written_count += 1

    def sample(self, example_count: int) -> Batch:
        """The oldest quarter is not sampled, since it may be overwritten before the device reads it."""
        chunk_count, row_count, _ = self._chunks.shape
        end = self._written_count * row_count
        start = max(end - chunk_count * 3 // 4 * row_count, 0)
        indexes = torch.randint(start, end, (example_count,), device=self._chunks.device)
        rows = self._chunks.flatten(0, 1)[indexes % (chunk_count * row_count)]
        columns = rows.split(list(map(math.prod, self._shapes)), 1)
        fields = zip(columns, self._shapes, strict=True)
        return Batch(*(column.reshape(example_count, *shape) for column, shape in fields))


def _flatten_examples(chunk: Batch) -> Tensor:
    return torch.cat(
        [tensor.reshape(len(tensor), math.prod(tensor.shape[1:])) for tensor in chunk[:_FIELD_COUNT]], 1
    )


class SamplePool:
    """Forked workers write chunks to shared memory, from which a thread copies them to `device`.

    Args:
        dataset: Its batches are the chunks. They must have no encoder-only examples.
        chunk_count: The number of chunks to keep for each scale and band count.
        device: Where the examples are kept.
    """

    def __init__(self, dataset: BatchDataset, chunk_count: int, device: torch.device) -> None:
        self._dataset, self._device, config = dataset, device, dataset.config
        first_steps = range(len(config.scales) * len(config.band_counts))
        steps = {config.get_scale_and_band_count(step): step for step in first_steps}
        self._rings = {kind: _Ring(dataset[step], chunk_count, device) for kind, step in steps.items()}
        self._first_step = first_steps.stop

    def sample(self, step: int, batch_size: int, encoder_only_batch_size: int) -> Batch:
        """Return a random batch with the scale and band count of `step`."""
        ring = self._rings[self._dataset.config.get_scale_and_band_count(step)]
        return ring.sample(batch_size + encoder_only_batch_size).split_encoder_only(batch_size)

    @contextmanager
    def refill(self, worker_count: int) -> Iterator[None]:
        """Replace the oldest examples continuously, using `worker_count` processes."""
        slot_count, slot_size = (
            worker_count * _SLOTS_PER_WORKER,
            max(x.chunk_size for x in self._rings.values()),
        )
        self._slots = torch.frombuffer(mmap.mmap(-1, 4 * slot_count * slot_size), dtype=torch.float32).view(
            slot_count, slot_size
        )
        context = multiprocessing.get_context("fork")
        self._requests, self._results = context.SimpleQueue(), context.Queue()
        workers = [context.Process(target=self._build_chunks, daemon=True) for _ in range(worker_count)]
        for worker in workers:
            worker.start()
        stop_event = threading.Event()
        thread = threading.Thread(target=self._copy_chunks, args=(stop_event,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
            for worker in workers:
                worker.kill()
                worker.join()

    def _build_chunks(self) -> None:
        torch.set_num_threads(1)
        while True:
            slot, step = self._requests.get()
            values = _flatten_examples(self._dataset[step]).flatten()
            self._slots[slot, : len(values)] = values
            self._results.put((slot, step))

    def _copy_chunks(self, stop_event: threading.Event) -> None:
        config, steps, is_cuda = self._dataset.config, count(self._first_step), self._device.type == "cuda"
        staging = torch.empty(self._slots.shape[1], pin_memory=is_cuda)
        for slot in range(len(self._slots)):
            self._requests.put((slot, next(steps)))
        with torch.cuda.stream(torch.cuda.Stream() if is_cuda else None):
            while not stop_event.is_set():
                try:
                    slot, step = self._results.get(timeout=0.1)
                except queue.Empty:
                    continue
                ring = self._rings[config.get_scale_and_band_count(step)]
                ring.append(staging[: ring.chunk_size].copy_(self._slots[slot, : ring.chunk_size]))
                self._requests.put((slot, next(steps)))
