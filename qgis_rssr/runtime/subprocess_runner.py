"""A cancelable subprocess with line-by-line output. Calls block, so make them on a worker thread."""

from __future__ import annotations

import contextlib
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from ..common.errors import PluginError
from ..common.feedback import Feedback, raise_if_cancelled
from ..common.formatting import tr

POLL_INTERVAL_SECONDS = 0.05
MAX_STDERR_LINES = 200
NO_CONSOLE_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # Defined only on Windows.


@dataclass(frozen=True)
class ProcessResult:
    """The exit status of a process, and the last lines of its standard error."""

    status: int
    stderr: str


class Process:
    """A started `command`, with the complete `environment`. Raises PluginError if it cannot be started."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            self._popen = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                creationflags=NO_CONSOLE_WINDOW,
            )
        except OSError as error:
            message = tr("Python cannot be started ({}): {}. Choose another on RSSR's Runtime page.")
            raise PluginError(message.format(error.strerror, command[0])) from error
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._stderr_lines: deque[str] = deque(maxlen=MAX_STDERR_LINES)
        self._readers = [
            _start_reader(self._popen.stdout, self._lines.put),
            _start_reader(self._popen.stderr, self._stderr_lines.append),
        ]

    @property
    def is_running(self) -> bool:
        """Whether the process has not exited."""
        return self._popen.poll() is None

    def get_stderr(self) -> str:
        """Return the last lines of standard error."""
        return "\n".join(self._stderr_lines.copy())

    def write_line(self, line: str) -> None:
        """Send `line` to standard input, unless the process has ended or was stopped."""
        with contextlib.suppress(OSError, ValueError):
            print(line, file=self._popen.stdin, flush=True)

    def iterate_lines(self) -> Iterator[str | None]:
        """Yield each line of standard output until the process ends, and None for each silent interval."""
        readers = self._readers
        while self.is_running or any(reader.is_alive() for reader in readers) or not self._lines.empty():
            try:
                yield self._lines.get(timeout=POLL_INTERVAL_SECONDS)
            except queue.Empty:
                yield None

    def stop(self, kill_timeout_seconds: float = 0.0) -> ProcessResult:
        """Close standard input, and kill the process unless it exits within `kill_timeout_seconds`."""
        if self._popen.stdin:
            with contextlib.suppress(OSError):
                self._popen.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(kill_timeout_seconds)
        self._popen.kill()
        return ProcessResult(self._popen.wait(), self.get_stderr())


def run_process(
    command: Sequence[str],
    environment: Mapping[str, str],
    feedback: Feedback,
    on_line: Callable[[str], object] = lambda line: None,
    on_idle: Callable[[], object] = lambda: None,
    kill_timeout_seconds: float = 0.0,
) -> ProcessResult:
    """Run a command to completion. The process never outlives the call.

    Args:
        command: The program and its arguments.
        environment: The complete environment of the process.
        feedback: Signals cancellation, which closes the process's standard input. Unlike a signal, this also
            works on Windows.
        on_line: Called with each line of standard output.
        on_idle: Called when a poll interval passes without output.
        kill_timeout_seconds: The time from closing standard input until the process is killed.

    Raises:
        PluginError: The program cannot be started.
        CancelledError: `feedback` is canceled.
    """
    raise_if_cancelled(feedback)
    process = Process(command, environment)
    try:
        for line in process.iterate_lines():
            raise_if_cancelled(feedback)
            if line is None:
                on_idle()
            else:
                on_line(line)
    finally:
        result = process.stop(kill_timeout_seconds)
    return result


def _start_reader(stream: IO[str] | None, on_line: Callable[[str], None]) -> threading.Thread:
    def read_lines(stream: IO[str]) -> None:
        with stream:
            for line in stream:
                on_line(line.rstrip("\n"))

    reader = threading.Thread(target=read_lines, args=(stream,), daemon=True)
    reader.start()
    return reader
