"""Check the GDRNet paper's claims on our data. Each check prints a table of docs/gdrnet.md."""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from rssr.options import SCALES
from rssr_training.data.batches import DEGRADATION_PARAM_NAMES, BatchDataset
from rssr_training.data.dataset import TrainingImage, WeightedImageDataset, read_training_images
from rssr_training.engine.factory import build_network, create_checkpoint, load_network, load_pretrained
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.engine.trainer import Trainer
from rssr_training.engine.validation import Validation
from rssr_training.evaluation.tables import format_markdown_table
from rssr_training.networks.base import Network
from rssr_training.networks.gdrnet import GdrnetConfig, build_gdrnet
from rssr_training.networks.gdrnet.encoder import DE_R_SIZE
from rssr_training.networks.gdrnet.mscn import compute_mscn_g, get_neighbors

# The paper's ablations are at x4 without noise. Our additional statistics would mask what the De-R learns.
ABLATION_BASE = {
    "steps": 1200,
    "validate_every": 1200,
    "validation_presets": ["x4 s1.2", "x4 s2.4", "x4 s3.6"],
    "data": {"batch_size": 8, "patch_px": 32, "scales": [4], "band_counts": [3], "use_positive_pairs": True},
    "data.hard_negative_probability": 0,
    "data.uneven_contrast_probability": 0,
    "data.degradations": {"clean": 0, "mild_blur": 0, "isotropic": 1, "sensor": 0, "anisotropic": 0},
    "network": {"stem": False, "log_sigma": False, "supervised": False},
    "network.pretraining_fraction": 2 / 3,
    "network.queue_size": 256,
    "optimizer": {"muon_lr": 0.005, "decay_fraction": 0.25},
}
ABLATIONS = {
    "Full model": {},
    "Without contrastive learning": {"network.contrastive_weight": 0},
    "MSCN for MSCN-G": {"network.modulation": 0},
    "Without channel segmentation": {"network.segmentation": "none"},
    "A fixed split": {"network.segmentation": "fixed"},
    "Full model, another seed": {"seed": 1},
}


def compute_neighbor_correlations(plane: Tensor) -> list[float]:
    """Return Eq. 16 between each value of `plane` and its neighbor, in the four directions."""
    return np.corrcoef(torch.cat(get_neighbors(plane), 1)[0].flatten(1))[0, 1:].tolist()


def build_correlation_table(images: Sequence[TrainingImage]) -> str:
    """Reproduce the paper's Table 8."""
    pixels = (image.read_8bit_range(range(len(image.pixels)), slice(None), slice(None)) for image in images)
    luminances = [torch.from_numpy(bands.mean(0))[None, None] for bands in pixels]
    rows = []
    for name, modulation in (("Image", None), ("MSCN", 0), ("MSCN-G", GdrnetConfig().modulation)):
        planes = (x if modulation is None else compute_mscn_g(x, modulation)[0] for x in luminances)
        means = np.mean([compute_neighbor_correlations(plane) for plane in planes], 0)
        rows.append([name, *(f"{value:.3f}" for value in (*means, means.mean()))])
    return format_markdown_table(["", "H", "V", "D1", "D2", "Mean"], rows)


@torch.no_grad()
def compute_embeddings(
    network: Network, images: Sequence[TrainingImage], patch_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the embeddings, and the true blur and log noise, of patches under anisotropic blur and noise."""
    paper_config = RECIPES["gdrnet-paper"].data
    config = replace(
        paper_config,
        batch_size=20,
        patch_px=64,
        scales=(4,),
        use_positive_pairs=False,
        degradations=replace(paper_config.degradations, isotropic=0, anisotropic=1),
    )
    dataset = BatchDataset(WeightedImageDataset([(images, 1)]), config, seed=1)
    batches = (dataset[step] for step in range(patch_count // config.batch_size))
    pairs = [(network.encode_images(x.low_res, x.scale).embedding, x.degradation_params) for x in batches]
    embeddings, params = (torch.cat(tensors).double().numpy() for tensors in zip(*pairs, strict=True))
    return embeddings, params[:, [DEGRADATION_PARAM_NAMES.index(name) for name in ("blur_px", "log_noise")]]


def build_probe_table(
    network: Network, train_images: Sequence[TrainingImage], validation_images: Sequence[TrainingImage]
) -> str:
    """Fit a linear probe from the embedding to the degradation, and score it on `validation_images`."""
    rows = []
    for name, encoder, sizes in (
        ("Untrained", build_gdrnet(network.config).eval(), [DE_R_SIZE]),
        ("Trained", network, [DE_R_SIZE, None]),
    ):
        train_embeddings, train_targets = compute_embeddings(encoder, train_images, 1200)
        validation_embeddings, validation_targets = compute_embeddings(encoder, validation_images, 400)
        for size in sizes:
            train_features, validation_features = (
                np.pad(embeddings[:, :size], [(0, 0), (0, 1)], constant_values=1)
                for embeddings in (train_embeddings, validation_embeddings)
            )
            coefficients = np.linalg.lstsq(train_features, train_targets, rcond=1e-4)[0]
            errors = validation_features @ coefficients - validation_targets
            r_squared = 1 - np.square(errors).mean(0) / validation_targets.var(0)
            rows.append([f"{name} {'De-R' if size else 'full embedding'}", *(f"{x:.3f}" for x in r_squared)])
    return format_markdown_table(["", "R² of blur", "R² of log noise"], rows)


def count_parameters(network: Network) -> int:
    """Count the parameters that inference uses."""
    return sum(x.numel() for name, x in network.named_parameters() if not name.startswith("contrast."))


@torch.no_grad()
def build_size_table() -> str:
    """Count the parameters, and the convolutions' multiply-adds per additional input pixel of three bands."""
    rows = []
    for name in ("gdrnet", "gdrnet-paper"):
        network = build_network(RECIPES[name]).eval()
        embedding = network.encode_images(torch.ones(1, 3, 32, 32), 4).embedding
        counts = [count_parameters(network)]
        for scale in SCALES:
            flops = []
            for size_px in range(2 * network.halo_px + 2, 2 * network.halo_px + 5):
                with FlopCounterMode(display=False) as counter:
                    network.restore(torch.ones(1, 3, size_px, size_px), embedding, scale)
                flops.append(counter.get_total_flops())
            counts.append(np.diff(flops, 2)[0] // 4)
        rows.append([name, *(f"{count:,}" for count in counts)])
    return format_markdown_table(["", "Parameters", *(f"Multiply-adds at x{x}" for x in SCALES)], rows)


def build_ablation_table(
    train_images: Sequence[TrainingImage], validation_images: Sequence[TrainingImage]
) -> str:
    """Reproduce the paper's Tables 5 and 6, as gains over bicubic in dB."""
    base_recipe = apply_overrides(RECIPES["gdrnet"], ABLATION_BASE)
    images = WeightedImageDataset([(train_images, 1)])
    validation = Validation(validation_images, base_recipe.validation_presets)
    rows = []
    for name, overrides in ABLATIONS.items():
        recipe = apply_overrides(base_recipe, overrides)
        dataset = BatchDataset(images, recipe.data, recipe.seed)
        with tempfile.TemporaryDirectory() as directory:
            checkpoint = Trainer(create_checkpoint(recipe, []), dataset, Path(directory), validation).run()
        gains_db = list(checkpoint.history[-1]["gains_db"].values())
        cells = (f"{gain_db:+.2f}" for gain_db in (*gains_db, statistics.fmean(gains_db)))
        rows.append([name, f"{count_parameters(load_network(checkpoint)):,}", *cells])
    return format_markdown_table(["", "Parameters", *base_recipe.validation_presets, "Mean"], rows)


def main() -> None:
    """Run one check, and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["size", "correlation", "probe", "ablations"])
    parser.add_argument("--train", type=Path, help="rasters to fit on (probe, ablations)")
    parser.add_argument("--val", type=Path, help="other rasters, to measure on (all but size)")
    parser.add_argument("--model", default="gdrnet", help="a bundled model, a bundle or a checkpoint (probe)")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)

    def read_images(option: str) -> list[TrainingImage]:
        return read_training_images(getattr(args, option) or parser.error(f"{args.check} needs --{option}"))

    checks = {
        "size": build_size_table,
        "correlation": lambda: build_correlation_table(read_images("val")),
        "probe": lambda: build_probe_table(
            load_network(load_pretrained(args.model)), read_images("train"), read_images("val")
        ),
        "ablations": lambda: build_ablation_table(read_images("train"), read_images("val")),
    }
    print(checks[args.check]())


if __name__ == "__main__":
    main()
