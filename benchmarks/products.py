"""Time a whole Sentinel-2 tile of ten bands, to 10 m and to 5 m, on an otherwise idle machine.

    python benchmarks/products.py BANDS [--size 10980] [--formats tif jp2] [--resolutions 10 5]

BANDS is a directory with B02.tif to B12.tif of one Sentinel-2 crop, each at its native resolution. The crop
is mirrored to fill the tile, whose files stay in --directory for later runs; an empty --resolutions only
creates them. The targets, for tiled GeoTIFFs on two cores, are 180 s to 10 m and 600 s to 5 m, in under 1 GB.
"""

import argparse
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from speed import time_command
from tabulate import tabulate

BAND_NAMES = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")
_PROFILES = {
    "tif": {"driver": "GTiff", "tiled": True, "compress": "deflate", "predictor": 2, "zlevel": 1},
    "jp2": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100},
}
_BLOCK_PX = {"tif": 512, "jp2": 1024}


def get_or_create_band(crop_path: Path, directory: Path, size_px: int, suffix: str) -> Path:
    """Return the path of the band at `crop_path`, mirrored to `size_px` pixels of 10 m."""
    path = directory / str(size_px) / f"{crop_path.stem}.{suffix}"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(crop_path) as crop:
        side_px, pixels = round(size_px * 10 / crop.res[0]), crop.read(1)
        profile = {"crs": crop.crs, "transform": crop.transform, "dtype": pixels.dtype, **_PROFILES[suffix]}
    rows, columns = (np.pad(np.arange(count), (0, side_px), "symmetric")[:side_px] for count in pixels.shape)
    profile |= dict.fromkeys(("blockxsize", "blockysize"), _BLOCK_PX[suffix])
    temp_path = path.with_stem(f"{path.stem}_partial")
    with rasterio.open(temp_path, "w", width=side_px, height=side_px, count=1, **profile) as dataset:
        dataset.write(pixels[:, columns][rows], 1)
    return temp_path.rename(path)


def get_child_cpu_seconds() -> float:
    """Return the CPU time of all finished child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    """Print one row per format and output resolution."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bands", type=Path)
    parser.add_argument("--size", type=int, default=10980, help="the tile's side in pixels of 10 m")
    parser.add_argument("--formats", nargs="+", choices=list(_PROFILES), default=list(_PROFILES))
    parser.add_argument("--resolutions", nargs="*", type=float, default=[10, 5])
    parser.add_argument("--directory", type=Path, default=Path(tempfile.gettempdir(), "rssr-products"))
    arguments = parser.parse_args()
    rows, output = [], arguments.directory / "out.tif"
    for suffix in arguments.formats:
        get_band = partial(
            get_or_create_band, directory=arguments.directory, size_px=arguments.size, suffix=suffix
        )
        # A command inherits this process's peak memory, so the bands are created in other processes.
        with ProcessPoolExecutor(2) as pool:
            paths = list(pool.map(get_band, (arguments.bands / f"{name}.tif" for name in BAND_NAMES)))
        for resolution in arguments.resolutions:
            options = ["--stack", "--nodata", 0, "--resolution", resolution, "--device", "cpu", "--overwrite"]
            start_seconds = get_child_cpu_seconds()
            seconds, megabytes, _ = time_command(
                [sys.executable, "-m", "rssr", "upscale", *paths, "-o", output, *options]
            )
            rows.append(
                (suffix, f"{resolution:g} m", seconds, get_child_cpu_seconds() - start_seconds, megabytes)
            )
            output.unlink()
    print(tabulate(rows, ("Format", "Output", "Seconds", "CPU seconds", "Peak MB"), "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
