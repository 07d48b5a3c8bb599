"""The `rssr-export` command."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rssr.errors import RssrError
from rssr.inference import Manifest
from rssr.options import SCALES
from rssr_export.bundle_writer import export_bundle
from rssr_export.fusion import export_fusion_bundle
from rssr_training.engine.checkpoint import load_checkpoint
from rssr_training.engine.recipe import apply_overrides
from rssr_training.fusion.checkpoint import load_fusion_checkpoint


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with `argv`, by default the process's arguments."""
    args = _build_parser().parse_args(argv)
    try:
        manifest = _export_checkpoint(args)
    except (RssrError, OSError, ValueError) as error:
        sys.exit(f"rssr-export: {error}")
    print(f"Wrote {manifest.name} after {manifest.training.steps} steps to {args.output}")


def _export_checkpoint(args: argparse.Namespace) -> Manifest:
    if fusion_checkpoint := load_fusion_checkpoint(args.checkpoint):
        if args.name or args.summary or args.base or args.scale != SCALES:
            raise RssrError("A fusion checkpoint takes no --name, --summary, --scale or --base. Omit them.")
        return export_fusion_bundle(fusion_checkpoint, args.output, args.version, args.overwrite)
    checkpoint = load_checkpoint(args.checkpoint)
    if args.base:
        recipe = apply_overrides(checkpoint.recipe, {"network.base": args.base})
        checkpoint = replace(checkpoint, recipe=recipe)
    return export_bundle(
        checkpoint,
        args.output,
        name=args.name,
        version=args.version,
        summary=args.summary,
        scales=sorted(set(args.scale)),
        overwrite=args.overwrite,
    ).manifest


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rssr-export", description="Export a checkpoint as a model bundle.")
    add = parser.add_argument
    add("checkpoint", type=Path, help="best.pt or last.pt of a run")
    add("-o", "--output", required=True, type=Path, help="the bundle's directory")
    add("--name", help="letters, digits, '.', '_' and '-' (default: the network's name)")
    add("--version", default="1", help="recorded in every output")
    add("--summary", help="a one-line description of the model")
    add(
        "--scale", nargs="+", type=int, choices=SCALES, default=SCALES, help="scales to export (default: all)"
    )
    add("--base", metavar="MODEL", help="the bundled model whose output a diffusion model refines")
    add("--overwrite", action="store_true", help="replace an existing bundle")
    return parser
