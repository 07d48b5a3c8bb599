"""Compare a stochastic model with a feed-forward baseline. See docs/models.md and docs/diffusion.md."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

import rssr
from rssr.core.resampling import upsample_bicubic
from rssr.inference import load_bundle
from rssr_export.bundle_writer import export_bundle
from rssr_training.data.batches import BatchDataset
from rssr_training.data.dataset import WeightedImageDataset, read_training_images
from rssr_training.data.presets import PRESETS
from rssr_training.data.rasters import read_chips
from rssr_training.engine.factory import create_checkpoint
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.engine.trainer import Trainer
from rssr_training.evaluation.channels import crop_border
from rssr_training.evaluation.metrics import compute_fine_detail, compute_lpips, compute_psnr
from rssr_training.evaluation.references import ReferenceImage
from rssr_training.evaluation.tables import format_markdown_table

SAMPLE_COUNT = 8
IMAGE_PX = 512
ABLATIONS = {
    "Base": {"dam": False, "lgdf": False, "srg": False},
    "+DAM": {"lgdf": False, "srg": False},
    "+LGDF": {"srg": False},
    "+SRG": {},
}
QUALITY_HEADERS = (
    "",
    "Baseline, dB over bicubic",
    "One sample, dB over bicubic",
    f"Mean of {SAMPLE_COUNT}, dB over baseline",
    "LPIPS of baseline",
    "LPIPS",
    "Fine detail over baseline's",
    "Rank correlation of uncertainty",
    "Of input gradient",
)


@dataclass(frozen=True)
class ModelComparison:
    """A stochastic `model`, its `baseline` model, and the images to compare them on."""

    model: str
    baseline: str
    references: Sequence[ReferenceImage]
    threads: int | None

    def compute_scores(self, reference: ReferenceImage, preset_name: str) -> list[float]:
        """Return three PSNR gains, two LPIPS, two fine details and two rank correlations, for one image.

        The correlations are with the absolute error of the mean. Each map is averaged over the bands.
        """
        scale = PRESETS[preset_name].scale
        reference = reference.crop_to_multiple(scale)
        low_res = reference.create_low_res(PRESETS[preset_name])
        target = reference.to_8bit_range(reference.pixels)

        def upscale_image(model: str, **settings: Any) -> np.ndarray:
            result = rssr.upscale_array(low_res, scale=scale, model=model, threads=self.threads, **settings)
            return reference.to_8bit_range(result)

        uncertainty = np.empty(target.shape, np.float32)
        baseline, sample = upscale_image(self.baseline), upscale_image(self.model)
        mean = upscale_image(self.model, samples=SAMPLE_COUNT, uncertainty=uncertainty)
        bicubic = reference.to_8bit_range(upsample_bicubic(low_res, scale))
        bicubic_db, baseline_db, sample_db, mean_db = (
            compute_psnr(result, target, scale) for result in (bicubic, baseline, sample, mean)
        )
        gradient = np.hypot(*np.gradient(upsample_bicubic(low_res.astype(np.float32), scale), axis=(1, 2)))
        error, *error_predictors = (
            crop_border(image, scale).mean(0).ravel() for image in (abs(mean - target), uncertainty, gradient)
        )
        return [
            baseline_db - bicubic_db,
            sample_db - bicubic_db,
            mean_db - baseline_db,
            *(compute_lpips(result, target, scale) for result in (baseline, sample)),
            *(compute_fine_detail(result, target, scale) for result in (baseline, sample)),
            *(spearmanr(predictor, error).statistic for predictor in error_predictors),
        ]

    def measure_quality(self, preset_name: str) -> list[str]:
        """Return the cells under QUALITY_HEADERS, averaged over the images."""
        means = np.mean([self.compute_scores(reference, preset_name) for reference in self.references], 0)
        gains_db, (baseline_lpips, lpips, baseline_detail, detail), correlations = np.split(means, [3, 7])
        return [
            *(f"{gain_db:+.2f}" for gain_db in gains_db),
            f"{baseline_lpips:.3f}",
            f"{lpips:.3f} ({lpips / baseline_lpips - 1:+.1%})",
            f"{detail / baseline_detail - 1:+.0%}",
            *(f"{correlation:.3f}" for correlation in correlations),
        ]

    def measure_speed(self, sample_count: int) -> list[str]:
        """Return the wall-clock and CPU seconds at x4, for the first image padded to IMAGE_PX."""
        pixels = self.references[0].pixels[:3, :IMAGE_PX, :IMAGE_PX]
        pixels = np.pad(pixels, [(0, 0), *((0, IMAGE_PX - size) for size in pixels.shape[1:])], "symmetric")
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        rssr.upscale_array(pixels, scale=4, model=self.model, samples=sample_count, threads=self.threads)
        return [f"{time.perf_counter() - wall_start:.1f}", f"{time.process_time() - cpu_start:.1f}"]


def run_ablation(
    args: argparse.Namespace, references: Sequence[ReferenceImage], components: dict[str, bool]
) -> list[str]:
    """Train, export and score the variant with these `components`, at x4 only."""
    overrides = {"steps": args.steps, "data.scales": [4], "network": components}
    recipe = apply_overrides(RECIPES["diffusion"], overrides)
    images = WeightedImageDataset([(read_training_images(args.train), 1)])
    dataset = BatchDataset(images, recipe.data, recipe.seed)
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = Trainer(create_checkpoint(recipe, []), dataset, Path(directory)).run()
        bundle = export_bundle(checkpoint, Path(directory, "bundle"), scales=[4])
        comparison = ModelComparison(str(bundle.directory), recipe.network.base, references, args.threads)
        return comparison.measure_quality(args.conditions[0])


def main() -> None:
    """Run one check, and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("check", choices=["quality", "speed", "ablation"])
    add("images", type=Path, help="a directory of rasters to measure on")
    add("--model", default="diffusion", help="a bundled model or a bundle")
    add("--reference", dest="baseline", help="the baseline model (default: the base model)")
    add(
        "--conditions",
        nargs="+",
        default=["x4 s2.4"],
        type=lambda name: name.replace("-", " "),
        choices=PRESETS,
        metavar="NAME",
    )
    add("--every", type=int, default=1, metavar="N", help="use every Nth image")
    add("--threads", type=int)
    add("--train", type=Path, help="rasters to train on (ablation)")
    add("--steps", type=int, default=2000, help="of each run (ablation)")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    references = [ReferenceImage.from_pixels(*chip) for chip in read_chips(args.images, IMAGE_PX)][
        :: args.every
    ]
    if args.check == "ablation":
        if not args.train:
            parser.error("ablation needs --train")
        rows = [[name, *run_ablation(args, references, components)] for name, components in ABLATIONS.items()]
        print(format_markdown_table(QUALITY_HEADERS, rows))
        return
    baseline = args.baseline or load_bundle(args.model).manifest.base or parser.error("give --reference")
    comparison = ModelComparison(args.model, baseline, references, args.threads)
    if args.check == "speed":
        rows = [[f"--samples {count}", *comparison.measure_speed(count)] for count in (1, SAMPLE_COUNT)]
        print(format_markdown_table(["", "Seconds", "Core-seconds"], rows))
    else:
        rows = [[name, *comparison.measure_quality(name)] for name in args.conditions]
        print(format_markdown_table(QUALITY_HEADERS, rows))


if __name__ == "__main__":
    main()
