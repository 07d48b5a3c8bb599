"""The schema of a bundle's `manifest.json`."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

FORMAT = 2  # Format 2 adds the quantized residual of `RestorerGraph.run`.
# Stored keys of `sampler` that differ from the field names of SamplerConfig.
_SAMPLER_FIELDS = {"most_steps": "max_steps", "last_level": "min_noise_level"}
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class TrainingInfo:
    """The provenance of the weights. `recipe` rebuilds the network in PyTorch."""

    recipe: dict[str, Any]
    data: tuple[str, ...]
    steps: int


@dataclass(frozen=True)
class SamplerConfig:
    """The settings of a diffusion model, which refines the output of its base model.

    `steps` is the default step count. `kappa` and `min_noise_level` are as in `rssr.core.diffusion`.
    The manifest's own `halo_px` is that of one step.
    """

    steps: int
    max_steps: int
    kappa: float
    min_noise_level: float
    guide_halo_px: int
    correction_halo_px: int

    def __post_init__(self) -> None:
        _validate_integers(1, steps=self.steps, most_steps=self.max_steps)
        _validate_integers(0, guide_halo_px=self.guide_halo_px, correction_halo_px=self.correction_halo_px)
        if not self.kappa > 0:
            raise ValueError(f"kappa is out of range: it must be positive; got {self.kappa!r}")
        if not 0 < self.min_noise_level < 1:
            raise ValueError(
                f"last_level is out of range: it must be in (0, 1); got {self.min_noise_level!r}"
            )


@dataclass(frozen=True)
class Manifest:
    """A bundle's metadata. `halo_px` is a restorer's receptive radius; `files` maps names to SHA-256."""

    name: str
    version: str
    summary: str
    scales: tuple[int, ...]
    bands_per_pass: int
    halo_px: int
    alignment_px: int
    precisions: tuple[str, ...]
    core_seconds_per_megapixel: float
    training: TrainingInfo
    scores_db: dict[str, float]
    files: dict[str, str]
    sampler: SamplerConfig | None = None
    base: str | None = None

    def __post_init__(self) -> None:
        for name in (self.name, *self.files, *([self.base] if self.base is not None else [])):
            if not _PLAIN_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a plain name of letters, digits, '_', '.' and '-'")
        _validate_integers(1, bands_per_pass=self.bands_per_pass, alignment_px=self.alignment_px)
        _validate_integers(0, halo_px=self.halo_px)
        if not self.scales:
            raise ValueError("scales is empty")
        for scale in self.scales:
            _validate_integers(1, scales=scale)
        if self.sampler and not (self.base and self.halo_px):
            raise ValueError(f"sampler requires base and halo_px; got {self.base!r} and {self.halo_px}")

    def to_text(self) -> str:
        """Return the content of `manifest.json`."""
        stored = {"format": FORMAT, **asdict(self)}
        if self.sampler:
            keys = {field: key for key, field in _SAMPLER_FIELDS.items()}
            stored["sampler"] = {
                keys.get(field, field): value for field, value in asdict(self.sampler).items()
            }
        return json.dumps(stored, indent=1) + "\n"

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Manifest:
        """Parse a stored manifest. Raises LookupError, TypeError or ValueError if it is malformed."""
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        values.pop("format", None)
        values["training"] = TrainingInfo(**{**stored["training"], "data": tuple(stored["training"]["data"])})
        sampler = {
            _SAMPLER_FIELDS.get(key, key): value for key, value in dict(stored.get("sampler") or {}).items()
        }
        values["sampler"] = SamplerConfig(**sampler) if sampler else None
        values["files"] = dict(stored["files"])
        return cls(**values)


def _validate_integers(minimum: int, **values: object) -> None:
    """Raise ValueError unless each value, named by its stored key, is one of 1024 integers from `minimum`."""
    maximum = minimum + 1023
    for key, value in values.items():
        if not (isinstance(value, int) and minimum <= value <= maximum):
            raise ValueError(
                f"{key} is out of range: it must be an integer from {minimum} to {maximum}; got {value!r}"
            )
