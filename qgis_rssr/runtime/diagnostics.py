"""A plain-text description of the computer, the runtime and the last error, for bug reports."""

from __future__ import annotations

import os
import platform
from pathlib import Path

from osgeo import gdal
from qgis.core import Qgis
from qgis.PyQt.QtCore import qVersion
from qgis.utils import pluginMetadata

from ..common.errors import PluginError
from ..common.feedback import Feedback
from . import installation, subprocess_runner, variants, windows
from .pip_network import PipNetworkConfig
from .redaction import redact_credentials


def collect_diagnostics(network: PipNetworkConfig, last_error: PluginError | None, feedback: Feedback) -> str:
    """Return the report, without credentials or the home directory. This blocks while `rssr doctor` runs."""
    record = installation.read_record()
    facts = {
        "Plugin": pluginMetadata(__name__.partition(".")[0], "version"),
        "QGIS": f"{Qgis.version()} (Qt {qVersion()}, Python {platform.python_version()})",
        "QGIS's GDAL": gdal.__version__,
        "System": f"{platform.platform()}, {os.cpu_count()} logical CPUs",
        "NVIDIA GPU": variants.find_gpu(feedback),
        "Outdated C++ runtime": windows.is_cpp_runtime_outdated(),
        "Proxy": network.proxy_url.partition(":")[0] or None,
        "Private runtime": record and f"{record.variant}, {record.python}",
        "Custom Python": installation.get_custom_python() or None,
    }
    sections = ["\n".join(f"{name}: {value}" for name, value in facts.items()), _run_doctor(feedback)]
    if last_error:
        sections.append(f"Last error: {last_error}\n{last_error.details}")
    text = network.redact_password("\n\n".join(section.strip() for section in sections))
    return redact_credentials(text).replace(f"{Path.home()}{os.sep}", f"~{os.sep}")


def _run_doctor(feedback: Feedback) -> str:
    lines: list[str] = []
    try:
        runtime = installation.get_current_runtime()
        process = subprocess_runner.run_process(
            [*runtime.get_command(), "doctor"], runtime.get_environment(), feedback, lines.append
        )
    except PluginError as error:
        return str(error)
    return "\n".join([f"rssr doctor (status {process.status})", *lines, process.stderr])
