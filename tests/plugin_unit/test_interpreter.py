"""The location of QGIS's Python on each platform, and the environment of the backend process."""

import struct
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest

from qgis_rssr.runtime import interpreter, windows

MACOS_CANDIDATES = [
    "/Q.app/Contents/MacOS/python",
    "/Q.app/Contents/MacOS/bin/python3",
    "/Q.app/Contents/Frameworks/bin/python3.12",
]


@pytest.mark.parametrize(
    ("platform", "prefix", "application", "expected"),
    [
        (
            "win32",
            "C:/OSGeo4W/apps/Python312",
            "C:/OSGeo4W/bin/qgis-bin.exe",
            ["C:/OSGeo4W/apps/Python312/python.exe"],
        ),
        ("linux", "/usr", "/home/me/bin/python3", ["/usr/bin/python3.12"]),
        *(
            ("darwin", "/Q.app/Contents/Frameworks", f"/Q.app/Contents/MacOS/{program}", MACOS_CANDIDATES)
            for program in ("QGIS", "bin/qgis_process", "qgis_process.app/Contents/MacOS/qgis_process")
        ),
        ("darwin", "/opt/conda", "/opt/conda/bin/qgis", ["/opt/conda/bin/python3.12"]),
    ],
)
def test_python_candidates_match_platform_layout(platform, prefix, application, expected):
    path_class = PureWindowsPath if platform == "win32" else PurePosixPath
    paths = interpreter.list_python_candidates(platform, path_class(prefix), path_class(application), "3.12")
    assert paths == list(map(path_class, expected))


@pytest.mark.parametrize(("is_qgis_python", "expected"), [(True, {"PATH", "PYTHONHOME"}), (False, {"PATH"})])
def test_environment_excludes_qgis_search_paths(is_qgis_python, expected):
    inherited = dict.fromkeys(("PROJ_DATA", "PROJ_LIB", "GDAL_DATA", "PYTHONPATH", "PYTHONHOME", "PATH"), "x")
    environment = interpreter.create_environment(is_qgis_python, inherited)
    assert set(environment) & set(inherited) == expected
    assert environment["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(
    ("python", "expected"),
    [(r"C:\conda\python.exe", r"C:\Windows"), (r"C:\OSGeo4W\bin\python.exe", r"c:\osgeo4w\bin;C:\Windows")],
)
def test_custom_python_does_not_inherit_osgeo4w_path(python, expected):
    environment = {"OSGEO4W_ROOT": r"C:\OSGeo4W", "PATH": r"c:\osgeo4w\bin;C:\Windows"}
    assert interpreter.remove_osgeo4w_from_path(environment, PureWindowsPath(python))["PATH"] == expected


@pytest.mark.parametrize(("minor", "is_current"), [(None, False), (38, False), (40, True)])
def test_only_a_current_system_cpp_runtime_is_preloaded(minor, is_current, tmp_path, monkeypatch):
    (tmp_path / "System32").mkdir()
    if minor:
        version_resource = struct.pack("<IIHH", 0xFEEF04BD, 0x10000, minor, 14)
        (tmp_path / "System32/msvcp140.dll").write_bytes(b"MZ" + version_resource)
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    monkeypatch.setattr("sys.platform", "win32")
    assert windows.is_cpp_runtime_outdated() != is_current
    assert ("msvcp140.dll" in interpreter.format_launch_code()) == is_current


@pytest.mark.parametrize(("directory", "expected"), [("/roaming/QGIS", "/local/QGIS"), ("/usb", "/usb")])
def test_runtime_directory_does_not_roam(directory, expected):
    environment = {"APPDATA": "/roaming", "LOCALAPPDATA": "/local"}
    assert windows.get_non_roaming_directory(Path(directory), environment) == Path(expected)
