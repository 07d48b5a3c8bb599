"""The completed fraction of a window, including the tiles that are still being computed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from rssr.core.tile_result import TileResult
from rssr.core.windows import PixelBounds

_MAX_RUNNING_FRACTION = 0.99


class TileProgress:
    """Times tasks, and credits a running one at the rate of the finished ones. It is thread-safe.

    Args:
        total_px: The sum of the tile sizes of all tasks that `run_task` will receive.
    """

    def __init__(self, total_px: int) -> None:
        self._total_px, self._finished_px, self._fraction = total_px, 0, 0.0
        self._timed_px, self._timed_seconds = 0, 0.0
        self._running: dict[int, tuple[float, int]] = {}  # (start time, pixel count) by thread identifier
        self._lock = threading.Lock()

    def run_task(self, task: Callable[..., TileResult], tile: PixelBounds, *arguments: Any) -> TileResult:
        """Return `task(tile, *arguments)`, and record its duration."""
        start_time = time.perf_counter()
        with self._lock:
            self._running[threading.get_ident()] = start_time, tile.pixel_count
        result = task(tile, *arguments)
        with self._lock:
            del self._running[threading.get_ident()]
            self._finished_px += tile.pixel_count
            if result.values is not None:  # An invalid tile takes no time.
                self._timed_px += tile.pixel_count
                self._timed_seconds += time.perf_counter() - start_time
        return result

    def compute_fraction(self) -> float:
        """Return the completed fraction, which never decreases. It is 0 until a task has finished."""
        with self._lock:
            now, px_per_second = time.perf_counter(), self._timed_px / (self._timed_seconds or 1)
            running_px = sum(
                min((now - start_time) * px_per_second, _MAX_RUNNING_FRACTION * pixel_count)
                for start_time, pixel_count in self._running.values()
            )
            self._fraction = max(self._fraction, (self._finished_px + running_px) / (self._total_px or 1))
            return self._fraction
