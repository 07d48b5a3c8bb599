"""True pairs: a low-resolution raster, with ground truth from another sensor or band."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rssr.analysis import extract_image_bands
from rssr.errors import RssrError
from rssr.io import open_source
from rssr.options import SCALES
from rssr_training.data.rasters import find_rasters
from rssr_training.evaluation.channels import crop_border
from rssr_training.evaluation.registration import estimate_offset, shift_image

PAIR_BORDER_PX = 16
_MIN_SIZE_PX = 4 * PAIR_BORDER_PX
_VISIBLE_BANDS = slice(3)
_SPLINE_ORDER = 3


@dataclass(frozen=True)
class TruePair:
    """A model's input, and the single-band target that its output is scored against.

    Attributes:
        low_res: The input, of shape (bands, height, width).
        target: The mean of the ground truth's visible bands, of shape (1, height * scale, width * scale).
        scale: The ratio of their sizes.
    """

    low_res: np.ndarray
    target: np.ndarray
    scale: int

    def align_results(
        self, results: dict[str, np.ndarray], bicubic: np.ndarray, pair_name: str
    ) -> dict[str, np.ndarray]:
        """Register each of `results` with the target, and fit its visible bands to the target's radiometry.

        All results get the shift that is estimated on `bicubic`, so that no model can influence it.
        """
        intensity = bicubic[_VISIBLE_BANDS].mean(axis=0, keepdims=True, dtype=np.float64)
        offset = estimate_offset([(intensity, self.target)], self.scale, pair_name)
        return {
            model: self._fit_radiometry(shift_image(result[_VISIBLE_BANDS], offset, _SPLINE_ORDER))
            for model, result in results.items()
        }

    def _fit_radiometry(self, bands: np.ndarray) -> np.ndarray:
        """Return the affine combination of `bands` with the least squared error inside the border."""
        features = np.concatenate([bands - bands.mean(axis=(1, 2), keepdims=True), np.ones_like(bands[:1])])
        design = crop_border(features, PAIR_BORDER_PX).reshape(len(features), -1).T
        coefficients = np.linalg.lstsq(design, crop_border(self.target, PAIR_BORDER_PX).ravel())[0]
        return np.tensordot(coefficients, features, 1)[None]


def find_pair_sets(directory: Path) -> dict[str, list[tuple[Path, Path]]]:
    """Return the (low-resolution, high-resolution) paths of each set, by the set's name.

    A set is a directory with `lr` and `hr` subdirectories: `directory` itself, or else its subdirectories.

    Raises:
        RssrError: There is no set, or a set is incomplete.
    """
    for pattern in ("[lh]r/", "*/[lh]r/"):
        set_directories = sorted({path.parent for path in directory.glob(pattern)})
        if set_directories:
            break
    else:
        raise RssrError(
            f"No pair set found in {directory}. Give a directory with lr/ and hr/ subdirectories, "
            "or a directory of such sets."
        )
    for path in (parent / name for parent in set_directories for name in ("lr", "hr")):
        if not path.is_dir():
            raise RssrError(f"Missing directory: {path}. Each pair set needs both lr/ and hr/.")
    return {path.resolve().name: match_raster_paths(path / "lr", path / "hr") for path in set_directories}


def match_raster_paths(low_res_path: Path, high_res_path: Path) -> list[tuple[Path, Path]]:
    """Pair two rasters, or the rasters of two directories by relative path without the extension.

    Raises:
        RssrError: A raster has no counterpart, or two have the same name.
    """
    if not low_res_path.is_dir() and not high_res_path.is_dir():
        return [(low_res_path, high_res_path)]
    low_res, high_res = _index_rasters(low_res_path), _index_rasters(high_res_path)
    if unmatched := sorted(low_res.keys() ^ high_res.keys()):
        raise RssrError(
            f"No matching raster for {(low_res | high_res)[unmatched[0]]}. "
            "Give two rasters, or two directories with the same file names."
        )
    return [(low_res[name], high_res[name]) for name in low_res]


def read_true_pair(low_res_path: Path, high_res_path: Path, bands: Sequence[int] | None) -> TruePair:
    """Read two rasters of the same extent. `bands` selects low-resolution bands, counted from 1.

    Raises:
        RssrError: A raster has nodata or is too small, or the ratio of the sizes is not a supported scale.
    """
    low_res, high_res = _read_image_bands(low_res_path, bands), _read_image_bands(high_res_path, None)
    (height, width), high_res_size = low_res.shape[1:], high_res.shape[1:]
    scale = high_res_size[0] // height
    description = f"{high_res_path} is {high_res_size[1]} x {high_res_size[0]} pixels"
    if scale not in SCALES or high_res_size != (height * scale, width * scale):
        raise RssrError(
            f"The size ratio of a pair must be one of {SCALES}: {description}, and {low_res_path} is "
            f"{width} x {height}. Resample the ground truth to the input's extent at such a scale."
        )
    if min(high_res_size) < _MIN_SIZE_PX:
        raise RssrError(f"The ground truth is too small: {description}. Give {_MIN_SIZE_PX} or more a side.")
    return TruePair(low_res, high_res[_VISIBLE_BANDS].mean(axis=0, keepdims=True, dtype=np.float64), scale)


def _index_rasters(directory: Path) -> dict[Path, Path]:
    paths: dict[Path, Path] = {}
    for path in find_rasters(directory):
        name = path.relative_to(directory).with_suffix("") if directory.is_dir() else path
        if paths.setdefault(name, path) != path:
            raise RssrError(f"Two rasters have the same name: {paths[name]} and {path}. Rename one.")
    return paths


def _read_image_bands(path: Path, bands: Sequence[int] | None) -> np.ndarray:
    with open_source(str(path), bands, lambda _: None) as source:
        values, valid, _ = extract_image_bands(source.read(source.raster_info.extent), source.raster_info)
    if not valid.all():
        raise RssrError(f"A true pair must have no nodata, but {path} has some. Crop both to a valid area.")
    return values
