"""Time RSSR against gdalwarp, in alternating runs, on an otherwise idle machine.

    python benchmarks/speed.py CROPS [--suites x4 x2 formats ...] [--gdalwarp PATH]

CROPS is a directory of 256 px, 4-band, 8-bit GeoTIFFs. Times are medians of wall-clock seconds, from start
to exit, except for the API, which is timed inside a process that has already run it once.
The default suites, x4, x2, small, gdrnet and diffusion, take about five minutes on two cores.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from inputs import RasterSpec
from tabulate import tabulate
from tqdm import tqdm

import rssr
from rssr.inference import list_bundles

SPEED_CASE = RasterSpec(3072)
_DEFAULT_SUITES = ("x4", "x2", "small", "gdrnet", "diffusion")
_LANCZOS_OPTIONS = (
    "-q -overwrite -r lanczos -multi -wo NUM_THREADS=ALL_CPUS -co TILED=YES -co COMPRESS=DEFLATE "
    "-co ZLEVEL=1 -co PREDICTOR=2 -co NUM_THREADS=ALL_CPUS"
)
_API_SCRIPT = """
import json, sys, time, numpy, rssr
source, destination, scale, model, device = sys.argv[1:]
settings = {"scale": int(scale), "model": model, "device": device}
rssr.upscale_array(numpy.arange(64.0).reshape(1, 8, 8), **settings)
start_time = time.perf_counter()
rssr.upscale(source, destination, overwrite=True, **settings)
print(json.dumps({"api_s": time.perf_counter() - start_time}))
"""


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    raster: RasterSpec
    scale: int = 4
    model: str = "fast"
    interface: str = "command"
    file_count: int = 1
    run_gdalwarp: bool = True
    repeat_count: int = 3


def build_suites() -> dict[str, list[Case]]:
    """Return the cases of each suite, by its name."""
    models = [bundle.manifest.name for bundle in list_bundles()]
    medium_raster = RasterSpec(2000, seed=1)
    return {
        "x4": [Case(SPEED_CASE)],
        "x2": [Case(replace(medium_raster, band_count=4, dtype="uint16"), 2), Case(medium_raster, 2)],
        "small": [Case(RasterSpec(256), 2, repeat_count=9), Case(RasterSpec(256), 2, file_count=50)],
        "gdrnet": [Case(SPEED_CASE, model="gdrnet", repeat_count=1)],
        "diffusion": [Case(RasterSpec(512, seed=1), model="diffusion", run_gdalwarp=False, repeat_count=1)],
        "scene": [Case(RasterSpec(size_px, 4, "uint16"), 2, run_gdalwarp=False) for size_px in (3472, 10980)],
        "formats": [
            Case(replace(medium_raster, **changes), 2)
            for changes in (
                {"band_count": 1},
                {"band_count": 1, "dtype": "float32"},
                {"band_count": 13, "dtype": "uint16", "size_px": 1000},
                {"file_format": "striped"},
                {"file_format": "jp2"},
            )
        ],
        "models": [Case(RasterSpec(512, seed=1), scale, model) for model in models for scale in (2, 3, 4)],
        "interfaces": [
            Case(raster, interface=interface, run_gdalwarp=interface != "preview")
            for raster in (RasterSpec(256, seed=1), medium_raster)
            for interface in ("command", "api", "processing", "preview")
        ],
    }


def time_command(command: list[object]) -> tuple[float, float, str]:
    """Run `command`, and return its seconds, peak megabytes and output. Exit if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        start_time = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        output.seek(0)
        if status:
            sys.exit(output.read())
        return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output.read()


def time_rssr(case: Case, sources: list[Path], output_directory: Path, device: str) -> tuple[float, float]:
    """Return the seconds and peak megabytes of upscaling `sources` through the case's interface."""
    if case.interface == "command":
        options = ["--scale", case.scale, "--model", case.model, "--device", device, "--overwrite"]
        upscale = [sys.executable, "-m", "rssr", "upscale", *sources, "-o", f"{output_directory}/out/"]
        return time_command([*upscale, *options])[:2]
    if case.interface == "api":
        command = [
            "-c",
            _API_SCRIPT,
            sources[0],
            output_directory / "api.tif",
            case.scale,
            case.model,
            device,
        ]
    else:
        script = Path(__file__).with_name("qgis_timing.py")
        desktop = [script.parents[1] / "tools" / "qgis_desktop.py", "--qgis", "newest"]
        command = [*desktop, script, sources[0], "--model", case.model, "--scale", case.scale, "--repeats", 1]
    _, megabytes, output = time_command([sys.executable, *command])
    timings = json.loads([line for line in output.splitlines() if line.startswith("{")][-1])
    return timings[f"{case.interface}_s"], megabytes


def time_gdalwarp(case: Case, sources: list[Path], output_directory: Path, gdalwarp: str) -> float:
    """Return the total seconds of upsampling `sources` with Lanczos."""
    command = [gdalwarp, *_LANCZOS_OPTIONS.split(), "-ts", *[case.raster.size_px * case.scale] * 2]
    return sum(time_command([*command, source, output_directory / "lanczos.tif"])[0] for source in sources)


def run_case(case: Case, args: argparse.Namespace, output_directory: Path) -> list[object]:
    """Time `case` repeatedly, and return its table row."""
    specs = (replace(case.raster, seed=case.raster.seed + index) for index in range(case.file_count))
    sources = [spec.get_or_create(args.crops, args.inputs or output_directory) for spec in specs]
    rssr_runs, lanczos_seconds = [], []
    for _ in range(args.repeats or case.repeat_count):
        rssr_runs.append(time_rssr(case, sources, output_directory, args.device))
        if case.run_gdalwarp:
            lanczos_seconds.append(time_gdalwarp(case, sources, output_directory, args.gdalwarp))
    rssr_seconds, megabytes = zip(*rssr_runs)
    ratios = [baseline / seconds for baseline, seconds in zip(lanczos_seconds, rssr_seconds)]
    return [
        f"{case.file_count} files of {case.raster}" if case.file_count > 1 else str(case.raster),
        f"{case.model} x{case.scale}",
        case.interface,
        statistics.median(rssr_seconds),
        round(max(megabytes)),
        *(statistics.median(values) if values else None for values in (lanczos_seconds, ratios)),
    ]


def main() -> None:
    """Run the requested suites, and print one table."""
    suites = build_suites()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("crops", type=Path)
    parser.add_argument("--suites", nargs="+", choices=suites, default=_DEFAULT_SUITES)
    parser.add_argument("--gdalwarp", default="gdalwarp")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, help="runs of each case (default: 1 to 9, by its length)")
    parser.add_argument("--inputs", type=Path, help="keep the generated inputs in this directory")
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    compileall.compile_dir(rssr.__path__[0], quiet=1)  # As pip does when it installs the package.
    cases = [case for name in args.suites for case in suites[name]]
    with tempfile.TemporaryDirectory() as directory:
        rows = [run_case(case, args, Path(directory)) for case in tqdm(cases, leave=False, disable=None)]
    headers = ["Input", "Model", "Interface", "Seconds", "Peak MB", "Lanczos seconds", "Speed ratio"]
    print(tabulate(rows, headers, "pipe", ".2f"))


if __name__ == "__main__":
    main()
