"""Several runs on one GPU. These networks are too small to fill it, so each run has its own CUDA stream."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import torch

from rssr_training.data.batches import BatchDataset, DataConfig
from rssr_training.data.dataset import WeightedImageDataset
from rssr_training.data.sample_pool import SamplePool
from rssr_training.engine.checkpoint import Checkpoint
from rssr_training.engine.trainer import Trainer

_MAX_PENDING_STEPS = 3
_MAX_LEAD_STEPS = 4
_CHUNK_SIZE, _CHUNK_COUNT = 16, 256  # With `fast`'s examples, a pool takes 20 GB of the device's memory.


@dataclass
class PooledRun:
    """A run that samples `pool`, and takes `step_rate` steps for each one of a run with the rate 1."""

    trainer: Trainer
    pool: SamplePool
    step_rate: float = 1.0
    clock: float = 0.0
    _events: deque[torch.cuda.Event] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self._stream = torch.cuda.Stream() if torch.cuda.is_available() else None

    def launch_step(self) -> None:
        """Queue a step, unless _MAX_PENDING_STEPS are queued."""
        while self._events and self._events[0].query():
            self._events.popleft()
        if len(self._events) >= _MAX_PENDING_STEPS:
            return
        trainer, config = self.trainer, self.trainer.recipe.data
        with torch.cuda.stream(self._stream):
            trainer.take_step(
                self.pool.sample(trainer.step, config.batch_size, config.encoder_only_batch_size)
            )
        self.clock += 1 / self.step_rate
        if self._stream:
            self._events.append(self._stream.record_event())


def launch_steps(runs: Sequence[PooledRun]) -> bool:
    """Queue a step of each of `runs` that is not ahead of the others. Return whether any is unfinished."""
    unfinished = [run for run in runs if run.trainer.progress < 1]
    limit = min((run.clock for run in unfinished), default=0) + _MAX_LEAD_STEPS
    for run in unfinished:
        if run.clock <= limit:
            run.launch_step()
    return bool(unfinished)


@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def train_concurrently(
    trainers: Sequence[Trainer], images: WeightedImageDataset, worker_count: int, seed: int
) -> list[Checkpoint]:
    """Train to the end of every recipe, at rates that finish together, and return the saved checkpoints.

    Args:
        trainers: The runs. Those whose examples have the same distribution share a pool.
        images: The training images.
        worker_count: The processes that refill the pools. They are divided by demand, one at least to each.
        seed: The seed of the examples. Their order depends on timing, so the runs are not reproducible.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    max_steps = max(trainer.recipe.steps for trainer in trainers)
    pools: dict[DataConfig, SamplePool] = {}
    runs = []
    for trainer in trainers:
        config = replace(trainer.recipe.data, batch_size=_CHUNK_SIZE, encoder_only_batch_size=0)
        if config not in pools:
            pools[config] = SamplePool(BatchDataset(images, config, seed), _CHUNK_COUNT, device)
        runs.append(PooledRun(trainer, pools[config], trainer.recipe.steps / max_steps))
    with ExitStack() as stack:
        demands = [run.step_rate * run.trainer.recipe.data.batch_size for run in runs]
        for pool in pools.values():
            demand = sum(demand for demand, run in zip(demands, runs, strict=True) if run.pool is pool)
            stack.enter_context(pool.refill(max(round(worker_count * demand / sum(demands)), 1)))
        synchronize = torch.get_device_module(device).synchronize
        synchronize()
        while launch_steps(runs):
            pass
        synchronize()
    return [trainer.save_checkpoint() for trainer in trainers]
