"""Run the plugin's tests inside the QGIS desktop, where `make test-plugin` starts this script."""

import os
import sys
from pathlib import Path

from qgis.core import Qgis

TEST_DIRECTORY = Path(__file__).resolve().parent
sys.path[:0] = [
    str(TEST_DIRECTORY.parents[1] / "build" / "qgis-pytest"),
    str(TEST_DIRECTORY),
    str(TEST_DIRECTORY.parents[1] / "tools"),
]
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

import pytest  # noqa: E402

print("QGIS", Qgis.version())
sys.exit(
    pytest.main(
        [
            *([] if any(argument.endswith(".py") for argument in sys.argv[1:]) else [str(TEST_DIRECTORY)]),
            f"--config-file={TEST_DIRECTORY / 'pytest.ini'}",
            *sys.argv[1:],
        ]
    )
)
