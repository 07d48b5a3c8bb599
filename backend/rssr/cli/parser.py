"""The argument parser of the `rssr` command."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from rssr.errors import RssrError
from rssr.options import parse_band_selection
from rssr.version import __version__

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130
_VERBOSE_HELP = "print debug logs, native libraries' messages and tracebacks"


class UsageError(RssrError):
    """The command line cannot be parsed."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse would parse -1e5 as an option.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def _parse_scale(text: str) -> int:
    match = re.fullmatch(r"[x\u00d7]?(\d+)(?:\.0)?[x\u00d7]?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not 1, 2, 3 or 4")
    return int(match[1])


def _add_input_options(add: Callable[..., object]) -> None:
    """Add the arguments that select the pixels and the output grid."""
    add(
        "inputs", nargs="+", metavar="INPUT", help="a raster, a Sentinel-2 or Landsat product, or a STAC item"
    )
    add("--stack", action="store_true", help="treat the inputs as the bands of one raster")
    add(
        "--scale", type=_parse_scale, metavar="1|2|3|4", help="for the finest band; 1 only fuses (default: 2)"
    )
    add("--resolution", type=float, metavar="SIZE", help="the output's pixel size, instead of --scale")
    add("--bands", type=parse_band_selection, metavar="4,3,2|B04,B08", help="bands to use, in this order")
    add("--nodata", type=float, metavar="VALUE", help="the value of invalid pixels in the input")
    add("--bounds", type=float, nargs=4, metavar=("XMIN", "YMIN", "XMAX", "YMAX"), help="in the raster's CRS")
    add("--window", type=int, nargs=4, metavar=("COLUMN", "ROW", "WIDTH", "HEIGHT"), help="in source pixels")


def _add_shared_options(add: Callable[..., object]) -> None:
    """Add the options of both `upscale` and `check`."""
    range_type = {"type": float, "nargs": 2, "metavar": ("BLACK", "WHITE")}
    add("--input-range", **range_type, help="the value range that an .onnx model expects, such as 0 1")
    add("--data-range", **range_type, help="the raster's value range to map to it, such as 0 10000")
    add("--device", help="auto, cpu, webgpu, cuda or another provider (default: auto)")
    add("--precision", help="auto, float32, float16 or int8 (default: auto, by the raster's size)")
    add("--sharpness", type=float, metavar="S", help="from -1, softer, to 1, sharper (default: 0)")
    add("--threads", type=int, metavar="N", help="tiles computed concurrently (default: all cores)")
    add("--overwrite", action="store_true", help="replace an existing output")
    add("--watch-stdin", action="store_true", help="stop when standard input receives a line or closes")


def create_parser() -> argparse.ArgumentParser:
    """Return the parser. It stores the subcommand in `command`, and raises UsageError instead of exiting."""
    parser = _Parser(prog="rssr", description="Super-resolution for remote-sensing rasters.")
    parser.add_argument("--version", action="version", version=f"rssr {__version__}")
    parser.add_argument("--verbose", action="store_true", help=_VERBOSE_HELP)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def add_command(name: str, summary: str) -> Callable[..., object]:
        subparser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        subparser.add_argument("--json", action="store_true", help="print JSON lines")
        subparser.add_argument(
            "--verbose", action="store_true", default=argparse.SUPPRESS, help=_VERBOSE_HELP
        )
        return subparser.add_argument

    add = add_command("upscale", "write a higher-resolution copy of each raster")
    _add_input_options(add)
    add("-o", "--output", required=True, help="a .tif, a .vrt for a partitioned output, or a directory")
    add("--cutline", metavar="VECTOR", help="polygons to crop to; pixels outside them become nodata")
    add("--model", metavar="NAME|PATH", help="a name from rssr models, a bundle, or a .onnx (default: fast)")
    _add_shared_options(add)
    add("--survey", metavar="FILE", help="a patch cache, which speeds up repeated previews")
    add("--steps", type=int, metavar="N", help="sampling steps of a stochastic model")
    add("--seed", type=int, metavar="N", help="the same seed gives the same pixels (default: 0)")
    add("--samples", type=int, metavar="N", help="average N samples (default: 1)")
    add("--uncertainty", metavar="PATH", help="write the samples' standard deviation here")
    add("--cog", "--overviews", action="store_true", help="write a Cloud Optimized GeoTIFF, with overviews")
    add("--external-overviews", action="store_true", help="write overviews to OUTPUT.ovr; faster than --cog")
    add("--scheduler", metavar="ADDRESS", help="write the partitions of a .vrt output on this Dask cluster")
    add("--tile", type=int, metavar="N", help="tile size in source pixels; does not affect the output")

    add = add_command("check", "test on a sample whether the models beat bicubic")
    _add_input_options(add)
    add("--model", action="append", dest="models", metavar="NAME|PATH", help="repeatable (default: all)")
    _add_shared_options(add)
    add("--sheet", metavar="FILE.png", help="write a comparison image")

    _add_input_options(add_command("info", "list the bands and grids, and what upscale would write"))

    add = add_command("models", "list the models")
    add("paths", nargs="*", metavar="PATH", help="describe these bundles or ONNX files instead")
    add("--measure", action="store_true", help="also time this CPU against the models' stated costs")
    add = add_command("doctor", "check the installation")
    add("--skip-gpu", action="store_true", help="do not test GPUs, which takes several seconds")

    add = add_command("serve", "run the commands on standard input, and keep their models loaded")
    add("--idle-timeout", type=float, default=300, metavar="SECONDS", help="exit when idle (default: 300)")
    return parser
