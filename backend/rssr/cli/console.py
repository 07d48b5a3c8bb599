"""Command-line output: text and a progress bar, or JSON lines."""

from __future__ import annotations

import json
import sys
import threading
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rssr.api import Result
    from rssr.assessment.report import Report


class Console:
    """Prints events as text or, if `as_json`, as JSON lines."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._bar: Any = None
        self._lock = threading.Lock()

    def emit_event(self, event: str, text: str, /, **fields: Any) -> None:
        """Print one event to standard output: its `fields` as JSON, or else its `text`."""
        line = json.dumps({"event": event, **fields}, default=str) if self._as_json else text
        with self._lock:  # Another thread reports progress.
            print(line, flush=True)

    def print_progress(self, source: str, fraction: float, seconds_left: float | None) -> None:
        """Report that `fraction` of `source` is complete. `seconds_left` is None while unknown."""
        if self._as_json:
            seconds_left = seconds_left and round(seconds_left, 1)
            self.emit_event(
                "progress", "", source=source, fraction=round(fraction, 4), seconds_left=seconds_left
            )
        elif sys.stderr.isatty():
            from tqdm import tqdm

            if self._bar is None:
                bar_format = "{desc} {percentage:3.0f}%|{bar}| {unit} left"
                self._bar = tqdm(desc=source, total=1, unit="?", leave=False, bar_format=bar_format)
            self._bar.n = fraction
            self._bar.unit = "?" if seconds_left is None else tqdm.format_interval(seconds_left)
            self._bar.refresh()

    def print_message(self, source: str, text: str) -> None:
        """Print a warning about `source`."""
        if self._as_json:
            self.emit_event("message", text, source=source, text=text)
        else:
            print(f"{source}: {text}", file=sys.stderr, flush=True)

    def print_result(self, result: Result) -> None:
        """Print the result of `rssr.upscale`."""
        self._end_progress()
        lines = [
            f"Band {band.band}: mean shift {band.mean_shift:+.3g}, consistency RMSE "
            f"{band.shrink_rmse:.3g}, {band.clamped_share:.2%} clipped"
            for band in result.measurements
            if band.shrink_rmse is not None
        ]
        estimate = "no valid image pixels" if result.scale > 1 else "all bands are on the finest grid"
        if result.blur_px is not None:
            estimate = f"blur {result.blur_px:.2f} px, noise {sum(result.noise) / len(result.noise):.3g}"
        lines.append(
            f"Wrote {result.destination} ({result.width} x {result.height}, x{result.scale}) with "
            f"{result.model} on {result.device} in {result.seconds:.1f} s; {estimate}"
        )
        self.emit_event("result", "\n".join(lines), **asdict(result))

    def print_report(self, report: Report) -> None:
        """Print the result of `rssr.check`."""
        self._end_progress()
        texts = {"verdict": report.verdict, "caveat": report.caveat, "text": report.text}
        self.emit_event("check", report.text, **asdict(report), **texts)

    def print_error(self, source: str | None, text: str) -> None:
        """Print an error to standard error, and in JSON mode also as an event."""
        self._end_progress()
        text = " ".join(text.splitlines())
        print(f"rssr: {text}", file=sys.stderr, flush=True)
        if self._as_json:
            self.emit_event("error", text, source=source, text=text)

    def _end_progress(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
