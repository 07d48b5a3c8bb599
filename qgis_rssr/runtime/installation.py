"""The active runtime, and the record of the private runtime's installation.

`installed.json`, in the runtime directory, names the active subdirectory and is replaced atomically, so an
interrupted installation leaves the previous runtime working. A record without a `format` key is format 1.
"""

from __future__ import annotations

import json
import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from qgis.core import QgsApplication

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.resources import BACKEND_DIRECTORY
from . import interpreter, standalone_python, windows
from .requirements import find_unmet_requirements

RECORD_NAME = "installed.json"
RECORD_FORMAT = 1
STORED_KEYS = {
    "directory": "folder",
    "variant": "flavour",
    "python": "python",
    "requirements": "requirements",
}
"""The key in `installed.json` of each field of `InstallationRecord`."""


class MissingRuntimeError(PluginError):
    """No usable runtime is installed."""


@dataclass(frozen=True)
class Runtime:
    """A Python with a private package directory, or a custom Python with its own packages."""

    python: Path
    packages_directory: Path | None = None

    def get_command(self) -> list[str]:
        """Return the command that starts the backend's command line."""
        options = ["-S"] if self.packages_directory else []
        return [str(self.python), *options, "-c", interpreter.format_launch_code()]

    def get_environment(self) -> dict[str, str]:
        """Return the environment of the backend process."""
        python_path = os.pathsep.join(map(str, filter(None, (BACKEND_DIRECTORY, self.packages_directory))))
        if self.packages_directory:
            environment = interpreter.create_environment(
                not self.python.is_relative_to(self.packages_directory)
            )
        else:
            environment = interpreter.remove_osgeo4w_from_path(
                interpreter.create_environment(False), self.python
            )
        return {**environment, "PYTHONPATH": python_path}


@dataclass(frozen=True)
class InstallationRecord:
    """The private runtime's subdirectory and variant, and its Python tag and requirements."""

    directory: str
    variant: str
    python: str
    requirements: str


def get_runtime_directory() -> Path:
    """Return `<profile>/rssr/runtime`, or on Windows its non-roaming equivalent unless it is in use."""
    directory = Path(QgsApplication.qgisSettingsDirPath(), "rssr", "runtime")
    is_in_use = (directory / RECORD_NAME).is_file()
    return (directory if is_in_use else windows.get_non_roaming_directory(directory)).resolve()


def get_python_tag() -> str:
    """Return the Python version and CPU architecture, which determine the compatible wheels."""
    return "{}.{} {}".format(*sys.version_info[:2], platform.machine())


def get_private_runtime(packages_directory: Path) -> Runtime:
    """Return the runtime in `packages_directory`, with its own interpreter if it has one, or QGIS's."""
    python = standalone_python.find_python(packages_directory) or find_qgis_python()
    return Runtime(python, packages_directory)


def get_requirements_path(variant: str) -> Path:
    """Return the requirements file of `variant`, which is "cpu" or "gpu", or of the optional "webgpu"."""
    return BACKEND_DIRECTORY / f"requirements-{variant}.txt"


def find_qgis_python() -> Path:
    """Return the executable of QGIS's Python.

    Raises:
        PluginError: It is at none of the known paths.
    """
    version = "{}.{}".format(*sys.version_info)
    paths = interpreter.list_python_candidates(sys.platform, Path(sys.prefix), Path(sys.executable), version)
    for path in map(Path, paths):
        if path.is_file():
            return path
    message = tr("QGIS's Python is not at {}. Choose a custom Python on RSSR's Runtime page.")
    raise PluginError(message.format(paths[0]))


def read_record() -> InstallationRecord | None:
    """Return the record of the private runtime, or None if it is missing or unreadable."""
    try:
        stored = json.loads((get_runtime_directory() / RECORD_NAME).read_text(encoding="utf-8"))
        return InstallationRecord(**{name: stored[key] for name, key in STORED_KEYS.items()})
    except (OSError, ValueError, KeyError, TypeError):
        return None


def activate_runtime(packages_directory: Path, variant: str) -> None:
    """Atomically make `packages_directory`, an installation of `variant`, the private runtime."""
    requirements = get_requirements_path(variant).read_text("utf-8")
    record = InstallationRecord(packages_directory.name, variant, get_python_tag(), requirements)
    stored = {"format": RECORD_FORMAT, **{key: getattr(record, name) for name, key in STORED_KEYS.items()}}
    temp_path = packages_directory / RECORD_NAME
    temp_path.write_text(json.dumps(stored), encoding="utf-8")
    temp_path.replace(get_runtime_directory() / RECORD_NAME)


def get_custom_python() -> str:
    """Return the Python from RSSR_PYTHON or the settings, or an empty string for the private runtime."""
    return os.environ.get("RSSR_PYTHON") or settings.load_preferences().python


def get_current_runtime() -> Runtime:
    """Return the custom Python if one is set, and the private runtime otherwise.

    Raises:
        MissingRuntimeError: The private runtime is not installed, or does not match QGIS's Python or the
            backend's requirements.
    """
    if custom_python := get_custom_python():
        return Runtime(Path(custom_python).expanduser())
    record = read_record()
    if record is None or not (packages_directory := get_runtime_directory() / record.directory).is_dir():
        raise MissingRuntimeError(tr("RSSR's runtime is not installed yet."))
    if record.python != get_python_tag() and not standalone_python.find_python(packages_directory):
        message = tr("The runtime was installed for Python {}, and QGIS now has {}. Install it again.")
        raise MissingRuntimeError(message.format(record.python, get_python_tag()))
    requirements_path = get_requirements_path(record.variant)
    if not requirements_path.is_file():
        message = tr('The runtime variant "{}" is not supported. Install the runtime again.')
        raise MissingRuntimeError(message.format(record.variant))
    required = requirements_path.read_text("utf-8")
    if unmet := find_unmet_requirements(required, record.requirements, packages_directory):
        message = tr("This version of RSSR needs other packages ({}). Install the runtime again.")
        raise MissingRuntimeError(message.format(", ".join(unmet)))
    return get_private_runtime(packages_directory)
