"""Installation of the private runtime with pip. A new runtime is activated only after it passes a test."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from qgis.PyQt.QtCore import QLockFile

from ..common.errors import PluginError
from ..common.feedback import Feedback
from ..common.formatting import format_file_size, tr
from . import client, installation, interpreter, standalone_python, subprocess_runner
from .pip_network import PipNetworkConfig
from .redaction import redact_credentials
from .results import Diagnosis
from .variants import RuntimeVariant

PIP_OPTIONS = (
    "--only-binary=:all:",
    "--no-input",
    "--no-user",
    "--no-cache-dir",
    "--no-compile",
    "--no-warn-conflicts",
)
PIP_VARIABLES = {
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_PROGRESS_BAR": "off",
}
PROGRESS_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class InstallRequest:
    """The variant to install, and its source: the package index, or a local wheel directory."""

    variant: RuntimeVariant
    network: PipNetworkConfig
    wheel_directory: Path | None = None


def install_runtime(request: InstallRequest, feedback: Feedback) -> Diagnosis:
    """Install, test and activate a runtime. On failure the previous runtime stays active.

    Returns:
        The result of `rssr doctor` in the new runtime.

    Raises:
        PluginError: Another installation is running, the disk is full, or pip or the test failed.
        CancelledError: `feedback` is canceled.
    """
    root = installation.get_runtime_directory()
    try:
        with _lock_and_clean(root):
            _validate_disk_space(root, request.variant)
            # Not `mkdtemp`: on Windows its ACL would lock the user out after an elevated installation.
            packages_directory, temp_directory = (
                root / f"{name}-{secrets.token_hex(4)}" for name in ("py", "tmp")
            )
            packages_directory.mkdir()
            temp_directory.mkdir()
            if standalone_python.IS_REQUIRED:
                _install_python(request, packages_directory, temp_directory, feedback)
            _install_packages(request, packages_directory, temp_directory, feedback)
            feedback.setProgressText(tr("Testing the runtime…"))
            diagnosis = client.diagnose_runtime(
                installation.get_private_runtime(packages_directory), feedback
            )
            installation.activate_runtime(packages_directory, request.variant.name)
    except OSError as error:
        message = tr("The runtime cannot be written to {}: {}. Make that directory writable and try again.")
        raise PluginError(message.format(root, error.strerror)) from error
    return diagnosis


@contextlib.contextmanager
def _lock_and_clean(root: Path) -> Iterator[None]:
    """Hold the lock on `root`, and remove every inactive runtime directory on entry and exit."""

    def remove_inactive_directories() -> None:
        record = installation.read_record()
        for directory in root.iterdir():
            if directory.is_dir() and not (record and directory.name == record.directory):
                # Windows cannot delete open files; the next installation removes them.
                shutil.rmtree(directory, ignore_errors=True)

    root.mkdir(parents=True, exist_ok=True)
    lock = QLockFile(str(root / "lock"))
    lock.setStaleLockTime(0)
    if not lock.tryLock(0) and lock.error() == QLockFile.LockError.LockFailedError:
        raise PluginError(tr("Another QGIS window is installing the runtime. Wait until it has finished."))
    try:
        remove_inactive_directories()
        yield
    finally:
        remove_inactive_directories()
        lock.unlock()


def _validate_disk_space(root: Path, variant: RuntimeVariant) -> None:
    required_bytes = variant.download_bytes + variant.installed_bytes
    free_bytes = shutil.disk_usage(root).free
    if free_bytes < required_bytes:
        message = tr("The runtime needs {} in {}, where only {} is free. Free some space and try again.")
        raise PluginError(
            message.format(format_file_size(required_bytes), root, format_file_size(free_bytes))
        )


def _create_environment(
    request: InstallRequest, temp_directory: Path, is_qgis_python: bool
) -> dict[str, str]:
    """Return the environment of pip and uv, which read the same proxy and certificate variables."""
    environment = interpreter.create_environment(is_qgis_python) | PIP_VARIABLES
    environment |= request.network.create_environment(temp_directory)
    return environment | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temp_directory))


def _install_python(
    request: InstallRequest, packages_directory: Path, temp_directory: Path, feedback: Feedback
) -> None:
    """Install a standalone Python. QGIS's can still run pip, and uv is a separate executable."""
    feedback.setProgressText(tr("Installing Python {}…").format(standalone_python.VERSION))
    environment = _create_environment(request, temp_directory, is_qgis_python=True)
    if request.wheel_directory:
        command = standalone_python.prepare_extraction(request.wheel_directory, packages_directory)
    else:
        uv_directory = temp_directory / "uv"
        pip_command = _get_pip_command(temp_directory, environment, feedback)
        pip_command += ["install", *PIP_OPTIONS, "--target", str(uv_directory), "uv"]
        _run_step(request, pip_command, environment, feedback)
        command = standalone_python.get_download_command(uv_directory, packages_directory)
    _run_step(request, command, _create_environment(request, temp_directory, is_qgis_python=False), feedback)


def _install_packages(
    request: InstallRequest, packages_directory: Path, temp_directory: Path, feedback: Feedback
) -> None:
    python = standalone_python.find_python(packages_directory)
    environment = _create_environment(request, temp_directory, is_qgis_python=python is None)
    command = (
        [str(python), "-m", "pip"] if python else _get_pip_command(temp_directory, environment, feedback)
    )
    command += ["install", *PIP_OPTIONS, "--target", str(packages_directory)]
    if request.wheel_directory:
        command += ["--no-index", "--find-links", request.wheel_directory.resolve().as_uri()]

    # Older pip has no machine-readable progress, so measure the size of its temporary directory.
    total_bytes = request.variant.installed_bytes + (
        0 if request.wheel_directory else request.variant.download_bytes
    )
    percent, measured_at = 0.0, 0.0

    def update_progress() -> None:
        nonlocal percent, measured_at
        if time.monotonic() - measured_at > PROGRESS_INTERVAL_SECONDS:
            percent = max(percent, min(95.0, 100 * _get_directory_size(temp_directory) / total_bytes))
            measured_at = time.monotonic()
            feedback.setProgress(percent)

    def on_output_line(line: str) -> None:
        if match := re.match(r"Collecting ([\w.-]+)", line):
            feedback.setProgressText(tr("Downloading {}…").format(match[1]))
        elif line.startswith("Installing collected"):
            feedback.setProgressText(tr("Unpacking…"))

    requirements = ["-r", str(installation.get_requirements_path(request.variant.name))]
    requirements += request.variant.extra_requirements
    _run_step(request, [*command, *requirements], environment, feedback, on_output_line, update_progress)
    # WebGPU has no wheel for some systems, and a wheel directory or a mirror may lack it. The runtime works
    # without it, so pip's exit status is ignored.
    webgpu_requirements = ["--no-deps", "-r", str(installation.get_requirements_path("webgpu"))]
    subprocess_runner.run_process([*command, *webgpu_requirements], environment, feedback, on_output_line)


def _run_step(
    request: InstallRequest,
    command: Sequence[str],
    environment: dict[str, str],
    feedback: Feedback,
    on_line: Callable[[str], object] = lambda line: None,
    on_idle: Callable[[], object] = lambda: None,
) -> None:
    """Run `command` as `run_process` does, and raise `PluginError` with the cause if it fails."""
    output: list[str] = []

    def record_line(line: str) -> None:
        output.append(line)
        on_line(line)

    process = subprocess_runner.run_process(command, environment, feedback, record_line, on_idle)
    if process.status:
        details = request.network.redact_password("\n".join([*output, process.stderr]))
        cause = explain_install_error(details, request.wheel_directory)
        raise PluginError(tr("The runtime was not installed. {}").format(cause), redact_credentials(details))


def _get_pip_command(temp_directory: Path, environment: dict[str, str], feedback: Feedback) -> list[str]:
    """Return the pip command. If QGIS's Python has no pip, a temporary virtual environment provides it."""
    python = installation.find_qgis_python()
    if not importlib.util.find_spec("pip"):
        process = subprocess_runner.run_process(
            [str(python), "-m", "venv", str(temp_directory / "venv")], environment, feedback
        )
        if process.status:
            message = tr(
                "QGIS's Python has no pip. Install the system package python3-pip, or choose a custom Python "
                "on RSSR's Runtime page."
            )
            raise PluginError(message, process.stderr)
        python = temp_directory / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    return [str(python), "-m", "pip"]


def _get_directory_size(directory: Path) -> int:
    size_bytes = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(OSError):  # pip moves files during the scan.
                size_bytes += Path(parent, name).lstat().st_size
    return size_bytes


def explain_install_error(output: str, wheel_directory: Path | None) -> str:
    """Return the cause and the remedy of the failure in the `output` of pip or uv."""
    proxy_page = tr("Settings > Options > Network")
    causes = {
        r"No space left|Errno 28": tr("The disk is full. Free some space and try again."),
        r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate": tr(
            "The download server's certificate is not trusted. If your organisation inspects traffic, import "
            "its certificate authority under Settings > Options > Authentication."
        ),
        r"SOCKS support": tr("pip cannot use a SOCKS proxy here. Set an HTTP proxy under {}.").format(
            proxy_page
        ),
        r"ProxyError|tunnel error|\b407\b": tr(
            "The proxy rejected the download. Check its address, user and password under {}."
        ).format(proxy_page),
        r"(Connection|Protocol|NameResolution)Error|Timeout|timed out|IncompleteRead|Failed to download": tr(
            "The download failed. Check the connection and the proxy under {}, or install from a "
            "wheel directory."
        ).format(proxy_page),
    }
    for pattern, cause in causes.items():
        if re.search(pattern, output):
            return cause
    if missing := re.search(r"No matching distribution found for (\S+)", output):
        python_tag = installation.get_python_tag()
        if standalone_python.IS_REQUIRED:
            python_tag = f"{standalone_python.VERSION} {platform.machine()}"
        if wheel_directory:
            message = tr("The directory contains no wheel of {} for Python {}: {}. Add it and try again.")
            return message.format(missing[1], python_tag, wheel_directory)
        message = tr("{} is not published for Python {}. Choose a custom Python on RSSR's Runtime page.")
        return message.format(missing[1], python_tag)
    return tr("The log has the installer's output. Try again, or install from a wheel directory.")
