"""What the runtime needs on Windows: a current C++ runtime, and a directory that does not roam."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Mapping
from pathlib import Path

CPP_RUNTIME_DLLS = ("msvcp140.dll", "msvcp140_1.dll")
MIN_CPP_RUNTIME_VERSION = (14, 40)
"""ONNX Runtime 1.21 and later fail to initialize with an older one, such as OSGeo4W's."""
_VERSION_RESOURCE_SIGNATURE = struct.pack("<II", 0xFEEF04BD, 0x10000)  # The start of VS_FIXEDFILEINFO.


def read_dll_version(path: Path) -> tuple[int, int]:
    """Return the major and minor file version of the DLL at `path`, or zeros if it cannot be read."""
    try:
        minor, major = struct.unpack_from("<HH", path.read_bytes().partition(_VERSION_RESOURCE_SIGNATURE)[2])
    except (OSError, struct.error):
        return 0, 0
    return major, minor


def list_cpp_runtime_dlls() -> list[str]:
    """Return the paths of the system's C++ runtime, or an empty list if it is missing or outdated."""
    if sys.platform != "win32":
        return []
    paths = [Path(os.environ["SYSTEMROOT"], "System32", name) for name in CPP_RUNTIME_DLLS]
    return [str(path) for path in paths] if read_dll_version(paths[0]) >= MIN_CPP_RUNTIME_VERSION else []


def is_cpp_runtime_outdated() -> bool:
    """Return whether this is Windows without a current Visual C++ Redistributable."""
    return sys.platform == "win32" and not list_cpp_runtime_dlls()


def get_non_roaming_directory(directory: Path, environment: Mapping[str, str] = os.environ) -> Path:
    """Map a `directory` under APPDATA, which may be synchronized and have a quota, to LOCALAPPDATA."""
    roaming_directory, local_directory = environment.get("APPDATA"), environment.get("LOCALAPPDATA")
    if roaming_directory and local_directory and directory.is_relative_to(roaming_directory):
        return Path(local_directory, directory.relative_to(roaming_directory))
    return directory
