"""The `rssr-finetune` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from rssr.errors import RssrError
from rssr.inference import DEFAULT_MODEL, load_bundle
from rssr.options import SCALES, parse_bands
from rssr_export.finetuning.coregistration import read_pair_samples
from rssr_export.finetuning.finetune import FinetuneConfig, finetune_bundle
from rssr_export.finetuning.samples import Sample
from rssr_training.data.dataset import CHIP_PX
from rssr_training.data.rasters import read_chips
from rssr_training.evaluation.true_pairs import match_raster_paths


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with `argv`, by default the process's arguments."""
    parser = _build_parser()
    args = parser.parse_args(argv)
    if bool(args.rasters) == bool(args.pairs):
        parser.error("give either rasters or --pairs")
    if args.pairs and len(args.scale or ()) > 1:
        parser.error(f"--pairs takes one --scale; got {args.scale}")
    if args.threads:
        torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    try:
        config = _build_config(args)
        finetune_bundle(config, _read_samples(args, config.scales[0]), print)
    except (RssrError, OSError) as error:
        sys.exit(f"rssr-finetune: {error}")
    except KeyboardInterrupt:
        sys.exit("rssr-finetune: Interrupted. Nothing was written.")
    print(f"Wrote {args.output}. Use it with --model {args.output}")


def _build_config(args: argparse.Namespace) -> FinetuneConfig:
    if Path(args.model).suffix.lower() == ".onnx":
        raise RssrError(f"An ONNX file cannot be fine-tuned: {args.model}. Use fast, gdrnet or a bundle.")
    base_bundle = load_bundle(args.model)
    default_scales = base_bundle.manifest.scales[: 1 if args.pairs else None]
    return FinetuneConfig(
        base_bundle=base_bundle,
        output_directory=args.output,
        name=args.name or re.sub(r"^\W|[^\w.-]", "_", args.output.resolve().name),
        scales=tuple(sorted(set(args.scale or default_scales))),
        minutes=args.minutes,
        steps=args.steps,
        overwrite=args.overwrite,
    )


def _read_samples(args: argparse.Namespace, pair_scale: int) -> list[Sample]:
    samples = [Sample(chip.pixels) for path in args.rasters for chip in read_chips(path, CHIP_PX, args.bands)]
    for paths in args.pairs:
        for low_res_path, high_res_path in match_raster_paths(*paths):
            samples += read_pair_samples(low_res_path, high_res_path, pair_scale, args.bands)
    return samples


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rssr-finetune", description="Fine-tune a model on your own rasters.")
    add = parser.add_argument
    add("rasters", nargs="*", type=Path, metavar="RASTER|FOLDER", help="training imagery; needs no labels")
    add(
        "--pairs",
        nargs=2,
        action="append",
        default=[],
        type=Path,
        metavar=("COARSE", "SHARP"),
        help="a low-resolution and a high-resolution raster, or two directories",
    )
    add("-o", "--output", required=True, type=Path, help="the new bundle's directory")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|PATH", help="pretrained model (default: %(default)s)")
    add("--scale", nargs="+", type=int, choices=SCALES, help="default: all, or for pairs the smallest")
    add("--minutes", type=float, default=5, help="the maximum training time (default: %(default)s)")
    add(
        "--steps", type=int, default=100_000, metavar="N", help="the maximum step count, capped at 150 epochs"
    )
    add("--bands", type=parse_bands, metavar="4,3,2", help="bands to train on")
    add("--name", help="recorded in every output (default: the directory's name)")
    add("--threads", type=int, metavar="N", help="CPU threads (default: all)")
    add("--overwrite", action="store_true", help="replace an existing bundle")
    return parser
