"""Loading of training batches onto the device."""

from collections.abc import Iterator

import torch
from torch.utils.data import DataLoader

from rssr_training.data.batches import Batch, BatchDataset


def iterate_batches(
    dataset: BatchDataset, steps: range, worker_count: int, device: torch.device
) -> Iterator[Batch]:
    """Yield the batch of each step in `steps` on `device`, using `worker_count` subprocesses."""
    for batch in DataLoader(dataset, batch_size=None, sampler=steps, num_workers=worker_count):
        yield Batch(*(tensor.to(device) for tensor in batch))
