"""The progress and the remaining time that the command line shows for one input."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_REPORT_INTERVAL_SECONDS = 0.1
_TICK_INTERVAL_SECONDS = 0.25
# Until the first tile is complete, the fraction approaches this limit, and is halfway there after this time.
_START_FRACTION_LIMIT, _START_HALF_SECONDS = 0.1, 8.0
# Over a shorter time, opening the network and filling the buffers would dominate the rate.
_MIN_MEASUREMENT_SECONDS = 1.0

ProgressPrinter = Callable[[float, "float | None"], None]


class ProgressEstimator:
    """Passes the fraction and the remaining seconds, or None while unknown, to `print_progress`."""

    def __init__(self, print_progress: ProgressPrinter, clock: Callable[[], float] = time.monotonic) -> None:
        self._print_progress, self._clock = print_progress, clock
        self._start_time, self._last_print_time = clock(), -math.inf
        self._first_report: tuple[float, float] | None = None  # (time, fraction)
        self._start_fraction, self._has_advanced = 0.0, False
        self._lock = threading.Lock()

    def advance_start_fraction(self) -> None:
        """Advance with the elapsed time, as long as the job itself has reported no progress."""
        with self._lock:
            if not self._has_advanced:
                seconds = self._clock() - self._start_time
                self._start_fraction = _START_FRACTION_LIMIT * seconds / (seconds + _START_HALF_SECONDS)
                self._print_fraction(self._first_report[1] if self._first_report else 0.0, None)

    def report_fraction(self, fraction: float) -> None:
        """Print the job's completed `fraction`, at a limited rate."""
        with self._lock:
            now = self._clock()
            # The rate is measured from the first report, because a resumed job does not start at 0.
            first_time, first_fraction = self._first_report = self._first_report or (now, fraction)
            self._has_advanced = fraction > first_fraction or fraction == 1
            seconds_left = 0.0 if fraction == 1 else None
            if fraction > first_fraction and now - first_time >= _MIN_MEASUREMENT_SECONDS:
                seconds_left = (now - first_time) * (1 - fraction) / (fraction - first_fraction)
            if fraction == 1 or (fraction and now - self._last_print_time >= _REPORT_INTERVAL_SECONDS):
                self._print_fraction(fraction, seconds_left)

    def _print_fraction(self, fraction: float, seconds_left: float | None) -> None:
        self._last_print_time = self._clock()
        self._print_progress(1 - (1 - self._start_fraction) * (1 - fraction), seconds_left)


@contextmanager
def track_progress(print_progress: ProgressPrinter) -> Iterator[Callable[[float], None]]:
    """Yield a job's `on_progress` callback. A thread reports progress until the job does."""
    estimator, is_finished = ProgressEstimator(print_progress), threading.Event()

    def tick() -> None:
        while not is_finished.wait(_TICK_INTERVAL_SECONDS):
            estimator.advance_start_fraction()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield estimator.report_fraction
    finally:
        is_finished.set()
        thread.join()
