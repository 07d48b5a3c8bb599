"""Write partitions on a Dask cluster whose workers share the client's storage."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

from rssr.errors import RssrError, root_cause
from rssr.io.reader import DatasetSource
from rssr.pipeline.cluster_worker import (
    WorkerConfig,
    compute_code_digest,
    get_portable_name,
    run_task,
    serialize_task,
    write_partition,
)
from rssr.pipeline.job import Job
from rssr.pipeline.partitions import Partition

try:
    from distributed import Client, Future, KilledWorker
except ImportError as error:
    raise RssrError('--scheduler needs Dask. Install RSSR\'s "cluster" extra.') from error

_CONNECT_TIMEOUT_SECONDS = 10
_NO_WORKER_TIMEOUT_SECONDS = 600.0
_VISIBILITY_TIMEOUT_SECONDS = 90.0  # By default, an NFS client caches a directory for up to 60 seconds.
_POLL_INTERVAL_SECONDS = 1.0
_RETRY_COUNT = 2
_logger = logging.getLogger("rssr")


@contextmanager
def _connect(address: str) -> Iterator[Client]:
    try:
        with Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False) as client:
            yield client
    except (OSError, ValueError, CancelledError, KilledWorker) as error:
        raise RssrError(
            f"The Dask cluster at {address} failed: {root_cause(error)}. Check the address and the "
            "workers, then repeat the command to resume."
        ) from error


def _submit_task(client: Client, task: Callable[[], object]) -> Future:
    return client.submit(
        run_task, compute_code_digest(), serialize_task(task), pure=False, retries=_RETRY_COUNT
    )


def _iterate_finished(
    client: Client, futures: Iterable[Future], on_message: Callable[[str], None]
) -> Iterator[Future]:
    """Yield each of `futures` when it succeeds or fails. Raises TimeoutError if no worker is left."""
    finished: SimpleQueue[Future] = SimpleQueue()
    pending_count, deadline = 0, None
    for future in futures:
        future.add_done_callback(finished.put)
        pending_count += 1
    while pending_count:
        try:
            future = finished.get(timeout=_POLL_INTERVAL_SECONDS)
        except Empty:
            if client.status != "running":
                raise ConnectionError("the connection to the scheduler was lost") from None
            if client.nthreads():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + _NO_WORKER_TIMEOUT_SECONDS
                on_message(
                    f"The Dask cluster has no worker. Waiting {_NO_WORKER_TIMEOUT_SECONDS:g} s for one."
                )
            elif time.monotonic() > deadline:
                raise TimeoutError(f"it had no worker for {_NO_WORKER_TIMEOUT_SECONDS:g} s") from None
        else:
            pending_count -= 1
            yield future


def choose_cluster_device(
    address: str, choose_device: Callable[[], str], on_message: Callable[[str], None]
) -> str:
    """Call `choose_device` on one worker. All must use the result, so that partitions match.

    Raises:
        RssrError: The cluster is unreachable, or a worker has another version of RSSR or lacks the device.
    """
    with _connect(address) as client:
        try:
            digests = set(client.run(compute_code_digest).values())
        except (ImportError, AttributeError):  # The worker's version lacks the function.
            digests = {""}
        if digests - {compute_code_digest()}:
            raise RssrError(f"A worker at {address} has another version of rssr. Install the same on all.")
        (future,) = _iterate_finished(client, [_submit_task(client, choose_device)], on_message)
        return future.result(_CONNECT_TIMEOUT_SECONDS)


def write_partitions_on_cluster(
    address: str,
    job: Job,
    source: DatasetSource,
    partitions: Sequence[Partition],
    on_pixels_done: Callable[[float], None],
    on_message: Callable[[str], None] = _logger.warning,
) -> None:
    """Like `write_partitions`, with one task per partition on the Dask scheduler at `address`.

    A task that fails is retried, and Dask reassigns those of a killed worker.

    Raises:
        RssrError: The cluster is unreachable or has no worker left, or a partition failed every attempt.
            In that case, all other partitions are finished first.
    """
    info, options = job.model.info, replace(job.options, threads=job.options.threads or 1)
    config = WorkerConfig(
        job_id=uuid.uuid4().hex,
        model_name=get_portable_name(info),
        model_digest=info.digest,
        open_source=source.get_opener(),
        create_job=partial(
            Job,
            job.raster_info,
            job.area,
            options,
            device=job.device,
            analysis=job.analysis,
            cutline=job.cutline,
        ),
    )
    done_px, failed_futures = 0, []
    with _connect(address) as client:
        futures = {_submit_task(client, partial(write_partition, config, item)): item for item in partitions}
        for future in _iterate_finished(client, futures, on_message):
            if future.status in ("finished", "lost"):  # A lost result leaves its partition written.
                done_px += futures[future].window.pixel_count
                on_pixels_done(done_px)
            else:
                failed_futures.append(future)
        for future in failed_futures:
            future.result(_CONNECT_TIMEOUT_SECONDS)
    _wait_until_visible(partitions)


def _wait_until_visible(partitions: Sequence[Partition]) -> None:
    """Wait for a network file system that still caches the absence of the workers' files."""
    deadline = time.monotonic() + _VISIBILITY_TIMEOUT_SECONDS
    while partitions := [partition for partition in partitions if not partition.is_complete()]:
        if time.monotonic() > deadline:
            raise RssrError(
                f"A partition that a worker wrote is not visible here: {partitions[0].output.result.path}. "
                "Mount the same storage at the same path on all machines."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)
