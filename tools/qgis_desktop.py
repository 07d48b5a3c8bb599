"""Run a script in the real QGIS desktop, on a virtual screen, with the plugin installed in an empty profile.

    python tools/qgis_desktop.py [--qgis 3.44] SCRIPT [ARGUMENT...]

It runs once in each installed QGIS: the one on PATH, and those that `.ci/install-qgis` puts in the
cache directory. The script runs as `__main__` inside QGIS. RSSR_PYTHON defaults to this Python.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import build_plugin

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rssr"
XVFB_ARGUMENTS = "-screen 0 1600x1000x24 -dpi 96 -nolisten tcp"

# By default QGIS contacts external hosts for news, versions, plugins and fonts.
OFFLINE_PROFILE = r"""
[qgis]
checkVersion=false
allowVersionCheck=false
[core]
httpsfeedqgisorg\disabled=true
NewsFeed\httpsfeedqgisorg\disabled=true
[app]
plugin_installer\checkOnStart=false
[plugin-manager]
automatically-check-for-updates=false
[fonts]
downloadMissingFonts=false
"""


@dataclass(frozen=True)
class Installation:
    """An installed QGIS, and the command prefix that activates its environment."""

    name: str
    launcher: tuple[str, ...] = ()


def find_installations() -> list[Installation]:
    """Return the system QGIS, if any, followed by the cached ones from oldest to newest."""
    installations = []
    if program := shutil.which("qgis"):
        # QGIS takes its standard library from the first Python on the path, which may be a venv's.
        path = os.pathsep.join([str(Path(program).parent), os.environ["PATH"]])
        installations.append(Installation("system", ("env", f"PATH={path}")))
    for marker in sorted(CACHE_DIRECTORY.glob("qgis-*/.complete")):
        launcher = ("micromamba", "run", "-p", str(marker.parent))
        installations.append(Installation(marker.parent.name.removeprefix("qgis-"), launcher))
    return installations


def run_in_qgis(qgis: Installation, script: list[str]) -> int:
    """Run `script` (a path and its arguments) in `qgis`, and return its exit status."""
    with tempfile.TemporaryDirectory(prefix="rssr-qgis-") as temp_directory:
        directory = Path(temp_directory)
        settings_path = directory / "profiles/default/QGIS/QGIS3.ini"
        settings_path.parent.mkdir(parents=True)
        settings_path.write_text(OFFLINE_PROFILE)
        (directory / "tmp").mkdir()
        config = {
            "zip": str(build_plugin.build_zip(directory)),
            "script": script,
            "status": str(directory / "status"),
        }
        environment = {"RSSR_PYTHON": sys.executable, **os.environ} | {
            "RSSR_DESKTOP_CONFIG": json.dumps(config),
            "QGIS_CUSTOM_CONFIG_PATH": temp_directory,
            "QT_QPA_PLATFORM": "xcb",
            "TMPDIR": str(directory / "tmp"),
            "XDG_RUNTIME_DIR": temp_directory,
            "XDG_CACHE_HOME": temp_directory,  # QGIS's HTTP cache is outside its profile.
            "PIP_CACHE_DIR": os.environ.get("PIP_CACHE_DIR", str(CACHE_DIRECTORY.parent / "pip")),
            "PROJ_NETWORK": "OFF",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        command = [
            "xvfb-run",
            "-a",
            "-s",
            XVFB_ARGUMENTS,
            *qgis.launcher,
            "qgis",
            "--nologo",
            "--noversioncheck",
        ]
        command += [
            "--lang",
            "en_US",
            "--profiles-path",
            temp_directory,
            "--code",
            str(Path(__file__).with_name("qgis_driver.py")),
        ]
        exit_status = subprocess.run(command, env=environment, check=False).returncode
        if exit_status or not (directory / "status").exists():
            print(f"QGIS ({qgis.name}) exited abnormally: status {exit_status}", file=sys.stderr)
            return 1
        return int((directory / "status").read_text())


def main() -> int:
    """Run the script in each selected QGIS. A missing QGIS is an error."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--qgis", help="system, a cached version such as 3.44, or newest (default: all)")

    parser.add_argument("script", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    installations = find_installations() if shutil.which("xvfb-run") else []
    selected = (
        installations[-1:]
        if arguments.qgis == "newest"
        else [qgis for qgis in installations if arguments.qgis in (None, qgis.name)]
    )
    if not selected:
        missing = f"QGIS ({arguments.qgis or 'any version'}) or xvfb-run"
        print(f"{missing} is not installed. Run .ci/install-qgis.", file=sys.stderr)
        return 1
    return max(run_in_qgis(qgis, arguments.script) for qgis in selected)


if __name__ == "__main__":
    sys.exit(main())
