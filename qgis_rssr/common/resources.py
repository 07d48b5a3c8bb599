"""Paths of the files that the zip contains in addition to the plugin's code."""

from pathlib import Path

ICON_PATH = Path(__file__).parents[1] / "icon.svg"
BACKEND_DIRECTORY = Path(__file__).parents[1] / "backend"
MODELS_DIRECTORY = BACKEND_DIRECTORY / "rssr" / "models"
MANUAL_PATH = Path(__file__).parents[1] / "docs" / "qgis.md"
