"""A long-running `rssr serve` process, which keeps its models loaded between requests."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Sequence

from ..common.feedback import Feedback, raise_if_cancelled
from .installation import Runtime
from .subprocess_runner import POLL_INTERVAL_SECONDS, Process, ProcessResult

MAX_CANCELLED_SECONDS = 1.0
"""A canceled request may run until it is this old, since a new process would take about as long."""
DONE_PREFIX = '{"event": "done"'


class Server:
    """Runs one request at a time, and starts the process when there is none. It is thread-safe."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._runtime: Runtime | None = None
        self._request_lock, self._process_lock = threading.Lock(), threading.Lock()

    def run_request(
        self, runtime: Runtime, arguments: Sequence[str], feedback: Feedback, on_line: Callable[[str], object]
    ) -> ProcessResult:
        """Run the command `arguments` in `runtime`, and pass each line of its output to `on_line`.

        Returns:
            The status of the command, or of the process if it crashed.

        Raises:
            PluginError: The process cannot be started.
            CancelledError: `feedback` is canceled.
        """
        while not self._request_lock.acquire(timeout=POLL_INTERVAL_SECONDS):
            raise_if_cancelled(feedback)
        try:
            while True:
                previous_process = self._process
                process = self._get_process(runtime, feedback)
                status = _send_request(process, arguments, feedback, on_line)
                raise_if_cancelled(feedback)
                if status is not None:
                    return ProcessResult(status, process.get_stderr())
                result = process.stop()
                # A reused process may have ended, as by its idle timeout, just as the request was sent.
                if process is not previous_process:
                    return result
        finally:
            self._request_lock.release()

    def stop(self) -> None:
        """End the process. Cancel any request first; a later request starts a new process."""
        with self._process_lock:
            if self._process:
                self._process.stop()

    def _get_process(self, runtime: Runtime, feedback: Feedback) -> Process:
        with self._process_lock:
            raise_if_cancelled(feedback)
            if self._process and not (runtime == self._runtime and self._process.is_running):
                self._process.stop()
                self._process = None
            if self._process is None:
                self._process = Process([*runtime.get_command(), "serve"], runtime.get_environment())
                self._runtime = runtime
            return self._process


def _send_request(
    process: Process, arguments: Sequence[str], feedback: Feedback, on_line: Callable[[str], object]
) -> int | None:
    """Return the status of the request, or None if `process` ended or had to be stopped."""
    deadline, status = time.monotonic() + MAX_CANCELLED_SECONDS, None
    try:
        process.write_line(json.dumps(list(arguments)))
        for line in process.iterate_lines():
            if line and line.startswith(DONE_PREFIX):
                status = int(json.loads(line)["status"])
                break
            if feedback.isCanceled():
                if time.monotonic() > deadline:
                    break
            elif line is not None:
                on_line(line)
    finally:
        if status is None:
            process.stop()
    return status
