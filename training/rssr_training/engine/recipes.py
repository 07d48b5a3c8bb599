"""The recipes that `rssr-train` offers. Each network's default recipe has the network's name."""

from dataclasses import replace

from rssr_training.data.batches import DataConfig
from rssr_training.data.degradation_sampling import DegradationWeights
from rssr_training.data.products import ProductProbabilities
from rssr_training.engine.optimizer import OptimizerConfig
from rssr_training.engine.recipe import Recipe
from rssr_training.networks.diffusion import DiffusionConfig
from rssr_training.networks.fast import FastConfig
from rssr_training.networks.gdrnet import PAPER_CONFIG, GdrnetConfig

# `fast` and `gdrnet` have the same examples, so concurrent runs share one pool.
_DATA = DataConfig(
    batch_size=32,
    encoder_only_batch_size=32,
    context_px=216,
    scales=(4, 2, 3, 2, 4, 2, 4, 3, 2, 4, 2),
    degradations=DegradationWeights(clean=0.2, mild_blur=0.24, isotropic=0.32, sensor=0.12, anisotropic=0.12),
    products=ProductProbabilities(
        orthorectified=0.1,
        reprojected=0.09,
        sharpened=0.07,
        mosaic=0.02,
        point_targets=0.01,
        radar_db=0.01,
        integer_dem=0.005,
    ),
)
_OPTIMIZER = OptimizerConfig(
    muon_lr=0.004, adam_lr=0.001, weight_decay=0.015, warmup_steps=200, decay_fraction=0.85
)
_VALIDATION_PRESETS = (
    *("x4 clean", "x4 s2.4", "x4 aniso n15", "x3 s0.8", "x2 clean", "x2 s0.6", "x2 s1.2"),
    *("x3 orthorectified", "x2 reprojected", "x2 sharpened"),
)

RECIPES: dict[str, Recipe] = {
    "fast": Recipe(
        "fast",
        FastConfig(),
        steps=50_768,
        data=_DATA,
        optimizer=_OPTIMIZER,
        validation_presets=_VALIDATION_PRESETS,
    ),
    "gdrnet": Recipe(
        "gdrnet",
        GdrnetConfig(
            contrastive_weight=0.005,
            queue_size=4096,
            momentum=0.999,
            pretraining_fraction=0.0,
            label_weight=0.5,
        ),
        steps=43_320,
        data=replace(_DATA, encoder_only_batch_size=16),
        optimizer=replace(_OPTIMIZER, adam_lr=0.0008),
        validation_presets=_VALIDATION_PRESETS,
    ),
    # 600 epochs of 3,500 images: 150 for the D-Encoder alone, then 450 for everything.
    "gdrnet-paper": Recipe(
        "gdrnet",
        PAPER_CONFIG,
        steps=66_000,
        data=DataConfig(
            batch_size=32,
            band_counts=(3,),
            downscale_probability=0.0,
            color_jitter_probability=0.0,
            jpeg_probability=0.0,
            hard_negative_probability=0.0,
            uneven_contrast_probability=0.0,
            use_positive_pairs=True,
            degradations=DegradationWeights(
                clean=0.0,
                mild_blur=0.0,
                isotropic=1.0,
                sensor=0.0,
                anisotropic=0.0,
                jpeg_probability=0.0,
                high_bit_depth_probability=0.0,
            ),
        ),
        optimizer=OptimizerConfig(
            muon_lr=0.0,
            adam_lr=0.001,
            weight_decay=0.0,
            warmup_steps=1,
            lr_milestones=((0, 1), (1 / 6, 0.1), (0.5, 0.05), (0.75, 0.025)),
        ),
        bfloat16=False,
    ),
    "diffusion": Recipe(
        "diffusion",
        DiffusionConfig(steps=3, perceptual_weight=160.0),
        steps=9_104,
        data=DataConfig(
            batch_size=12,
            scales=(4, 4, 2, 4, 4, 3, 4),
            band_counts=(3, 4, 3, 3, 3, 4, 3, 3, 1, 3),
            downscale_probability=0.1,
            color_jitter_probability=0.3,
            jpeg_probability=0.0,
            hard_negative_probability=0.03,
            degradations=DegradationWeights(isotropic=0.46, anisotropic=0.1),
            products=ProductProbabilities(orthorectified=0.1, reprojected=0.04, sharpened=0.03),
        ),
        optimizer=replace(_OPTIMIZER, muon_lr=0.003, adam_lr=0.0009, warmup_steps=50),
        ema_window_steps=300,
        validation_presets=("x4 s2.4", "x2 s1.2"),
    ),
}
