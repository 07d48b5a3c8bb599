"""Compare each GPU with the CPU, in speed and accuracy, for every bundled model.

    python benchmarks/device.py RASTER [--device cuda webgpu] [--model fast]

RASTER, of any size, is padded by reflection to the reference image, and downsampled by 4 to the input.
The table also has the speed ratio that the trial of `--device auto` measures.
The exit status is 1 if a device fails, or scores more than 0.05 dB lower than the CPU in float32.
"""

import argparse
import sys
import time
from typing import Any

import numpy as np
import rasterio
from tabulate import tabulate

import rssr
from rssr.core.resampling import downsample_average
from rssr.inference import list_bundles
from rssr.inference.devices import is_device_installed
from rssr.options import Options
from rssr.pipeline.device_choice import TrialRequest, run_trial

_SCALE = 4
_TOLERANCE_DB = 0.05
_TRIAL_TIMEOUT_SECONDS = 600


def read_pair(path: str, size_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a low-resolution image of `size_px` a side, and its reference."""
    high_res_px = _SCALE * size_px
    with rasterio.open(path) as raster:
        reference = raster.read(raster.indexes[:3], window=((0, high_res_px), (0, high_res_px)))
    padding = [(0, 0), *((0, high_res_px - size) for size in reference.shape[1:])]
    reference = np.pad(reference, padding, "symmetric")
    return downsample_average(reference, _SCALE).astype(reference.dtype), reference


def measure_upscale(low_res: np.ndarray, reference: np.ndarray, **settings: Any) -> tuple[float, float]:
    """Return the seconds after a warm-up run, and the mean squared error in dB."""
    rssr.upscale_array(low_res[:, :64, :64], scale=_SCALE, **settings)
    start_time = time.perf_counter()
    result = rssr.upscale_array(low_res, scale=_SCALE, **settings)
    seconds = time.perf_counter() - start_time
    return seconds, 10 * np.log10(np.square(result.astype(np.float32) - reference).mean(dtype=np.float64))


def main() -> None:
    """Print the table, and exit with the status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("raster")
    parser.add_argument("--device", nargs="+", help="default: cuda and webgpu, if installed")
    parser.add_argument("--model", nargs="+", default=[bundle.manifest.name for bundle in list_bundles()])
    parser.add_argument("--side", type=int, default=2048, help="of the low-resolution image, in pixels")
    parser.add_argument("--threads", type=int, default=Options().thread_count, help="default: all cores")
    args = parser.parse_args()
    devices = args.device or list(filter(is_device_installed, ("cuda", "webgpu")))
    if not devices:
        sys.exit('No GPU provider is installed. Install the "gpu" or the "webgpu" extra.')
    pair, rows, failures = read_pair(args.raster, args.side), [], []
    for model in args.model:
        settings = {"model": model, "threads": args.threads}
        cpu_seconds, _ = measure_upscale(*pair, device="cpu", **settings)
        _, float32_error_db = measure_upscale(*pair, device="cpu", precision="float32", **settings)
        for device in devices:
            trial = run_trial(
                TrialRequest(device, model, _SCALE, "int8", args.threads), _TRIAL_TIMEOUT_SECONDS
            )
            if trial.failure:
                failures.append(f"{model} fails on {device}: {trial.failure}")
                continue
            seconds, error_db = measure_upscale(*pair, device=device, **settings)
            ratios = [cpu_seconds / seconds, trial.speed_ratio]
            rows.append([model, device, cpu_seconds, seconds, *ratios, float32_error_db - error_db])
    headers = [
        "Model",
        "Device",
        "CPU, s",
        "Device, s",
        "Speed ratio",
        "In the trial",
        "PSNR against float32, dB",
    ]
    print(tabulate(rows, headers, "pipe", ("", "", ".2f", ".2f", ".2f", ".2f", "+.3f")), *failures, sep="\n")
    sys.exit(int(bool(failures) or not all(row[-1] >= -_TOLERANCE_DB for row in rows)))


if __name__ == "__main__":
    main()
