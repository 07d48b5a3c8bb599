"""Measure the cost that a manifest states, and how this computer compares with the bundled manifests."""

from __future__ import annotations

import time

import numpy as np

from rssr.analysis.degradation import analyze_scene
from rssr.core.resampling import Image
from rssr.inference.bundle import DEFAULT_MODEL, Bundle, load_bundle
from rssr.inference.loader import create_model
from rssr.inference.restorer import Restorer

_BAND_COUNT, _PATCH_PX, _RUN_COUNT = 3, 64, 3


def measure_cost_factor() -> float:
    """Return the default model's cost on this CPU, divided by the one in its manifest."""
    bundle = load_bundle(DEFAULT_MODEL)
    return measure_core_seconds_per_megapixel(bundle) / bundle.manifest.core_seconds_per_megapixel


def measure_core_seconds_per_megapixel(bundle: Bundle) -> float:
    """Return the CPU time for three bands at the largest scale in int8, the precision of large rasters."""
    scale = max(bundle.manifest.scales)
    analysis = analyze_scene(_generate_blocks(_PATCH_PX)[None], bundle, scale)
    restorer = Restorer(create_model(bundle), analysis, scale, np.uint16, precision="int8")
    tile, durations = _generate_blocks(restorer.tile_px + 2 * restorer.halo_px), []
    for _ in range(_RUN_COUNT):
        start_time = time.thread_time()
        restorer.restore(tile, 0, (0, 0))
        durations.append(time.thread_time() - start_time)
    return round(min(durations) * 1e6 / restorer.tile_px**2, 2)


def _generate_blocks(side_px: int) -> Image:
    """Return blurred blocks of random sizes with noise, which the analysis treats as ordinary imagery."""
    generator = np.random.default_rng(0)
    rows, columns = (generator.random((2, side_px)) < 0.17).cumsum(axis=1)
    image = generator.normal(5000, 500, (side_px + 1, side_px + 1))[rows][:, columns]
    for axis in (0, 1):
        image = 0.8 * image + 0.1 * (np.roll(image, 1, axis) + np.roll(image, -1, axis))
    return (image + generator.normal(0, 15, (_BAND_COUNT, side_px, side_px))).astype(np.float32)
