"""Progress while tiles are running, and the estimate of the remaining time. The clocks are simulated."""

from types import SimpleNamespace

import numpy as np
import pytest

from rssr.cli.progress import ProgressEstimator
from rssr.core.tile_result import TileResult
from rssr.core.windows import PixelBounds
from rssr.pipeline import progress


def test_running_tile_is_credited_at_the_rate_of_finished_ones(monkeypatch):
    clock, fractions = SimpleNamespace(seconds=0.0), []
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    tile_progress = progress.TileProgress(200)

    def compute_tile(tile, seconds):
        for _ in range(seconds):
            clock.seconds += 1
            fractions.append(tile_progress.compute_fraction())
        return TileResult(tile, [0], np.zeros(1))

    for seconds in (2, 3):
        tile_progress.run_task(compute_tile, PixelBounds(0, 0, 10, 10), seconds)
    assert fractions == pytest.approx([0, 0, 0.75, 0.995, 0.995])
    assert tile_progress.compute_fraction() == 1


@pytest.mark.parametrize("resumed_fraction", [0.0, 0.5])
def test_fraction_rises_before_the_first_tile_and_the_estimate_excludes_the_analysis(resumed_fraction):
    clock, events = SimpleNamespace(seconds=0.0), []
    estimator = ProgressEstimator(lambda *event: events.append(event), lambda: clock.seconds)
    for clock.seconds in range(1, 25):
        estimator.advance_start_fraction()
        if clock.seconds >= 4:
            estimator.report_fraction(resumed_fraction)
    clock.seconds += 1
    estimator.report_fraction(resumed_fraction + 0.25)
    estimator.advance_start_fraction()
    fractions, estimates = zip(*events)
    assert fractions[0] > 0.01
    assert (np.diff(fractions) > 0).all()
    assert set(estimates[:-1]) == {None}
    assert estimates[-1] == pytest.approx(21 * (0.75 - resumed_fraction) / 0.25)
