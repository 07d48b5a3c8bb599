"""The subcommands. NumPy, GDAL and ONNX Runtime are imported only by the commands that need them."""

from __future__ import annotations

import argparse
import atexit
import gc
import logging
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

from rssr.cli.console import Console
from rssr.cli.input_patterns import expand_patterns
from rssr.cli.output_paths import get_output_paths
from rssr.cli.parser import EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_USAGE, UsageError, create_parser
from rssr.cli.progress import track_progress
from rssr.errors import RssrError
from rssr.options import Options, create_options
from rssr.version import __version__

_MAX_IDLE_TIMEOUT_SECONDS = 86_400
_GC_THRESHOLD = 100_000  # In allocations. At the default, collections take 7% of the import time.
_logger = logging.getLogger("rssr")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `rssr` command as the owner of the process, and return its exit status."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and tiles have their own.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # Garbage collection at exit would take 10% of a small job's time.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return run_command(sys.argv[1:] if argv is None else argv, owns_process=True)


def run_command(argv: Sequence[str], *, owns_process: bool = False) -> int:
    """Parse and run one command.

    Args:
        argv: The arguments, without the program name.
        owns_process: Whether to take over the process's signals, standard input and native standard error.

    Returns:
        The exit status. Errors are printed, not raised.
    """
    commands = {
        "upscale": _run_upscale,
        "check": _run_check,
        "info": _run_info,
        "models": _run_models,
        "doctor": _run_doctor,
        "serve": _run_serve,
    }
    try:
        arguments = create_parser().parse_args(argv, argparse.Namespace(owns_process=owns_process))
        if arguments.verbose:
            logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
            _logger.setLevel(logging.DEBUG)
            _logger.debug("rssr %s, Python %s, %s", __version__, platform.python_version(), sys.platform)
        return commands[arguments.command](arguments, Console(arguments.json))
    except RssrError as error:
        _logger.debug("The command failed.", exc_info=True)
        Console(as_json="--json" in argv).print_error(None, str(error))
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def _get_settings(arguments: argparse.Namespace, *extra_names: str) -> dict[str, Any]:
    """Return the API keywords that `arguments` set. Invalid options raise here, before any slow import."""
    create_options(vars(arguments))
    names = [*(option.name for option in fields(Options)), *extra_names]
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _enter_job_context(arguments: argparse.Namespace) -> AbstractContextManager[None]:
    if not arguments.owns_process:
        return nullcontext()
    from rssr.cli.signals import control_process

    return control_process(EXIT_INTERRUPTED, getattr(arguments, "watch_stdin", False), arguments.verbose)


def _get_single_source(arguments: argparse.Namespace) -> str | list[str]:
    names = expand_patterns(arguments.inputs)
    if len(names) > 1 and not arguments.stack:
        raise UsageError(
            f"rssr {arguments.command} takes one input, but got {len(names)}. Pass one, or add --stack."
        )
    return names if arguments.stack else names[0]


def _get_source_name(source: str | list[str]) -> str:
    return source if isinstance(source, str) else " + ".join(source)


def _list_input_files(names: Sequence[str]) -> set[Path]:
    """Return the files of all inputs. An unreadable one is reported when its turn comes."""
    from rssr.io.inputs import InputSpec, resolve_input

    paths: set[Path] = set()
    for name in names:
        spec = InputSpec(name)
        with suppress(RssrError):
            spec = resolve_input(name, Options(), lambda _: None)
        paths |= spec.list_files()
    return paths


def _run_upscale(arguments: argparse.Namespace, console: Console) -> int:
    settings = _get_settings(
        arguments, "overwrite", "cog", "external_overviews", "scheduler", "survey", "cutline"
    )
    names = expand_patterns(arguments.inputs)
    sources = names[:1] if arguments.stack else names  # A stack's output is named after its first input.
    destinations = get_output_paths(sources, arguments.output)
    uncertainties = get_output_paths(sources, arguments.uncertainty) if arguments.uncertainty else []
    with _enter_job_context(arguments):
        from rssr.api import upscale
        from rssr.cli.batch import BatchItem, run_batch
        from rssr.inference.devices import choose_device
        from rssr.pipeline.preparation import resolve_job_model

        protected_paths: set[Path] = set()
        thread_count = 1
        if len(sources) > 1:  # An error that would affect every input is reported once.
            model, options = resolve_job_model(settings, bool(uncertainties))
            # Concurrent inputs would multiply a sampler's or a GPU's memory, or share one patch cache.
            if choose_device(options.device) == "cpu" and not (
                model.info.is_stochastic or settings.keys() & {"scheduler", "survey"}
            ):
                thread_count = options.thread_count
            if any(map(os.path.lexists, destinations + uncertainties)):
                protected_paths = _list_input_files(sources)
        items = [
            BatchItem(
                source,
                partial(
                    upscale,
                    names if arguments.stack else source,
                    destinations[index],
                    uncertainty=uncertainties[index] if uncertainties else None,
                    keep=protected_paths,
                    **settings,
                ),
            )
            for index, source in enumerate([_get_source_name(names)] if arguments.stack else names)
        ]
        return 0 if run_batch(items, console, thread_count) else EXIT_FAILURE


def _run_check(arguments: argparse.Namespace, console: Console) -> int:
    source, settings = _get_single_source(arguments), _get_settings(arguments, "models", "sheet", "overwrite")
    name = _get_source_name(source)
    on_message = partial(console.print_message, name)
    with _enter_job_context(arguments):
        from rssr.api import check

        with track_progress(partial(console.print_progress, name)) as on_progress:
            report = check(source, on_progress=on_progress, on_message=on_message, **settings)
        console.print_report(report)
    return 0


def _run_info(arguments: argparse.Namespace, console: Console) -> int:
    source, options = _get_single_source(arguments), create_options(vars(arguments))
    on_message = partial(console.print_message, _get_source_name(source))
    from rssr.cli.overview_text import format_overview
    from rssr.io.inputs import resolve_input
    from rssr.io.overview import describe_input

    overview = describe_input(resolve_input(source, options, on_message), options, on_message)
    text = format_overview(overview)
    console.emit_event("info", text, **asdict(overview), text=text)
    return 0


def _run_models(arguments: argparse.Namespace, console: Console) -> int:
    from rssr.inference.bundle import DEFAULT_MODEL, list_bundles
    from rssr.inference.loader import create_model, load_model

    infos = [] if arguments.paths else [create_model(bundle).info for bundle in list_bundles()]
    for path in arguments.paths:
        try:
            infos.append(load_model(path).info)
        except RssrError as error:
            console.print_error(path, str(error))
    for info in infos:
        scales = " ".join(f"x{scale}" for scale in info.scales)
        console.emit_event(
            "model",
            f"{info.name:<10} {scales:<9} {info.summary}",
            name=info.name,
            version=info.version,
            summary=info.summary,
            scales=list(info.scales),
            default=info.name == DEFAULT_MODEL and not arguments.paths,
            samples=info.is_stochastic,
            steps=info.default_steps,
            bands_per_pass=info.bands_per_pass,
            core_seconds_per_megapixel=info.core_seconds_per_megapixel,
            takes_sharpness=info.takes_sharpness,
            needs_input_range=info.needs_input_range,
            path=info.path,
        )
    if arguments.measure:
        from rssr.pipeline.cost_measurement import measure_cost_factor

        factor = round(measure_cost_factor(), 3)
        console.emit_event("speed", f"This CPU takes {factor:.2g} times the stated cost.", cost_factor=factor)
    return EXIT_FAILURE if len(infos) < len(arguments.paths) else 0


def _run_doctor(arguments: argparse.Namespace, console: Console) -> int:
    import numpy

    from rssr.inference.bundle import list_bundles
    from rssr.io.environment import get_library_versions, list_drivers
    from rssr.pipeline.device_choice import describe_devices

    runtime = describe_devices(runs_trials=not arguments.skip_gpu)
    problems, models = list(runtime["problems"]), []
    try:
        models = [bundle.manifest.name for bundle in list_bundles()]
    except RssrError as error:
        problems.append(str(error))
    summary = {
        "rssr": __version__,
        "python": platform.python_version(),
        "numpy": numpy.__version__,
        **get_library_versions(),
        "device": runtime["device"],
        "models": models,
    }
    details = {f"runtime {key}": value for key, value in runtime.items() if key not in ("device", "problems")}
    lines = [f"{key}: {_format_value(value)}" for key, value in {**summary, **details}.items()]
    lines += [f"Problem: {problem}" for problem in problems] or ["No problems found."]
    console.emit_event(
        "doctor", "\n".join(lines), **summary, drivers=list_drivers(), runtime=runtime, problems=problems
    )
    return EXIT_FAILURE if problems else 0


def _run_serve(arguments: argparse.Namespace, console: Console) -> int:
    from rssr.cli.server import serve_requests

    if not 0 < arguments.idle_timeout <= _MAX_IDLE_TIMEOUT_SECONDS:
        raise RssrError(
            f"--idle-timeout is {arguments.idle_timeout:g}. Use a positive number of seconds, up to "
            f"{_MAX_IDLE_TIMEOUT_SECONDS}."
        )
    with _enter_job_context(arguments):
        serve_requests(run_command, arguments.idle_timeout)
    return 0


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key} {item}" for key, item in value.items()]
    return ", ".join(value) if isinstance(value, (list, tuple)) and value else str(value or "none")
