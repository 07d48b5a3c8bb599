"""Score guided fusion at reduced resolution (Wald's protocol).

    python benchmarks/fusion_quality.py [--sentinel2 DIRECTORY] [--landsat DIRECTORY]

--sentinel2 holds fine.tif, coarse.tif and reference.tif. --landsat holds a scene's *_B2.TIF to *_B8.TIF,
and needs gdal_pansharpen.py on the PATH.
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import Affine
from tabulate import tabulate

import rssr
from rssr.analysis import analyze_fusion
from rssr.assessment.fusion import fuse_arrays
from rssr.core.fusion_kernels import DOWNSAMPLING_HALO_PX, downsample
from rssr.core.grids import GridSource
from rssr.core.metrics import compute_spectral_angle_deg
from rssr.core.resampling import cast_to_dtype, upsample_bicubic
from rssr.io import wrap_array

_LANDSAT_BANDS = ("B2", "B3", "B4", "B5", "B6", "B7")
_BLUR = 0.25


def read_pixels(path: Path) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as dataset:
        return dataset.read()


def reduce_resolution(pixels: np.ndarray, offset: tuple[float, float] = (0, 0)) -> np.ndarray:
    margins = (2 * DOWNSAMPLING_HALO_PX,) * 2
    padded = np.pad(pixels.astype(np.float32), ((0, 0), margins, margins), "symmetric")
    return cast_to_dtype(downsample(padded, 2, _BLUR, offset), pixels.dtype)


def run_gdal_pansharpen(pan: np.ndarray, coarse: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("pan.tif", "coarse.tif", "result.tif")]
        for path, pixels, size in zip(paths, (pan, coarse), (30, 60)):
            count, height, width = pixels.shape
            transform = Affine(size, 0, 500_000, 0, -size, 1_000_000)
            with rasterio.open(
                path, "w", "GTiff", width, height, count, "EPSG:32616", transform, pixels.dtype
            ) as dataset:
                dataset.write(pixels)
        options = [] if weights is None else [word for weight in weights for word in ("-w", str(weight))]
        subprocess.run(["gdal_pansharpen.py", "-q", *options, *paths], check=True)
        return read_pixels(paths[2])


def run_methods(guides: np.ndarray, coarse: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "Bicubic": upsample_bicubic(coarse, 2),
        "Blind upscaling (`fast`)": rssr.upscale_array(coarse, scale=2),
        "Linear stage": fuse_arrays(guides, coarse, 2, use_network=False),
        "Guided fusion": fuse_arrays(guides, coarse, 2),
    }


def print_scores(results: dict[str, np.ndarray], reference: np.ndarray, band_names: tuple[str, ...]) -> None:
    rows = []
    for name, result in results.items():
        variances = np.square(result.astype(np.float64) - reference).mean(axis=(1, 2))
        angle = compute_spectral_angle_deg(result, reference)
        rows.append([name, np.sqrt(variances.mean()), angle, *np.sqrt(variances)])
    headers = ["Method", "RMSE", "Spectral angle (degrees)", *band_names]
    print(
        tabulate(rows, headers, "pipe", floatfmt=["", ".1f", ".3f", *[".1f"] * len(band_names)]), end="\n\n"
    )


def score_sentinel2(directory: Path) -> None:
    fine, coarse, reference = (
        read_pixels(directory / f"{name}.tif") for name in ("fine", "coarse", "reference")
    )
    print_scores(run_methods(fine, coarse), reference, ("B05", "B06", "B07", "B8A", "B11", "B12"))


def find_origin(pan: np.ndarray, bands: np.ndarray) -> tuple[float, float]:
    """Return the half-pixel origin of `bands` in `pan` that fits best. Crops may lack a geotransform."""

    grids = [
        GridSource(wrap_array(pan, None, None)),
        GridSource(wrap_array(bands, None, None), 2, (-0.5, -0.5)),
    ]
    rows, columns = analyze_fusion(grids).grids[1].guide_shift
    return round(rows) - 0.5, round(columns) - 0.5


def score_landsat(directory: Path) -> None:
    bands = np.concatenate([read_pixels(next(directory.glob(f"*_{name}.TIF"))) for name in _LANDSAT_BANDS])
    pan = read_pixels(next(directory.glob("*_B8.TIF")))
    origin = find_origin(pan, bands)
    height, width = (min(a, b // 2) // 2 * 2 for a, b in zip(bands.shape[1:], pan.shape[1:]))
    reference, pan = bands[:, :height, :width], reduce_resolution(pan[:, : 2 * height, : 2 * width], origin)
    coarse = reduce_resolution(reference)
    weights = np.linalg.lstsq(coarse.reshape(len(coarse), -1).T, reduce_resolution(pan).ravel(), rcond=None)[
        0
    ]
    results = {
        "`gdal_pansharpen`": run_gdal_pansharpen(pan, coarse),
        "`gdal_pansharpen`, fitted weights": run_gdal_pansharpen(pan, coarse, weights),
    }
    print(f"The 30 m grid starts at {origin} pan pixels.\n")
    print_scores(results | run_methods(pan, coarse), reference, _LANDSAT_BANDS)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sentinel2", type=Path, metavar="DIRECTORY")
    parser.add_argument("--landsat", type=Path, metavar="DIRECTORY")
    arguments = parser.parse_args()
    if arguments.sentinel2:
        score_sentinel2(arguments.sentinel2)
    if arguments.landsat:
        score_landsat(arguments.landsat)


if __name__ == "__main__":
    main()
