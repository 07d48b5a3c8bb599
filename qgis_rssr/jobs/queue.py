"""The queue of upscale jobs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from pathlib import Path

from qgis.PyQt.QtCore import QObject, pyqtSignal

from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.tasks import Worker
from ..runtime.installation import Runtime
from ..runtime.results import Model, UpscaleResult
from .estimates import update_speed_factor
from .upscale import Job, run_job


class JobQueue(QObject):
    """Runs jobs in order, in the background. A failed job is skipped; canceling `worker` clears them."""

    job_started = pyqtSignal()
    job_succeeded = pyqtSignal(object, object, list)
    """The `Job`, its `UpscaleResult`, and the backend's messages."""
    job_failed = pyqtSignal(object)
    """A `PluginError` whose message names the job's layer."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._entries: deque[tuple[Job, Model, Runtime]] = deque()
        self.worker = Worker(self, tr("RSSR: upscaling"))
        self.worker.failed.connect(self._on_job_failed)
        self.worker.cancelled.connect(self._entries.clear)

    @property
    def jobs(self) -> list[Job]:
        """The running job, followed by the waiting jobs."""
        return [job for job, _, _ in self._entries]

    @property
    def reserved_paths(self) -> list[Path]:
        """The output paths of all queued jobs."""
        return [path for job in self.jobs for path in job.list_outputs()]

    @property
    def is_busy(self) -> bool:
        """Whether a job is running."""
        return self.worker.is_busy

    def add_jobs(self, jobs: Iterable[Job], model: Model, runtime: Runtime) -> None:
        """Append `jobs`, which run `model` in `runtime`, and start the first if the queue is idle."""
        self._entries.extend((job, model, runtime) for job in jobs)
        if not self.is_busy:
            self._start_next_job()

    def _start_next_job(self) -> None:
        if self._entries:
            job, _, runtime = self._entries[0]
            self.job_started.emit()
            self.worker.start(lambda feedback: run_job(job, runtime, feedback), self._on_job_succeeded)

    def _on_job_succeeded(self, result: UpscaleResult) -> None:
        job, model, _ = self._entries.popleft()
        update_speed_factor(job, model, result.seconds)
        self.job_succeeded.emit(job, result, self.worker.messages)
        self._start_next_job()

    def _on_job_failed(self, error: PluginError) -> None:
        job, _, _ = self._entries.popleft()
        name = job.source.name
        message = str(error) if name in str(error) else tr("{} (Layer: {})").format(error, name)
        self.job_failed.emit(PluginError(message, error.details))
        self._start_next_job()
