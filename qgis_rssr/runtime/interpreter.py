"""The location of QGIS's Python executable, and the environment of a Python subprocess."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import PurePath, PureWindowsPath

from . import windows

# These refer to QGIS's GDAL and PROJ data, which do not match the versions in rasterio's wheel.
QGIS_ONLY_VARIABLES = {"PROJ_DATA", "PROJ_LIB", "GDAL_DATA", "GDAL_DRIVER_PATH", "GEOTIFF_CSV"}

# Equivalent to `python -m rssr`, except that modules in the working directory cannot shadow the backend's.
_LAUNCH_CODE = """import sys; del sys.path[0]
import contextlib, runpy
for path in {preloaded_dlls!r}:
    with contextlib.suppress(ImportError, OSError):
        import ctypes; ctypes.CDLL(path)
runpy.run_module('rssr', None, '__main__', True)"""


def format_launch_code() -> str:
    """Return the `-c` argument that starts the backend.

    On Windows it loads the system's C++ runtime first. Otherwise ONNX Runtime would get OSGeo4W's older one,
    because rasterio adds the directory of QGIS's GDAL to the DLL search path.
    """
    return _LAUNCH_CODE.format(preloaded_dlls=windows.list_cpp_runtime_dlls())


def list_python_candidates(
    platform: str, prefix: PurePath, application: PurePath, version: str
) -> list[PurePath]:
    """Return the possible paths of QGIS's Python executable, most likely first.

    Args:
        platform: The value of `sys.platform`.
        prefix: The value of `sys.prefix`.
        application: The value of `sys.executable`, which is the QGIS binary or an unrelated Python.
        version: The Python version, as "3.12".
    """
    if platform == "win32":
        return [prefix / "python.exe"]
    prefix_python = prefix / "bin" / f"python{version}"
    if platform != "darwin":
        return [prefix_python]
    # `qgis_process` is an application nested inside QGIS.app; Python is in the outermost one.
    binary_directories = [
        directory for directory in reversed(application.parents) if directory.name == "MacOS"
    ][:1]
    return [
        *(directory / name for directory in binary_directories for name in ("python", "bin/python3")),
        prefix_python,
    ]


def create_environment(is_qgis_python: bool, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the environment for a Python subprocess: `inherited` without QGIS's search paths.

    Args:
        is_qgis_python: Whether the subprocess is QGIS's own interpreter, which needs PYTHONHOME.
        inherited: The parent's environment.
    """
    variables = {
        name: value
        for name, value in inherited.items()
        if name not in QGIS_ONLY_VARIABLES
        and (not name.startswith("PYTHON") or (name == "PYTHONHOME" and is_qgis_python))
    }
    return {**variables, "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", "ORT_DISABLE_TELEMETRY": "1"}


def remove_osgeo4w_from_path(environment: Mapping[str, str], python: PurePath) -> dict[str, str]:
    """Return `environment` without OSGeo4W's directories in PATH, unless `python` is part of OSGeo4W."""
    root = environment.get("OSGEO4W_ROOT")
    if not root or PureWindowsPath(python).is_relative_to(root):
        return dict(environment)
    entries = environment.get("PATH", "").split(";")
    kept_entries = [entry for entry in entries if not PureWindowsPath(entry).is_relative_to(root)]
    return {**environment, "PATH": ";".join(kept_entries)}
