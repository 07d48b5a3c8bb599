"""The bundled models according to their manifests, for Processing, which needs them without a runtime."""

from __future__ import annotations

import json
from pathlib import Path

DEFAULT_MODEL = "fast"
"""The backend's default model."""


def read_bundled_model_names(models_directory: Path) -> list[str]:
    """Return the names of the bundles in `models_directory`, fastest first."""
    paths = sorted(models_directory.glob("*/manifest.json"))
    manifests = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    manifests.sort(key=lambda manifest: manifest.get("core_seconds_per_megapixel") or 0.0)
    return [manifest["name"] for manifest in manifests]
