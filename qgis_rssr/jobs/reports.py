"""Reports of the backend's results, as text and HTML, for the dock and Processing."""

from __future__ import annotations

import base64
import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ..common.formatting import format_duration, format_number, tr
from ..layers import band_samples
from ..runtime.results import BandStatistics, CheckResult, ModelScore, UpscaleResult

# The upper limits of "good" and "fair". The first two are fractions of the band's standard deviation.
MEAN_SHIFT_LIMITS = (0.01, 0.05)
CONSISTENCY_LIMITS = (0.2, 0.4)
CLIPPED_LIMITS = (0.001, 0.01)
GOOD_GAIN_DB, FAIR_GAIN_DB = 0.5, 0.1


@dataclass(frozen=True)
class Report:
    """A title, summary paragraphs, a table whose first row is the header, notes and an optional image."""

    title: str
    summary: Sequence[str]
    table: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    image_png: bytes = b""

    def to_lines(self) -> list[str]:
        """Return the report as lines of plain text, without the image."""
        header, *rows = self.table
        row_lines = [", ".join(f"{name}: {cell}" for name, cell in zip(header, row)) for row in rows]
        return [self.title, *self.summary, *row_lines, *self.notes]

    def to_html(self) -> str:
        """Return the report as an HTML fragment, with the image embedded."""
        rows = "".join(
            f"<tr>{_format_elements('td' if index else 'th', row, ' align=right')}</tr>"
            for index, row in enumerate(self.table)
        )
        table_attributes = 'cellpadding="4" border="1" style="border-collapse: collapse; margin: 8px 0"'
        fragments = [
            _format_elements("h3", [self.title]),
            _format_elements("p", self.summary),
            f"<table {table_attributes}>{rows}</table>",
            _format_elements("p", self.notes),
        ]
        if self.image_png:
            data_url = f"data:image/png;base64,{base64.b64encode(self.image_png).decode()}"
            fragments.append(f'<p><img src="{data_url}" style="max-width: 100%"></p>')
        return "".join(fragments)


def create_upscale_report(layer_name: str, result: UpscaleResult, messages: Sequence[str] = ()) -> Report:
    """Create the report of the band statistics in `result`, with the backend's `messages` in its summary."""
    template = tr(
        "{width} \N{MULTIPLICATION SIGN} {height} px, by {model} at x{scale} on {device}, in {time}."
    )
    summary = [template.format(**vars(result), time=format_duration(result.seconds)), *messages]
    if result.blur_px is not None:
        summary.append(tr("Estimated blur: {} source pixels.").format(format_number(result.blur_px, 2)))
    header = [tr("Band"), tr("Mean shift"), tr("Consistency RMSE"), tr("Clipped")]
    rows = [_format_band_row(statistics, result.destination) for statistics in result.band_statistics]
    legend = tr(
        "Mean shift is the output's mean minus the source's. Consistency RMSE is the root mean square "
        "difference between the source and the output downsampled to its grid. Both are in the band's units. "
        "Clipped pixels were limited to zero or to the range of the data type."
    )
    ratings = tr(
        "Good means a mean shift under {:.0%} and an RMSE under {:.0%} of the band's standard deviation, and "
        "under {:.1%} clipped; fair means under {:.0%}, {:.0%} and {:.0%}. Deblurring a soft or noisy source "
        "raises the RMSE. If a figure is poor, lower Sharpness or run Check."
    ).format(
        *(limits[i] for i in (0, 1) for limits in (MEAN_SHIFT_LIMITS, CONSISTENCY_LIMITS, CLIPPED_LIMITS))
    )
    notes = [legend, ratings] if rows else []
    return Report(tr("Measurements of {}").format(layer_name), summary, [header, *rows], notes)


def create_check_report(layer_name: str, result: CheckResult, comparison_png: bytes) -> Report:
    """Create the report of the model scores in `result`, with `comparison_png` if it is not empty."""
    ranking_column = tr("Gain over {}").format(PurePath(result.scores[0].model).name)
    header = [
        tr("Model"),
        ranking_column,
        tr("Gain over bicubic"),
        tr("Spectral angle"),
        tr("Bicubic's angle"),
        tr("Full job"),
    ]
    rows = [
        [
            PurePath(score.model).name,
            _format_cell(score.gain_over_fastest_db, " dB"),
            _format_gain(score.gain_db),
            _format_angle(score),
            _format_cell(score.bicubic_spectral_angle_deg, "°"),
            format_duration(score.seconds),
        ]
        for score in result.scores
    ]
    ranking_note = tr('Rank the models by "{}". Each gain over bicubic is measured on a different sample.')
    noise = ", ".join(format_number(value, 2) for value in result.noise)
    degradation = tr("Estimated blur: {} source pixels. Estimated noise per band: {}.")
    notes = [ranking_note.format(ranking_column)] if len(rows) > 1 else []
    notes.append(
        tr("A gain of {} dB is good, and under {} dB is poor. A lower spectral angle is better.").format(
            format_number(GOOD_GAIN_DB), format_number(FAIR_GAIN_DB)
        )
    )
    summary = [result.verdict]
    if result.fusion_gains_db:
        gains = ", ".join(f"{band} {_format_gain(gain_db)}" for band, gain_db in result.fusion_gains_db)
        summary.append(tr("Gain over bicubic from fusion with the finer bands: {}.").format(gains))
    notes += [degradation.format(_format_cell(result.blur_px), noise), result.caveat]
    if comparison_png:
        notes.append(tr("From left to right: the downsampled input, bicubic, each model, and the source."))
    title = tr("Check of {} at x{}").format(layer_name, result.scale)
    return Report(title, summary, [header, *rows], notes, comparison_png)


def _format_band_row(statistics: BandStatistics, path: str) -> list[str]:
    """Return the cells of one band of the output `path`, rated against its standard deviation."""
    name = band_samples.read_band_names(path)[statistics.band - 1]
    deviation = band_samples.get_standard_deviation(band_samples.read_band_sample(path, statistics.band))

    def format_rated(value: float | None, limits: Sequence[float], reference: float, *unit: Any) -> str:
        if value is None or not reference:
            return _format_cell(value, *unit)
        return _add_rating(
            _format_cell(value, *unit), sum(abs(value) > reference * limit for limit in limits)
        )

    return [
        name or str(statistics.band),
        format_rated(statistics.mean_shift, MEAN_SHIFT_LIMITS, deviation),
        format_rated(statistics.consistency_rmse, CONSISTENCY_LIMITS, deviation),
        format_rated(statistics.clipped_fraction, CLIPPED_LIMITS, 1.0, " %", 100),
    ]


def _format_gain(gain_db: float) -> str:
    return _add_rating(_format_cell(gain_db, " dB"), (gain_db < GOOD_GAIN_DB) + (gain_db < FAIR_GAIN_DB))


def _format_angle(score: ModelScore) -> str:
    angle, bicubic_angle = score.spectral_angle_deg, score.bicubic_spectral_angle_deg
    if angle is None or bicubic_angle is None:
        return _format_cell(None)
    if (text := _format_cell(angle, "°")) == _format_cell(bicubic_angle, "°"):
        return f"{text} ({tr('same')})"
    return f"{text} ({tr('better') if angle < bicubic_angle else tr('worse')})"


def _add_rating(text: str, level: int) -> str:
    return f"{text} ({(tr('good'), tr('fair'), tr('poor'))[level]})"


def _format_elements(tag: str, texts: Sequence[str], attributes: str = "") -> str:
    return "".join(f"<{tag}{attributes}>{html.escape(text)}</{tag}>" for text in texts)


def _format_cell(value: float | None, unit: str = "", factor: float = 1.0) -> str:
    return "\N{EN DASH}" if value is None else format_number(value * factor, 2) + unit
