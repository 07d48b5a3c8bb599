"""Fitting of the `SharpeningEstimator`, which precedes the first step of a run."""

from dataclasses import replace

import torch

from rssr_training.data.batches import BatchDataset
from rssr_training.data.dataset import WeightedImageDataset
from rssr_training.data.loader import iterate_batches
from rssr_training.data.products import ProductProbabilities
from rssr_training.engine.checkpoint import Checkpoint
from rssr_training.engine.factory import load_network
from rssr_training.networks.base import pad_bands
from rssr_training.networks.fast import Fast

_BATCH_SIZE = 8
# About half of these examples are sharpened. The run itself teaches the encoder how rare they really are.
_PRODUCTS = ProductProbabilities(orthorectified=0.06, reprojected=0.24, sharpened=0.38, mosaic=0.02)


def fit_sharpening_estimator(
    checkpoint: Checkpoint, images: WeightedImageDataset, worker_count: int = 0
) -> Checkpoint:
    """Return `checkpoint` with its estimator fitted on `images`, if it has one that is not yet fitted."""
    network = load_network(checkpoint)
    fast = next((module for module in network.modules() if isinstance(module, Fast)), None)
    if not fast or not (estimator := fast.encoder.sharpening) or estimator.is_fitted:
        return checkpoint
    config = replace(checkpoint.recipe.data, batch_size=_BATCH_SIZE, encoder_only_batch_size=0)
    dataset = BatchDataset(images, replace(config, products=_PRODUCTS), checkpoint.data_seed + 1)
    steps, rows = range(-(-fast.config.sharpening_examples // _BATCH_SIZE)), []
    for batch in iterate_batches(dataset, steps, worker_count, torch.device("cpu")):
        patches, scale = pad_bands(batch.encoder_input)[:, None], torch.tensor(float(batch.scale))
        features = estimator.compute_features(patches, fast.encoder.spectrum(patches), scale)
        rows.append((features, batch.sharpening.clone(), batch.degradation_params.clone()))
    features, sharpening, params = (torch.cat(column) for column in zip(*rows, strict=True))
    estimator.fit(features, sharpening, params, torch.Generator().manual_seed(checkpoint.recipe.seed))
    return replace(checkpoint, ema_state_dict=network.state_dict())
