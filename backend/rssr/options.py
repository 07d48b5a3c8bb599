"""User options, validated once for every interface. This module does not import NumPy."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Protocol, runtime_checkable

from rssr.errors import RssrError

SCALES = (2, 3, 4)
PRECISIONS = ("auto", "float32", "float16", "int8")
SNAP_PX = 1e-4  # Bounds within this distance of a pixel edge snap to it.
_INTEGER_RANGES = {
    "tile": (1, 4096),
    "threads": (1, 1024),
    "steps": (1, 1000),
    "samples": (1, 1000),
    "seed": (0, 2**63 - 1),
}


@runtime_checkable
class WindowLike(Protocol):
    """A rasterio Window, whose edges may be fractional."""

    col_off: float
    row_off: float
    width: float
    height: float


@dataclass(frozen=True)
class Options:
    """Validated options. Each field is the command-line option of the same name; None is automatic.

    Raises:
        RssrError: A field is out of range.
    """

    scale: int = 2
    resolution: float | None = None
    model: str | os.PathLike[str] | None = None
    device: str = "auto"
    precision: str = "auto"
    bands: tuple[int | str, ...] | None = None
    nodata: float | None = None
    bounds: tuple[float, ...] | None = None
    window: tuple[int, ...] | None = None
    input_range: tuple[float, ...] | None = None
    data_range: tuple[float, ...] | None = None
    sharpness: float = 0.0
    steps: int | None = None
    seed: int = 0
    samples: int = 1
    tile: int | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.scale, Integral) or self.scale not in (1, *SCALES):
            raise RssrError(f"The scale {self.scale!r} is not supported. Use 2, 3 or 4, or 1 to fuse only.")
        object.__setattr__(self, "scale", int(self.scale))
        if self.resolution is not None and not (
            isinstance(self.resolution, Real) and 0 < self.resolution < math.inf
        ):
            raise RssrError(f"resolution is {self.resolution!r}. Use a pixel size in CRS units, such as 2.5.")
        if self.nodata is not None and not isinstance(self.nodata, Real):
            raise RssrError(f"nodata is {self.nodata!r}. Use a number.")
        for name, (low, high) in _INTEGER_RANGES.items():
            value = getattr(self, name)
            if value is None:
                continue
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise RssrError(f"{name} is {value!r}. Use an integer from {low} to {high}.")
            object.__setattr__(self, name, int(value))
        if self.precision not in PRECISIONS:
            raise RssrError(f"The precision {self.precision!r} is not known. Use {', '.join(PRECISIONS)}.")
        if not -1 <= self.sharpness <= 1:
            raise RssrError(f"sharpness is {self.sharpness!r}. Use a number from -1 to 1.")
        if self.bands is not None:
            is_list = not isinstance(self.bands, str) and len(self.bands) > 0
            if not is_list or not all(
                isinstance(band, (Integral, str)) and band != "" for band in self.bands
            ):
                raise RssrError(
                    f"bands is {self.bands!r}. Use a list of band numbers or names, such as [4, 3, 2]."
                )
            object.__setattr__(self, "bands", tuple(map(_to_band_selector, self.bands)))
        if self.bounds is not None:
            if len(self.bounds) != 4 or not all(map(math.isfinite, self.bounds)):
                raise RssrError(f"bounds is {self.bounds!r}. Use four finite numbers: XMIN YMIN XMAX YMAX.")
            object.__setattr__(self, "bounds", tuple(map(float, self.bounds)))
        for name in ("input_range", "data_range"):
            if (value_range := getattr(self, name)) is not None:
                if (
                    len(value_range) != 2
                    or not all(map(math.isfinite, value_range))
                    or value_range[0] >= value_range[1]
                ):
                    raise RssrError(
                        f"{name} is {value_range!r}. Use a finite minimum and a greater maximum, such as 0 1."
                    )
                object.__setattr__(self, name, tuple(map(float, value_range)))
        if self.window is not None:
            is_valid = (
                isinstance(self.window, Sized) and len(self.window) == 4 and _is_integer_sequence(self.window)
            )
            if not is_valid or min(self.window[2:]) < 1 or self.bounds is not None:
                raise RssrError(
                    f"window is {self.window!r}. Use COLUMN ROW WIDTH HEIGHT in pixels, without bounds."
                )
            object.__setattr__(self, "window", tuple(map(int, self.window)))

    @property
    def thread_count(self) -> int:
        """The value of `threads`, or else the number of CPU cores available to this process."""
        if self.threads:
            return self.threads
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class SamplingOptions:
    """The options of a stochastic model. `steps=None` selects the model's default."""

    steps: int | None = None
    seed: int = 0
    samples: int = 1


def parse_bands(text: str) -> tuple[int, ...]:
    """Parse band numbers such as "4,3,2", as an argparse `type`.

    Raises:
        argparse.ArgumentTypeError: `text` is not a list of integers.
    """
    tokens = text.replace(",", " ").split()
    if not tokens or not all(token.isdecimal() for token in tokens):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of band numbers such as 4,3,2")
    return tuple(map(int, tokens))


def parse_band_selection(text: str) -> tuple[int | str, ...]:
    """Parse band numbers or names such as "B04,B08", as an argparse `type`.

    Raises:
        argparse.ArgumentTypeError: `text` is empty.
    """
    tokens = text.replace(",", " ").split()
    if "," in text and not all(token.isdecimal() for token in tokens):
        tokens = [token.strip() for token in text.split(",") if token.strip()]
    if not tokens:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of bands such as 4,3,2 or B04,B08")
    return tuple(map(_to_band_selector, tokens))


def create_options(settings: Mapping[str, Any]) -> Options:
    """Return the `Options` in `settings`, ignoring other keys and None values. Raises RssrError."""
    values = {option.name: settings.get(option.name) for option in fields(Options)}
    if values["scale"] is not None and values["resolution"] is not None:
        raise RssrError("Both a scale and a resolution are set. Pass only one of them.")
    if isinstance(values["window"], WindowLike):
        values["window"] = _round_outward(values["window"])
    return Options(**{name: value for name, value in values.items() if value is not None})


def _to_band_selector(band: int | str) -> int | str:
    return band if isinstance(band, str) and not band.isdecimal() else int(band)


def _round_outward(window: WindowLike) -> tuple[float, ...]:
    """Return the (column, row, width, height) of the pixels that `window` touches."""
    edges = (window.col_off, window.row_off, window.col_off + window.width, window.row_off + window.height)
    if not all(map(math.isfinite, edges)):
        raise RssrError(f"window is {window!r}. Use finite offsets and lengths.")
    left, top = (math.floor(edge + SNAP_PX) for edge in edges[:2])
    right, bottom = (math.ceil(edge - SNAP_PX) for edge in edges[2:])
    return left, top, right - left, bottom - top


def _is_integer_sequence(values: Sequence[object]) -> bool:
    return all(isinstance(value, Integral) for value in values)
