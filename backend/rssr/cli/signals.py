"""Process-level set-up for the command line: signals, standard input and standard error."""

from __future__ import annotations

import faulthandler
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from pathlib import Path


def exit_now(status: int) -> None:
    """Exit without unwinding, because a running tile or closing a large partial file can take long."""
    try:
        # Imported here so that the signal handlers are installed before GDAL loads.
        import rssr.io.atomic

        rssr.io.atomic.abort_staged_outputs()
        print("rssr: Stopped.", file=sys.stderr, flush=True)
    finally:  # The parent process may have closed the pipe.
        os._exit(status)


def _exit_after(blocking_read: Callable[[], bytes], status: int) -> None:
    def wait_and_exit() -> None:
        with suppress(OSError):
            blocking_read()
        exit_now(status)

    threading.Thread(target=wait_and_exit, daemon=True).start()


def exit_on_signal(status: int) -> None:
    """Exit with `status` on SIGINT or SIGTERM, even while the main thread is inside GDAL."""
    # Python runs handlers only on the main thread, but writes to this socket as the signal arrives.
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    _exit_after(lambda: receiver.recv(1), status)


def detach_stdin() -> int:
    """Move standard input to a new file descriptor, and return that."""
    # On Windows, a DLL that inspects descriptor 0 as it loads would wait for a pending read of it.
    descriptor = os.dup(0)
    with Path(os.devnull).open("rb") as devnull:
        os.dup2(devnull.fileno(), 0)
    return descriptor


def exit_on_stdin(status: int) -> None:
    """Exit with `status` when standard input receives data or closes."""
    descriptor = detach_stdin()
    _exit_after(lambda: os.read(descriptor, 1), status)


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard the standard error of C libraries, where libtiff repeats an error for every block."""
    with os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="backslashreplace") as stderr:
        with Path(os.devnull).open("wb") as devnull:
            os.dup2(devnull.fileno(), 2)
        faulthandler.enable(stderr)
        try:
            with redirect_stderr(stderr):
                yield
        finally:
            faulthandler.disable()
            os.dup2(stderr.fileno(), 2)


@contextmanager
def control_process(status: int, watch_stdin: bool, verbose: bool) -> Iterator[None]:
    """Exit with `status` on a signal or, if `watch_stdin`, on input. Only `verbose` keeps native stderr."""
    exit_on_signal(status)
    if watch_stdin:
        exit_on_stdin(status)
    with nullcontext() if verbose else suppress_native_stderr():
        yield
