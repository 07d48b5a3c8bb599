"""Recognize pixel values that are codes (classes, bit flags, packed elevation) and not quantities.

Each function takes sample windows as one array of shape (windows, rows, columns), and a mask of that
shape that is true where a pixel is valid.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_MAX_CODE_COUNT = 256
_MAX_SPARSE_CODE_COUNT = 64
_MAX_COMMON_CODE_COUNT = 32
_MIN_COMMON_SHARE = 0.9  # Of the pixels, which those codes cover.
_MIN_PIXELS_PER_CODE = 16
_MIN_EQUAL_SHARE = 0.4  # Of neighboring pixels, in a map of contiguous regions.
_MIN_MINORITY_EQUAL_SHARE = 0.3  # The same without the most common value, in a speckled map.
_MIN_REGION_JUMP_SHARE = 0.12  # Of the boundaries: those between two regions that skip a level.
_MIN_JUMP_SHARE = 0.5  # Of the boundaries: all that skip a level.
_MIN_SKIP_SHARE = 0.002
_MIN_DISTANCE_RATIO = 0.65
_MIN_COLOR_DISTANCE_RATIO = 0.8
_MAX_BETWEEN_SHARE = 0.55
_MAX_CRISP_BLEND_SHARE = 0.02
_MIN_DIGIT_CURVATURE = 30
_MAX_CARRY_RATIO = 0.8


def _get_runs(array: np.ndarray, valid: np.ndarray, length: int) -> np.ndarray:
    """Return all valid horizontal and vertical runs of `length` pixels, with the shape (length, runs)."""
    runs = [np.empty((length, 0), array.dtype)]
    for values, mask in ((array, valid), (array.swapaxes(1, 2), valid.swapaxes(1, 2))):
        run_count = max(values.shape[2] - length + 1, 0)
        shifts = [np.s_[:, :, start : start + run_count] for start in range(length)]
        is_valid = np.logical_and.reduce([mask[shift] for shift in shifts])
        runs.append(np.stack([values[shift][is_valid] for shift in shifts]))
    return np.concatenate(runs, axis=1)


def _rank_values(values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the distinct values and each pixel's index into them; None if they cannot be codes."""
    valid_values = values[valid]
    # Most imagery fails on a subsample, which spares sorting all values.
    if len(np.unique(valid_values[:: valid_values.size // 4096 + 1])) > _MAX_CODE_COUNT:
        return None
    levels = np.unique(valid_values)
    if not 0 < len(levels) <= _MAX_CODE_COUNT or (levels != np.round(levels)).any():
        return None
    return levels, np.searchsorted(levels, values).astype(np.int16)


def _compute_equal_share(values: np.ndarray, valid: np.ndarray) -> float:
    """Return the share of horizontally adjacent valid pixels that are equal."""
    is_valid = valid[..., 1:] & valid[..., :-1]
    is_equal = values[..., 1:] == values[..., :-1]
    return int(np.count_nonzero(is_equal & is_valid)) / max(int(np.count_nonzero(is_valid)), 1)


class _Boundaries(NamedTuple):
    """Statistics of the neighboring pixels that differ."""

    # Their mean distance, relative to that of randomly paired levels. It is near 1 for codes.
    distance_ratio: float
    # Of the runs of three different levels, those whose middle one lies between the others. For codes, that
    # is at most one order of three.
    between_share: float
    # The same runs, as a share of all boundaries. They are the blended edges of an image.
    blend_share: float

    def is_unordered(self, min_distance_ratio: float = _MIN_DISTANCE_RATIO) -> bool:
        return self.distance_ratio >= min_distance_ratio and self.between_share <= _MAX_BETWEEN_SHARE


def _measure_boundaries(runs: np.ndarray, positions: np.ndarray) -> _Boundaries:
    """Measure `runs` of three level indexes. `positions` has the shape (levels, dimensions)."""
    first, second, third = runs[:, runs[0] != runs[1]]
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    counts = np.bincount(np.concatenate([first, second]), minlength=len(positions)).astype(float)
    weights = np.outer(counts, counts) * (distances > 0)
    if not weights.any():
        return _Boundaries(1, 0, 0)
    is_distinct = (third != first) & (third != second)
    start, middle, end = (positions[level[is_distinct]] for level in (first, second, third))
    between_count = np.count_nonzero(((middle - start) * (end - middle)).sum(axis=1) > 0)
    return _Boundaries(
        distances[first, second].mean() / np.average(distances, weights=weights),
        between_count / max(len(middle), 1),
        between_count / len(first),
    )


def _count_crossings(first: np.ndarray, second: np.ndarray, level_count: int) -> np.ndarray:
    """Return how many boundaries between the levels `first` and `second` span each gap between levels."""
    starts = np.bincount(np.minimum(first, second), minlength=level_count)
    ends = np.bincount(np.maximum(first, second), minlength=level_count)
    return np.cumsum(starts - ends)[:-1]


def _skips_unused_codes(crossing_counts: np.ndarray, levels: np.ndarray) -> bool:
    """Return whether a short consecutive legend has unused codes. A quantity would pass through them."""
    if levels[0] < 0 or levels[-1] >= _MAX_COMMON_CODE_COUNT:
        return False
    gaps = np.diff(levels)
    is_skipped = (gaps > 1) & (levels[:-1] > 0)  # Zero may be an untagged fill.
    skip_count = crossing_counts[is_skipped].sum()
    return bool(np.median(gaps) == 1 and skip_count >= _MIN_SKIP_SHARE * crossing_counts.sum())


def _has_irregular_spacing(crossing_counts: np.ndarray, levels: np.ndarray) -> bool:
    """Return whether most boundaries span a gap between `levels` that is unlike an adjacent gap.

    The levels of a quantity are evenly spaced or, after a contrast stretch, nearly so.
    """
    gaps = np.maximum(np.diff(levels.astype(float)), 1)
    is_abrupt = np.maximum(gaps[1:], gaps[:-1]) > 2 * np.minimum(gaps[1:], gaps[:-1])
    is_irregular = np.append(is_abrupt, False) | np.append(False, is_abrupt)
    return bool(crossing_counts[is_irregular].sum() > crossing_counts.sum() / 2)


def is_textured(values: np.ndarray) -> bool:
    """Return whether `values` are too varied to be codes, so that no further sample is needed."""
    valid = np.ones(values.shape, bool)
    return (
        _compute_equal_share(values, valid) < _MIN_MINORITY_EQUAL_SHARE
        and len(np.unique(values)) > _MAX_SPARSE_CODE_COUNT
    )


def _has_few_common_values(valid_values: np.ndarray) -> bool:
    _, counts = np.unique(valid_values, return_counts=True)
    return bool(np.sort(counts)[-_MAX_COMMON_CODE_COUNT:].sum() >= _MIN_COMMON_SHARE * counts.sum())


def may_hold_codes(values: np.ndarray, valid: np.ndarray) -> bool:
    """Return whether `values` are consistent with a name that suggests codes: few, and whole numbers."""
    valid_values = values[valid]
    return bool((valid_values == np.round(valid_values)).all()) and _has_few_common_values(valid_values)


def holds_codes(values: np.ndarray, valid: np.ndarray) -> bool:
    """Return whether `values` alone show that they are classes or flags.

    Low-contrast imagery and integer elevation also have few values and constant regions. But their values
    are evenly spaced, and a constant region borders on the next higher or lower value.
    """
    if (ranked := _rank_values(values, valid)) is None:
        return False
    levels, ranks = ranked
    has_regions = _compute_equal_share(values, valid) >= _MIN_EQUAL_SHARE
    is_sparse = len(levels) <= _MAX_SPARSE_CODE_COUNT
    if np.count_nonzero(valid) < _MIN_PIXELS_PER_CODE * len(levels) or not (has_regions or is_sparse):
        return False
    runs = _get_runs(ranks, valid, 4)
    before, first, second, after = runs[:, runs[1] != runs[2]]
    if not first.size:
        return False
    if len(levels) == 2:  # A mask, unless both values are adjacent levels of a quantity.
        return has_regions and (levels[0] == 0 or int(levels[1]) - int(levels[0]) > 1)
    crossing_counts = _count_crossings(first, second, len(levels))
    if is_sparse and _has_irregular_spacing(crossing_counts, levels):
        return True
    if not has_regions or not _has_few_common_values(ranks[valid]):
        return False
    if (
        values.dtype == np.uint8
        and not (levels % 5).any()
        and levels[-1] - levels[0] < 5 * _MAX_COMMON_CODE_COUNT
    ):
        return True  # Legends such as WorldCover's count in tens.
    if _skips_unused_codes(crossing_counts, levels):
        return True
    is_jump = np.abs(first - second) > 1
    has_region_jumps = np.mean(is_jump & (before == first) & (second == after)) >= _MIN_REGION_JUMP_SHARE
    is_speckled = (
        is_jump.mean() >= _MIN_JUMP_SHARE
        and _compute_equal_share(ranks, valid & (ranks != np.bincount(ranks[valid]).argmax()))
        >= _MIN_MINORITY_EQUAL_SHARE
    )
    positions = np.arange(len(levels))[:, None]
    return bool(has_region_jumps or is_speckled) and _measure_boundaries(runs[1:], positions).is_unordered()


def is_class_palette(indexes: np.ndarray, valid: np.ndarray, colors: np.ndarray) -> bool:
    """Return whether palette `indexes` are classes. `colors` has the shape (entries, 3).

    In a quantized photo or a scan, neighboring pixels differ often, and have similar colors when they do.
    """
    if not valid.any():
        return True
    if (ranked := _rank_values(indexes, valid)) is None:
        return False
    levels, ranks = ranked
    positions = colors[np.clip(levels.astype(np.intp), 0, len(colors) - 1)].astype(float)
    if _compute_equal_share(indexes, valid) < _MIN_EQUAL_SHARE:
        return False
    boundaries = _measure_boundaries(_get_runs(ranks, valid, 3), positions)
    is_crisp = len(levels) <= _MAX_COMMON_CODE_COUNT and boundaries.blend_share < _MAX_CRISP_BLEND_SHARE
    return is_crisp or boundaries.is_unordered(_MIN_COLOR_DISTANCE_RATIO)


def is_packed_elevation(red: np.ndarray, green: np.ndarray, blue: np.ndarray, valid: np.ndarray) -> bool:
    """Return whether three bytes are the digits of one elevation, as in Terrain-RGB and Terrarium."""
    if not valid.any():
        return False
    low, high = np.percentile(red[valid], [5, 95])
    is_terrain_rgb = low >= 1 and high <= 2  # From -3,446 to 9,661 m.
    is_terrarium = low >= 84 and high <= 163  # From -11,264 to 9,216 m.
    if is_terrain_rgb and np.median(green[valid]) >= 128:  # Sea level is (1, 134, 160).
        return True
    if not (is_terrain_rgb or is_terrarium):
        return False
    red_curvature, green_curvature, blue_curvature = (
        np.diff(_get_runs(band.astype(np.int32), valid, 3), 2, axis=0) for band in (red, green, blue)
    )
    if not red_curvature.size or np.abs(red_curvature).mean() > 2:
        return False
    # A digit that wraps cancels the step of the next higher digit. The channels of a photo never do.
    has_carries = any(
        np.abs(256 * upper + lower).sum() < _MAX_CARRY_RATIO * np.abs(256 * upper).sum()
        for upper, lower in ((red_curvature, green_curvature), (green_curvature, blue_curvature))
    )
    # On rough terrain, a lower digit is noise while the highest hardly varies.
    has_noise_digit = (
        max(np.abs(green_curvature).mean(), np.abs(blue_curvature).mean()) > _MIN_DIGIT_CURVATURE
    )
    is_whole_meters = is_terrarium and low <= 128 <= high and not blue[valid].any()
    return bool(has_carries or has_noise_digit or is_whole_meters)
