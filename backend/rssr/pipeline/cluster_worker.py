"""The side of a cluster job that runs on a Dask worker."""

from __future__ import annotations

import hashlib
import io
import pickle  # nosec B403
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path, PurePath
from typing import Any

from rssr.errors import RssrError
from rssr.inference.bundle import list_bundles
from rssr.inference.devices import choose_device
from rssr.inference.loader import load_model
from rssr.inference.model import Model, ModelInfo
from rssr.io.reader import DatasetSource
from rssr.pipeline.executor import write_geotiff
from rssr.pipeline.job import Job
from rssr.pipeline.partitions import Partition

_STOCHASTIC_TILE_BYTES = 2**30
_MAX_STOCHASTIC_TILES = 4
_USABLE_MEMORY_SHARE = 0.8  # By default, Dask pauses a worker at this share of its limit.
_load_lock = threading.Lock()


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to rebuild a job. `job_id` identifies it, so each worker loads the model once."""

    job_id: str
    model_name: str
    model_digest: str
    open_source: Callable[[], AbstractContextManager[DatasetSource]] = field(compare=False)
    create_job: Callable[..., Job] = field(compare=False)  # Takes the keyword `model`.


class _PortablePickler(pickle.Pickler):
    """Stores paths as strings, because Windows and POSIX cannot instantiate each other's path classes."""

    def reducer_override(self, value: Any) -> Any:
        return (_create_path, (value.as_posix(),)) if isinstance(value, PurePath) else NotImplemented


def _create_path(text: str) -> Path:
    return Path(text)


@cache
def compute_code_digest() -> str:
    """Return a hash of the package's source code, which distinguishes builds with one version number."""
    root = Path(__file__).parents[1]
    names = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py"))
    return hashlib.sha256("".join((root / name).read_text("utf-8") for name in names).encode()).hexdigest()


def get_portable_name(info: ModelInfo) -> str:
    """Return the name by which a worker loads the model. A bundled one has a different path on each."""
    return info.name if any(bundle.digest == info.digest for bundle in list_bundles()) else str(info.path)


def load_same_model(name: str, digest: str) -> Model:
    """Load the model `name`. Raises RssrError if it is not the client's, which has `digest`."""
    model = load_model(name)
    if model.info.digest != digest:
        raise RssrError(f"A worker has another version of {name}. Install the same on all.")
    return model


def serialize_task(task: Callable[[], object]) -> bytes:
    """Return `task` as the bytes that `run_task` takes."""
    buffer = io.BytesIO()
    _PortablePickler(buffer, protocol=5).dump(task)
    return buffer.getvalue()


def run_task(code_digest: str, serialized_task: bytes) -> object:
    """Run a task of the client whose code has `code_digest`. Raises RssrError if this worker's differs."""
    if code_digest != compute_code_digest():
        raise RssrError("A worker has another version of rssr. Install the same on all.")
    return pickle.loads(serialized_task)()  # nosec B301 (Dask has already unpickled this call)


def write_partition(config: WorkerConfig, partition: Partition) -> None:
    """Write `partition`, unless an earlier attempt has. Raises RssrError."""
    directory = partition.output.result.path.parent
    if not directory.is_dir():
        raise RssrError(
            f"A worker cannot access {directory}. Mount the same storage at the same path on all."
        )
    with _load_lock:
        job, task_slots = _load_job(config)
    with task_slots:
        if not partition.is_complete():
            with config.open_source() as source:
                write_geotiff(job, source, partition.window, partition.output, lambda _: None)


@lru_cache(maxsize=1)
def _load_job(config: WorkerConfig) -> tuple[Job, threading.Semaphore]:
    """Return the job, and a semaphore that bounds the memory of its concurrent tasks."""
    from distributed import get_worker

    model = load_same_model(config.model_name, config.model_digest)
    job = config.create_job(model=model)
    choose_device(job.device)  # Raises if this worker lacks the device.
    _ = job.restorer  # Built under the caller's lock, so that concurrent tasks share it.
    worker = get_worker()
    task_count = worker.state.nthreads
    if model.info.is_stochastic:
        task_count = count_stochastic_tasks(worker.memory_manager.memory_limit, job.thread_count)
    return job, threading.Semaphore(task_count)


def count_stochastic_tasks(memory_limit: int | None, thread_count: int) -> int:
    """Return how many tasks of `thread_count` tiles fit in a worker's `memory_limit` in bytes, if any."""
    tile_count = _MAX_STOCHASTIC_TILES
    if memory_limit:
        tile_count = int(memory_limit * _USABLE_MEMORY_SHARE) // _STOCHASTIC_TILE_BYTES
    return max(tile_count // thread_count, 1)
