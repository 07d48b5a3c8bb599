"""Persistent plugin settings: one JSON value for each QGIS setting under `rssr/`.

A missing or unreadable value takes its default. `rssr/format` is the format number; settings without it
are format 1.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import TypeVar

from qgis.core import QgsSettings

T = TypeVar("T")

SETTINGS_FORMAT = 1
STORED_KEYS = {"custom_models": "own_models", "area_mode": "area", "output_directory": "output_folder"}
"""The stored key of each setting whose name in the code differs from it."""


@dataclass(frozen=True)
class Preferences:
    """The settings that are not upscaling options."""

    python: str = ""
    custom_models: tuple[str, ...] = ()
    area_mode: str = "layer"
    stack: bool = True
    preview: bool = True
    uncertainty: bool = False
    output_directory: str = ""


def read_setting(name: str, default: T) -> T:
    """Return the setting `name` if it has the type of `default`, and `default` otherwise."""
    try:
        value = json.loads(QgsSettings().value(_get_stored_key(name), "", str))
    except (TypeError, ValueError):
        return default
    value = tuple(value) if isinstance(value, list) else value
    return value if type(value) is type(default) else default


def write_setting(name: str, value: object) -> None:
    """Store the JSON-serializable `value` as the setting `name`."""
    qgis_settings = QgsSettings()
    if not qgis_settings.contains("rssr/format"):
        qgis_settings.setValue("rssr/format", json.dumps(SETTINGS_FORMAT))
    qgis_settings.setValue(_get_stored_key(name), json.dumps(value))


def load_preferences() -> Preferences:
    """Return the stored preferences."""
    defaults = asdict(Preferences())
    return Preferences(**{name: read_setting(name, default) for name, default in defaults.items()})


def save_settings(**values: object) -> None:
    """Store each keyword argument as the setting of that name."""
    for name, value in values.items():
        write_setting(name, value)


def _get_stored_key(name: str) -> str:
    return f"rssr/{STORED_KEYS.get(name, name)}"
