"""A model bundle on disk: a directory with a manifest, ONNX graphs, and their shared weights."""

from __future__ import annotations

import hashlib
import io
import json
import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rssr.errors import RssrError
from rssr.inference.manifest import FORMAT, Manifest

DEFAULT_MODEL = "fast"
MANIFEST_FILE, WEIGHTS_FILE, ENCODER_FILE = "manifest.json", "weights.npz", "encoder.onnx"
_BUNDLED_DIRECTORY = Path(__file__).parents[1] / "models"


def get_restorer_file_name(scale: int, precision: str) -> str:
    """Return the name of a feed-forward model's graph for `scale` and `precision`."""
    return f"restorer_x{scale}_{precision}.onnx"


def get_stage_file_name(stage: str, scale: int) -> str:
    """Return the name of a diffusion model's graph for `stage` and `scale`."""
    return f"{stage}_x{scale}.onnx"


@dataclass(frozen=True, eq=False)
class Bundle:
    """An opened bundle. `digest` covers every file, through the checksums in the manifest."""

    directory: Path
    manifest: Manifest
    digest: str

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`. Raises RssrError if it is missing or fails its checksum."""
        try:
            content = (self.directory / name).read_bytes()
        except OSError as error:
            raise _create_damage_error(self.directory, f"{name}: {error.strerror}") from error
        if hashlib.sha256(content).hexdigest() != self.manifest.files.get(name):
            raise _create_damage_error(self.directory, f"{name} differs from its manifest")
        return content

    @cached_property
    def weights(self) -> dict[str, NDArray[np.generic]]:
        """The weight arrays, by their PyTorch names."""
        with np.load(io.BytesIO(self.read(WEIGHTS_FILE)), allow_pickle=False) as archive:
            return dict(archive)

    @cached_property
    def base(self) -> Bundle | None:
        """The bundled model whose output this one refines, if any."""
        if self.manifest.base is None:
            return None
        if not (_BUNDLED_DIRECTORY / self.manifest.base).is_dir():
            raise RssrError(
                f"The base model {self.manifest.base!r} is not installed, and this bundle needs it: "
                f"{self.directory}. Upgrade RSSR."
            )
        return load_bundle(self.manifest.base)


def list_bundles() -> list[Bundle]:
    """Return the bundles that are installed with RSSR, fastest first."""
    bundles = [load_bundle(path.parent) for path in _BUNDLED_DIRECTORY.glob(f"*/{MANIFEST_FILE}")]
    return sorted(bundles, key=lambda bundle: bundle.manifest.core_seconds_per_megapixel)


def load_bundle(model: str | os.PathLike[str]) -> Bundle:
    """Open a bundle.

    Args:
        model: The case-insensitive name of a bundled model, or the path of a bundle or of its manifest.

    Raises:
        RssrError: The bundle does not exist, is damaged, or has a newer format.
    """
    bundled = {path.parent.name: path.parent for path in _BUNDLED_DIRECTORY.glob(f"*/{MANIFEST_FILE}")}
    directory = bundled.get(model.strip().lower(), Path(model)) if isinstance(model, str) else Path(model)
    directory = directory.parent if directory.name == MANIFEST_FILE else directory
    if not directory.is_dir():
        names = ", ".join(sorted(bundled))
        if str(model).strip().lower() == "fusion":
            raise RssrError(
                "fusion is not an upscaling model: it runs by itself on a product or a --stack. "
                f"Use one of {names}."
            )
        raise RssrError(f"There is no such model: {model}. Use one of {names}, or a bundle directory.")
    try:
        return _parse_bundle(directory.resolve(), (directory / MANIFEST_FILE).read_bytes())
    except OSError as error:
        raise _create_damage_error(directory, f"{MANIFEST_FILE}: {error.strerror}") from error


@lru_cache(maxsize=8)
def _parse_bundle(directory: Path, content: bytes) -> Bundle:
    try:
        stored = json.loads(content)
        if stored["format"] > FORMAT:
            raise RssrError(f"The model has the newer format {stored['format']}: {directory}. Upgrade RSSR.")
        manifest = Manifest.from_json(stored)
    except (LookupError, TypeError, ValueError) as error:
        raise _create_damage_error(directory, f"{MANIFEST_FILE}: {error}") from error
    return Bundle(directory, manifest, hashlib.sha256(content).hexdigest())


def _create_damage_error(directory: Path, cause: str) -> RssrError:
    return RssrError(
        f"The model bundle is incomplete or damaged ({cause}): {directory}. Copy or export it again"
    )
