"""Typed results of the backend's commands, parsed from the JSON events that docs/cli.md specifies."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]


@dataclass(frozen=True)
class Diagnosis:
    """The result of `rssr doctor`: the working device, the GDAL drivers and any warnings."""

    device: str
    drivers: frozenset[str]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    """One model of `rssr models`. An unreadable model has no `scales`, and the error as its `summary`."""

    reference: str
    """The value for `--model`: a bundled model's name, or a custom model's path."""
    name: str
    summary: str
    scales: tuple[int, ...] = ()
    is_stochastic: bool = False
    default_steps: int = 1
    core_seconds_per_megapixel: float = 0.0
    bands_per_pass: int = 1
    is_default: bool = False
    takes_sharpness: bool = True
    needs_input_range: bool = False
    cost_factor: float = 1.0
    """Converts `core_seconds_per_megapixel` to this CPU. A custom model's is assumed to be measured here."""

    @property
    def is_bundled(self) -> bool:
        """Whether the model is distributed with the backend."""
        return self.reference == self.name


@dataclass(frozen=True)
class BandDescription:
    """One band of `rssr info`: band `index` of the GDAL dataset `dataset`."""

    name: str
    dataset: str
    index: int
    ratio: int
    """The pixel size relative to the finest band."""
    scale: float
    offset: float
    nodata: float | None


@dataclass(frozen=True)
class RasterDescription:
    """The result of `rssr info`. Band numbers count the entries of `bands` from 1."""

    summary: str
    is_plain_raster: bool
    crs: str | None
    bounds: tuple[float, ...]
    transform: tuple[float, ...]
    size_px: tuple[int, int]
    sample_bytes: int
    bands: tuple[BandDescription, ...]
    output_bands: tuple[int, ...]
    display_bands: tuple[int, ...]
    """The red, green and blue bands if the output has them, and otherwise its first three."""


@dataclass(frozen=True)
class BandStatistics:
    """The change in one band's values, in the source's units; None if the band has no valid pixel."""

    band: int
    mean_shift: float | None
    consistency_rmse: float | None
    clipped_fraction: float | None


@dataclass(frozen=True)
class UpscaleResult:
    """The result of `rssr upscale`."""

    destination: str
    uncertainty: str | None
    model: str
    device: str
    scale: int
    width: int
    height: int
    blur_px: float | None
    seconds: float
    band_statistics: tuple[BandStatistics, ...]
    measurements_json: str
    """`band_statistics` with the command line's keys, for Processing's MEASUREMENTS output."""


@dataclass(frozen=True)
class ModelScore:
    """One model's scores in `rssr check`."""

    model: str
    gain_db: float
    """The PSNR gain over bicubic. Each model has its own sample, so it cannot rank models."""
    gain_over_fastest_db: float
    """The PSNR gain over the fastest model, on the sample that both upscaled. It ranks the models."""
    spectral_angle_deg: float | None
    bicubic_spectral_angle_deg: float | None
    seconds: float


@dataclass(frozen=True)
class CheckResult:
    """The result of `rssr check`. `scores` is ordered fastest model first."""

    scale: int
    blur_px: float | None
    noise: tuple[float, ...]
    scores: tuple[ModelScore, ...]
    scores_json: str
    """`scores` with the command line's keys, for Processing's SCORES output."""
    recommended: str | None
    fusion_gains_db: tuple[tuple[str, float], ...]
    """The name of each fused band, and its PSNR gain over bicubic."""
    comparison_image: str | None
    verdict: str
    caveat: str


def parse_model(event: Event, reference: str) -> Model:
    """Parse a `model` event. `reference` is the value for `--model` that selects the model."""
    return Model(
        reference=reference,
        name=event["name"],
        summary=event["summary"],
        scales=tuple(event["scales"]),
        is_stochastic=event["samples"],
        default_steps=event["steps"] or 1,
        core_seconds_per_megapixel=event["core_seconds_per_megapixel"] or 0.0,
        bands_per_pass=event["bands_per_pass"],
        is_default=event["default"],
        takes_sharpness=event["takes_sharpness"],
        needs_input_range=event["needs_input_range"],
    )


def parse_raster_description(event: Event) -> RasterDescription:
    """Parse an `info` event."""
    output, names = event["output"], [band["name"] for band in event["bands"]]
    output_bands: list[int] = []
    for name in output["bands"]:  # The bands of a stack can share a name.
        numbers = [number for number, band_name in enumerate(names, 1) if band_name == name]
        output_bands.append(next((number for number in numbers if number not in output_bands), numbers[0]))
    return RasterDescription(
        summary=event["summary"],
        is_plain_raster=event["kind"] == "Raster",
        crs=event["crs"],
        bounds=tuple(event["bounds"] or ()),
        transform=tuple(event["transform"] or ()),
        size_px=(event["width"], event["height"]),
        sample_bytes=int("".join(filter(str.isdecimal, output["dtype"]))) // 8,
        bands=tuple(
            BandDescription(
                *(band[key] for key in ("name", "dataset", "index", "ratio", "scale", "offset", "nodata"))
            )
            for band in event["bands"]
        ),
        output_bands=tuple(output_bands),
        display_bands=tuple([output_bands[n - 1] for n in output["true_color"] or ()] or output_bands[:3]),
    )


def parse_upscale_result(event: Event) -> UpscaleResult:
    """Parse a `result` event."""
    return UpscaleResult(
        destination=event["destination"],
        uncertainty=event["uncertainty"],
        model=event["model"],
        device=event["device"],
        scale=event["scale"],
        width=event["width"],
        height=event["height"],
        blur_px=event["blur_px"],
        seconds=event["seconds"],
        band_statistics=tuple(
            BandStatistics(band["band"], band["mean_shift"], band["shrink_rmse"], band["clamped_share"])
            for band in event["measurements"]
        ),
        measurements_json=json.dumps(event["measurements"]),
    )


def parse_check_result(event: Event) -> CheckResult:
    """Parse a `check` event."""
    return CheckResult(
        scale=event["scale"],
        blur_px=event["blur_px"],
        noise=tuple(event["noise"]),
        scores=tuple(
            ModelScore(
                model=score["model"],
                gain_db=score["gain_db"],
                gain_over_fastest_db=score["lead_db"],
                spectral_angle_deg=score["spectral_angle_deg"],
                bicubic_spectral_angle_deg=score["bicubic_spectral_angle_deg"],
                seconds=score["seconds"],
            )
            for score in event["models"]
        ),
        scores_json=json.dumps(event["models"]),
        recommended=event["recommended"],
        fusion_gains_db=tuple((band["band"], band["gain_db"]) for band in event["fusion"]),
        comparison_image=event["sheet"],
        verdict=event["verdict"],
        caveat=event["caveat"],
    )
