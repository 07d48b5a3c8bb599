"""The runtime's own Python interpreter on macOS, where QGIS's is signed to refuse compiled wheels."""

from __future__ import annotations

import sys
from pathlib import Path

from ..common.errors import PluginError
from ..common.formatting import tr

IS_REQUIRED = sys.platform == "darwin"
VERSION = "3.13"
"""The last version for which ONNX Runtime has wheels for Intel Macs."""
DOWNLOAD_BYTES, INSTALLED_BYTES = 45e6, 130e6
"""Approximate sizes, including uv."""
_DIRECTORY_NAME = ".python"


def find_python(packages_directory: Path) -> Path | None:
    """Return the interpreter that is installed in `packages_directory`, if any."""
    return max((packages_directory / _DIRECTORY_NAME).glob("*/bin/python3"), default=None)


def get_download_command(uv_directory: Path, packages_directory: Path) -> list[str]:
    """Return the command that downloads the interpreter, and verifies its checksum, with uv.

    Args:
        uv_directory: The `--target` directory into which pip installed uv.
        packages_directory: The runtime's directory. Nothing is written outside it.
    """
    options = ["--no-bin", "--no-cache", "--no-config", "--no-progress"]
    options += ["--install-dir", str(packages_directory / _DIRECTORY_NAME)]
    return [str(uv_directory / "bin" / "uv"), "python", "install", *options, VERSION]


def prepare_extraction(wheel_directory: Path, packages_directory: Path) -> list[str]:
    """Create the interpreter's directory, and return the command that extracts an offline archive into it.

    Raises:
        PluginError: `wheel_directory` has no python-build-standalone archive.
    """
    archive = max(wheel_directory.resolve().glob(f"cpython-{VERSION}.*-install_only*.tar*"), default=None)
    if archive is None:
        message = tr(
            "The directory contains no Python archive, which the runtime needs on macOS: {}. Add the "
            "install_only archive of Python {} from python-build-standalone, and try again."
        )
        raise PluginError(message.format(wheel_directory, VERSION))
    directory = packages_directory / _DIRECTORY_NAME
    directory.mkdir()
    return ["/usr/bin/tar", "-xf", str(archive), "-C", str(directory)]
