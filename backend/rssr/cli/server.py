"""`rssr serve`: run the commands that arrive on standard input in one process, which keeps models loaded."""

from __future__ import annotations

import json
import os
import queue
import threading
from collections.abc import Callable, Sequence

from rssr.cli.console import Console
from rssr.cli.parser import EXIT_INTERRUPTED, EXIT_USAGE, UsageError
from rssr.cli.signals import detach_stdin, exit_now
from rssr.io.gzip_cache import clear_gzip_cache

_COMMANDS = ("upscale", "check", "info", "models", "doctor")


def serve_requests(run_command: Callable[[Sequence[str]], int], idle_timeout_seconds: float) -> None:
    """Answer each line of standard input with its command's events and a `done` event.

    If standard input closes while a request is unanswered, the process exits at once.

    Args:
        run_command: Runs one command line, and returns its exit status.
        idle_timeout_seconds: How long to wait for a request before returning.
    """
    request_queue: queue.Queue[bytes | None] = queue.Queue()
    console, descriptor = Console(as_json=True), detach_stdin()

    def read_requests() -> None:
        with os.fdopen(descriptor, "rb") as stdin:
            for line in filter(bytes.strip, stdin):
                request_queue.put(line)
        if request_queue.unfinished_tasks:
            exit_now(EXIT_INTERRUPTED)
        request_queue.put(None)

    threading.Thread(target=read_requests, daemon=True).start()
    while True:
        try:
            line = request_queue.get(timeout=idle_timeout_seconds)
        except queue.Empty:
            return
        if line is None:
            return
        try:
            status = run_command(_parse_request(line))
        except UsageError as error:
            console.print_error(None, str(error))
            status = EXIT_USAGE
        except SystemExit:  # argparse has printed --help.
            status = 0
        clear_gzip_cache()
        request_queue.task_done()
        console.emit_event("done", "", status=status)


def _parse_request(line: bytes) -> list[str]:
    """Return the command line in `line`, with --json added. Raises UsageError."""
    try:
        arguments = json.loads(line)
    except ValueError:
        arguments = None
    is_string_list = isinstance(arguments, list) and all(isinstance(item, str) for item in arguments)
    if not (is_string_list and arguments and arguments[0] in _COMMANDS):
        raise UsageError(
            f"The request is not a JSON array of strings that starts with one of {', '.join(_COMMANDS)}. "
            'Send a line such as ["info", "scene.tif"].'
        )
    return [arguments[0], "--json", *arguments[1:]]
