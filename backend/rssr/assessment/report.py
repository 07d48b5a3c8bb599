"""The result of `rssr.check`, as values and as text. The "check" JSON event has the same keys."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rssr.core.text_table import format_table

MIN_GAIN_DB = 0.1  # A smaller difference is within the sampling error.


@dataclass(frozen=True)
class ModelReport:
    """One model's scores, on its own sample, which is smaller for a slower model.

    Attributes:
        model: The model's name or path.
        gain_db: The PSNR gain over bicubic.
        lead_db: The PSNR gain over the fastest model, on the same pixels. Rank models by this.
        spectral_angle_deg: The mean spectral angle to the reference; None for one band.
        bicubic_spectral_angle_deg: The same for bicubic.
        sample_px: The number of scored pixels.
        seconds: The estimated duration of the whole job.
    """

    model: str
    gain_db: float
    lead_db: float
    spectral_angle_deg: float | None
    bicubic_spectral_angle_deg: float | None
    sample_px: int
    seconds: float


@dataclass(frozen=True)
class FusionReport:
    """The PSNR gain over bicubic of one coarse band that is fused with the finer ones."""

    band: str
    gain_db: float


@dataclass(frozen=True)
class Report:
    """The comparison of models on one raster."""

    source: str
    scale: int
    device: str
    blur_px: float
    noise: tuple[float, ...]
    models: tuple[ModelReport, ...]  # Fastest first.
    recommended: str | None  # None if no model beats bicubic.
    sheet: Path | None
    fusion: tuple[FusionReport, ...] = ()

    @property
    def verdict(self) -> str:
        """The recommendation, in one sentence."""
        for report in self.models:
            if report.model == self.recommended:
                return f"Use {report.model}: it beats bicubic by {report.gain_db:.2f} dB on this raster."
        return (
            "No model beats bicubic on this raster. Use plain cubic resampling, or fine-tune a model on it."
        )

    @property
    def caveat(self) -> str:
        """The limitation of the method."""
        return (
            f"This is a reduced-resolution test: samples were downsampled {self.scale} times, "
            "upscaled, and compared with the original pixels. The gain at full resolution cannot "
            "be measured and may differ."
        )

    @property
    def text(self) -> str:
        """The report as the command line prints it."""
        noise = sum(self.noise) / len(self.noise)
        rows = [("Model", "Gain", f"Over {self.models[0].model}", "Angle (bicubic)", "Sample", "Whole job")]
        rows += map(_format_row, self.models)
        fusion_rows = [(report.band, f"{report.gain_db:+.2f} dB") for report in self.fusion]
        lines = [
            f"{self.source} at x{self.scale} on {self.device}: blur {self.blur_px:.2f} px, noise {noise:.3g}",
            "",
            *format_table(rows),
            *(["", *format_table([("Fused band", "Gain"), *fusion_rows])] if fusion_rows else []),
            "",
            self.verdict,
            self.caveat,
        ]
        return "\n".join(lines + ([f"Wrote {self.sheet}"] if self.sheet else []))


def _format_row(report: ModelReport) -> tuple[str, str, str, str, str, str]:
    angles = (report.spectral_angle_deg, report.bicubic_spectral_angle_deg)
    return (
        report.model,
        f"{report.gain_db:+.2f} dB",
        f"{report.lead_db:+.2f} dB" if report.lead_db else "",
        "" if None in angles else "{:.2f} ({:.2f}) deg".format(*angles),
        f"{report.sample_px:,} px",
        _format_duration(report.seconds),
    )


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
