"""Background tasks in QGIS's task manager, which report through signals on the main thread."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable
from typing import Any

from qgis.core import QgsApplication, QgsTask
from qgis.PyQt.QtCore import QObject, pyqtSignal

from .errors import CancelledError, PluginError
from .feedback import Feedback, raise_if_cancelled
from .formatting import tr

SHUTDOWN_TIMEOUT_SECONDS = 5.0


class Task(QgsTask):
    """Runs `function` on a worker thread, and is the `Feedback` that `function` reports to."""

    text_changed = pyqtSignal(str)
    ended = pyqtSignal()

    def __init__(self, description: str, function: Callable[[Feedback], object], is_hidden: bool) -> None:
        flags = QgsTask.Flag.CanCancel
        if is_hidden:
            flags |= QgsTask.Flag.CancelWithoutPrompt
            for name in ("Hidden", "Silent"):  # QGIS 3.26 added them.
                flags |= getattr(QgsTask.Flag, name, QgsTask.Flag.CanCancel)
        super().__init__(description, flags)
        self.function = function
        self.result: object = CancelledError()
        self.messages: list[str] = []
        self.run_lock = threading.Lock()

    def setProgressText(self, text: str) -> None:
        """Emit `text_changed` with `text`."""
        self.text_changed.emit(text)

    def pushInfo(self, text: str) -> None:
        """Append `text` to `messages`."""
        self.messages.append(text)

    def run(self) -> bool:
        """Call `function`, and store its return value or exception in `result`."""
        with self.run_lock:
            try:
                raise_if_cancelled(self)
                self.result = self.function(self)
            except (PluginError, CancelledError) as error:
                self.result = error.with_traceback(None)
            except Exception as error:  # QGIS discards exceptions raised on a worker thread.
                message = tr("Unexpected error: {}. The log has details for a bug report.").format(error)
                self.result = PluginError(message, traceback.format_exc())
        return not isinstance(self.result, Exception)

    def finished(self, _succeeded: bool) -> None:
        """Emit `ended`. QGIS calls this on the main thread."""
        self.ended.emit()


class Worker(QObject):
    """Runs one task at a time. Starting a task cancels the previous one and discards its result."""

    progress_changed = pyqtSignal(float)
    text_changed = pyqtSignal(str)
    failed = pyqtSignal(object)
    cancelled = pyqtSignal()
    idle = pyqtSignal()

    def __init__(self, parent: QObject, description: str, is_hidden: bool = False) -> None:
        super().__init__(parent)
        self.description = description
        self.is_hidden = is_hidden
        self.messages: list[str] = []
        self._current_task: Task | None = None
        self._unfinished_tasks: list[Task] = []

    @property
    def is_busy(self) -> bool:
        """Whether a task is running."""
        return self._current_task is not None

    def start(self, function: Callable[[Feedback], Any], on_success: Callable[[Any], None]) -> None:
        """Run `function` in the background, then pass its result to `on_success` on the main thread."""
        self.discard_task()
        task = self._current_task = Task(self.description, function, self.is_hidden)
        self._unfinished_tasks.append(task)
        task.progressChanged.connect(self.progress_changed)
        task.text_changed.connect(self.text_changed)
        task.ended.connect(lambda: self._on_task_ended(task, on_success))
        QgsApplication.taskManager().addTask(task)

    def cancel(self) -> None:
        """Cancel the current task. `cancelled` is emitted when it has stopped."""
        if self._current_task:
            self._current_task.cancel()

    def discard_task(self) -> None:
        """Cancel the current task and discard its result, without emitting a signal."""
        task, self._current_task = self._current_task, None
        if task:
            task.cancel()

    def shut_down(self) -> None:
        """Cancel all tasks, and wait until their subprocesses and temporary files are removed."""
        self.discard_task()
        for task in self._unfinished_tasks:
            if task.run_lock.acquire(timeout=SHUTDOWN_TIMEOUT_SECONDS):
                task.run_lock.release()

    def _on_task_ended(self, task: Task, on_success: Callable[[Any], None]) -> None:
        self._unfinished_tasks.remove(task)
        task.ended.disconnect()
        if task is not self._current_task:
            return
        self._current_task, self.messages = None, task.messages
        try:
            if isinstance(task.result, Exception):
                raise task.result
            on_success(task.result)
        except CancelledError:
            self.cancelled.emit()
        except PluginError as error:
            self.failed.emit(error)
        if not self.is_busy:
            self.idle.emit()
