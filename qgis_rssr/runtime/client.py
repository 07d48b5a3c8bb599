"""A client of the `rssr` command line, with one function for each command.

Each function blocks, and reports progress to `feedback`. It raises `PluginError` if the backend reports an
error or crashes, and `CancelledError` if `feedback` is canceled.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..common.errors import PluginError
from ..common.feedback import Feedback
from ..common.formatting import format_duration, tr
from .installation import Runtime
from .results import (
    CheckResult,
    Diagnosis,
    Event,
    Model,
    RasterDescription,
    UpscaleResult,
    parse_check_result,
    parse_model,
    parse_raster_description,
    parse_upscale_result,
)
from .server import Server
from .subprocess_runner import ProcessResult, run_process

KILL_TIMEOUT_SECONDS = 1.0
USAGE_ERROR_STATUS = 2


def run_upscale(
    runtime: Runtime, arguments: Sequence[str], feedback: Feedback, server: Server | None = None
) -> UpscaleResult:
    """Run `rssr upscale` with `arguments`, which name one input, in `server` or else in a new process."""
    (event,) = _run_command(runtime, ["upscale", "--watch-stdin", *arguments], feedback, "result", server)
    return parse_upscale_result(event)


def run_check(runtime: Runtime, arguments: Sequence[str], feedback: Feedback) -> CheckResult:
    """Run `rssr check` with `arguments`."""
    (event,) = _run_command(runtime, ["check", "--watch-stdin", *arguments], feedback, "check")
    return parse_check_result(event)


def describe_raster(runtime: Runtime, arguments: Sequence[str], feedback: Feedback) -> RasterDescription:
    """Run `rssr info` with `arguments`."""
    (event,) = _run_command(runtime, ["info", *arguments], feedback, "info")
    return parse_raster_description(event)


def diagnose_runtime(runtime: Runtime, feedback: Feedback, skip_gpu: bool = False) -> Diagnosis:
    """Run `rssr doctor`. A runtime without a working device is an error."""
    (event,) = _run_command(runtime, ["doctor", *["--skip-gpu"] * skip_gpu], feedback, "doctor")
    if not event["device"]:
        raise PluginError(" ".join(event["problems"]), json.dumps(event))
    return Diagnosis(event["device"], frozenset(event["drivers"]), tuple(event["problems"]))


def list_bundled_models(runtime: Runtime, feedback: Feedback) -> list[Model]:
    """Return the bundled models."""
    events = _run_command(runtime, ["models"], feedback, "model")
    return [parse_model(event, event["name"]) for event in events]


def measure_cost_factor(runtime: Runtime, feedback: Feedback) -> float:
    """Return the factor that converts the bundled models' stated costs to this CPU."""
    (event,) = _run_command(runtime, ["models", "--measure"], feedback, "speed")
    return float(event["cost_factor"])


def describe_model(runtime: Runtime, path: str, feedback: Feedback) -> Model:
    """Return the custom bundle or ONNX model at `path`."""
    (event,) = _run_command(runtime, ["models", "--", path], feedback, "model")
    return parse_model(event, path)


def _run_command(
    runtime: Runtime,
    arguments: Sequence[str],
    feedback: Feedback,
    result_type: str,
    server: Server | None = None,
) -> list[Event]:
    """Run one command, forward its progress and messages, and return its events of type `result_type`."""
    result_events: list[Event] = []
    error_messages: list[str] = []

    def on_line(line: str) -> None:
        try:
            event = json.loads(line)
            event_type = event["event"]
        except (ValueError, TypeError, KeyError):
            return  # Native libraries may also write to standard output.
        if event_type == "progress":
            feedback.setProgress(100 * event["fraction"])
            if event.get("seconds_left") is not None:
                feedback.setProgressText(tr("{} left").format(format_duration(event["seconds_left"])))
        elif event_type == "message":
            feedback.pushInfo(event["text"])
        elif event_type == "error":
            error_messages.append(event["text"])
        elif event_type == result_type:
            result_events.append(event)

    if server:
        process = server.run_request(runtime, arguments, feedback, on_line)
    else:
        command = [*runtime.get_command(), arguments[0], "--json", *arguments[1:]]
        timeout = KILL_TIMEOUT_SECONDS if "--watch-stdin" in arguments else 0.0
        process = run_process(
            command, runtime.get_environment(), feedback, on_line, kill_timeout_seconds=timeout
        )
    if result_events:
        return result_events
    details = f"{['rssr', *arguments]} exited with status {process.status}\n{process.stderr}"
    raise PluginError(error_messages[0] if error_messages else _explain_crash(runtime, process), details)


def _explain_crash(runtime: Runtime, process: ProcessResult) -> str:
    last_line = process.stderr.strip().rpartition("\n")[2]
    if process.status == USAGE_ERROR_STATUS and last_line:
        return last_line
    if "Team IDs" in process.stderr:
        return tr(
            "macOS does not let QGIS's Python load the runtime. Repair the runtime on RSSR's Runtime page, "
            "which installs a separate Python."
        )
    if last_line.startswith(("ModuleNotFoundError", "ImportError")):
        if runtime.packages_directory:
            return tr("The runtime is damaged ({}). Repair it on RSSR's Runtime page.").format(last_line)
        message = tr("This Python lacks a package ({}): {}. Install it there, or use RSSR's private runtime.")
        return message.format(last_line, runtime.python)
    message = tr(
        "The backend stopped unexpectedly (status {}). It may have run out of memory: try a smaller area or "
        "the CPU. If it happens again, repair the runtime on RSSR's Runtime page."
    )
    return message.format(process.status)
