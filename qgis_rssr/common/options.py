"""The upscaling options that the dock and Processing pass to the command line."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .errors import PluginError
from .formatting import tr

SCALES = (1, 2, 3, 4)
"""Scale 1 only fuses coarse bands onto the finest grid."""
DEVICES = ("auto", "cpu", "cuda", "webgpu")


@dataclass(frozen=True)
class Options:
    """Upscaling options. An empty `model`, empty `bands` and `steps=0` select the backend's defaults."""

    scale: int = 2
    model: str = ""
    device: str = "auto"
    bands: tuple[int | str, ...] = ()
    sharpness: float = 0.0
    steps: int = 0
    seed: int = 0
    samples: int = 1
    input_range: tuple[float, ...] = ()
    """The minimum and maximum input value of an external ONNX model."""

    def to_arguments(self) -> list[str]:
        """Return the command-line arguments for the options that differ from their defaults."""
        defaults = vars(Options())
        arguments = [
            f"--{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in vars(self).items()
            if value != defaults[name] and name != "input_range"
        ]
        return [*arguments, "--input-range", *map(str, self.input_range)] if self.input_range else arguments


def parse_bands(text: str) -> tuple[int | str, ...]:
    """Parse a list of 1-based band numbers or band names, such as "4, 3, 2" or "B08, B04".

    Raises:
        PluginError: An item of `text` is neither a positive integer nor a name.
    """
    tokens = [token for token in re.split(r"[,;\s]+", text) if token]
    if not all(re.fullmatch(r"0*[1-9]\d*|\d*[^\W\d].*", token) for token in tokens):
        message = tr('The bands "{}" are not numbers from 1 or names. Use the format 4, 3, 2 or B08, B04.')
        raise PluginError(message.format(text))
    return tuple(int(token) if token.isdecimal() else token for token in tokens)


def parse_range(text: str) -> tuple[float, ...]:
    """Parse a minimum and a maximum, such as "0, 1". Blank `text` gives an empty tuple.

    Raises:
        PluginError: `text` is not two numbers.
    """
    if not text.strip():
        return ()
    if not (match := re.fullmatch(r"\s*(-?\d*\.?\d+)(?:[,;\s]+|\s*to\s*)(-?\d*\.?\d+)\s*", text)):
        raise PluginError(tr('The input range "{}" is not two numbers. Use the format 0, 1.').format(text))
    return tuple(map(float, match.groups()))
