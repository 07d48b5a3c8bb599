"""Training batches for guided fusion by Wald's protocol, synthesized on the training device."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rssr.core.fusion import GUIDE_COUNT
from rssr.core.fusion_kernels import DOWNSAMPLING_HALO_PX, downsample
from rssr.errors import RssrError
from rssr_training.data.dataset import CHIP_PX
from rssr_training.data.rasters import read_chips
from rssr_training.fusion.linear_stage import (
    OFFSETS,
    FusionBatch,
    Resampler,
    apply_binomial_filter,
    compute_deviation,
    compute_gradients,
    mix_planes,
    resample,
    run_linear_stage,
)
from rssr_training.fusion.network import BranchLayout
from rssr_training.fusion.recipe import BranchRecipe

CROP_PX = 176
TARGET_COUNT = 4
BAND_COUNT = 10
WALD_BLUR = 0.25


class FusionScene(NamedTuple):
    """Four bands (red, green, blue, near infrared), or those and Sentinel-2's six 20 m bands."""

    site: str
    pixels: np.ndarray
    weight: float


def read_fusion_scenes(path: Path, weight: float = 1.0) -> list[FusionScene]:
    """Read the four-band and ten-band rasters at `path`. Ten bands come at 20 m.

    A ten-band raster is on the 10 m grid, with its 20 m bands replicated. Its file name up to the
    first underscore names its site.
    """
    scenes = []
    for name, values in read_chips(path, CHIP_PX):
        pixels = values.astype(np.float32)
        if len(pixels) == GUIDE_COUNT:
            scenes.append(FusionScene(str(path), pixels, weight))
        elif len(pixels) == BAND_COUNT:
            pixels = _align_to_coarse_grid(pixels)
            margins = (2 * DOWNSAMPLING_HALO_PX,) * 2
            guides = np.pad(pixels[:GUIDE_COUNT], ((0, 0), margins, margins), "symmetric")
            bands = [downsample(guides, 2, WALD_BLUR, (0, 0)), pixels[GUIDE_COUNT:, ::2, ::2]]
            scenes.append(FusionScene(name.partition("_")[0], np.concatenate(bands), weight))
    return scenes


def _align_to_coarse_grid(pixels: np.ndarray) -> np.ndarray:
    """Crop to whole 20 m pixels, since a window of a raster may start inside one."""
    for _ in range(2):
        differences = np.abs(np.diff(pixels[GUIDE_COUNT:], axis=1))
        start = int(differences[:, ::2].mean() > differences[:, 1::2].mean())
        pixels = pixels[:, start : start + (pixels.shape[1] - start) // 2 * 2].swapaxes(1, 2)
    return pixels


def _sample_mixture(
    band_count: int, single_guide_probability: float, generator: np.random.Generator
) -> np.ndarray:
    """Return the matrix that maps a scene's bands to GUIDE_COUNT guides and TARGET_COUNT targets."""
    mixture = np.zeros((GUIDE_COUNT + TARGET_COUNT, BAND_COUNT), np.float32)
    order = generator.permutation(band_count)
    is_multiband = band_count == BAND_COUNT
    if generator.random() < (single_guide_probability if is_multiband else 0.75):
        covered = generator.choice([2, 3, 4, min(band_count, 7)])
        mixture[0, :covered] = generator.dirichlet(np.full(covered, 4.0))
        targets = order if generator.random() < 0.5 else np.arange(GUIDE_COUNT)
    elif is_multiband and generator.random() < 0.85:
        mixture[:GUIDE_COUNT, :GUIDE_COUNT] = np.eye(GUIDE_COUNT)
        targets = order[order >= GUIDE_COUNT]
    else:
        guide_count = generator.integers(2, min(band_count, GUIDE_COUNT + 1))
        mixture[np.arange(guide_count), order[:guide_count]] = 1
        targets = order[guide_count:]
    for row, band in zip(mixture[GUIDE_COUNT:], np.resize(targets, TARGET_COUNT), strict=True):
        row[band] = 1
        if generator.random() < 0.15:
            row[generator.choice(targets)] += generator.random()
    return mixture


def _sample_sentinel2_mixture(generator: np.random.Generator) -> np.ndarray:
    """Return a matrix near the identity, which stands for land covers with other spectra."""
    deviation = 0.06 * generator.random() * (generator.random() < 0.5)
    mixture = np.eye(BAND_COUNT) + deviation * generator.standard_normal((BAND_COUNT, BAND_COUNT))
    mixture[:GUIDE_COUNT] = np.eye(GUIDE_COUNT, BAND_COUNT)
    return mixture.astype(np.float32)


class FusionBatches:
    """Random crops, band mixtures and degradations. Sampling a batch never waits for the device."""

    def __init__(
        self,
        scenes: Sequence[FusionScene],
        recipe: BranchRecipe,
        layout: BranchLayout,
        device: torch.device,
        seed: int,
    ) -> None:
        self._is_joint = layout.band_count > 1
        scenes = [scene for scene in scenes if min(scene.pixels.shape[1:]) >= CROP_PX]
        if self._is_joint:
            scenes = [scene for scene in scenes if len(scene.pixels) == BAND_COUNT]
        if not scenes:
            raise RssrError(
                f"No training raster is large enough. Pass ten-band Sentinel-2 stacks of {2 * CROP_PX} "
                f"pixels a side, or set sentinel2.steps=0 and pass four-band rasters of {CROP_PX}."
            )
        shapes = np.array([scene.pixels.shape for scene in scenes])
        starts = np.cumsum(shapes.prod(1)) - shapes.prod(1)
        # Crops of one site resemble each other, so a site's weight grows slowly with their number.
        site_counts = Counter(scene.site for scene in scenes)
        weights = np.array([scene.weight * site_counts[scene.site] ** -0.7 for scene in scenes])
        is_multiband, fraction = shapes[:, 0] == BAND_COUNT, recipe.multiband_probability
        for selection, probability in ((is_multiband, fraction), (~is_multiband, 1 - fraction)):
            weights[selection] *= probability / max(weights[selection].sum(), 1e-9)
        generator = np.random.default_rng(seed)
        indexes = generator.choice(len(scenes), 8192, p=weights / weights.sum())
        mixtures = [
            _sample_sentinel2_mixture(generator)
            if self._is_joint
            else _sample_mixture(int(shapes[index, 0]), recipe.single_guide_probability, generator)
            for index in indexes
        ]
        self._mixtures = torch.tensor(np.array(mixtures), device=device)
        self._layouts = torch.tensor(np.column_stack([starts, shapes])[indexes], device=device)
        self._pixels = torch.tensor(np.concatenate([scene.pixels.ravel() for scene in scenes]), device=device)
        self._offsets = torch.tensor(OFFSETS, device=device)
        self._resampler = Resampler(layout.ratio, CROP_PX, device)
        self._generator = torch.Generator(device).manual_seed(seed)
        self._device = device

    def _sample_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._device)

    def _sample_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def _sample_integers(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=self._generator, device=self._device)

    def _sample_crops(self, size: int) -> Tensor:
        index = self._sample_integers(len(self._mixtures), size)
        start, band_count, height, width = self._layouts[index].T[..., None]
        steps = torch.arange(CROP_PX, device=self._device)
        rows, columns = (
            (self._sample_uniform(size, 1) * (extent - CROP_PX + 0.99)).long()
            + torch.where(self._sample_uniform(size, 1) < 0.5, steps, steps.flip(0))
            for extent in (height, width)
        )
        positions = (rows * width)[:, :, None] + columns[:, None]
        positions = torch.where(self._sample_uniform(size, 1, 1) < 0.5, positions, positions.mT)
        bands = start + torch.arange(BAND_COUNT, device=self._device) % band_count * height * width
        return mix_planes(self._mixtures[index], self._pixels[bands[..., None, None] + positions[:, None]])

    def _add_noise(self, planes: Tensor, max_level: float) -> Tensor:
        size = len(planes)
        level = (
            max_level * self._sample_uniform(size, 1, 1, 1) ** 2 * (self._sample_uniform(size, 1, 1, 1) < 0.3)
        )
        return planes + level * compute_deviation(planes) * (planes != 0) * self._sample_normal(*planes.shape)

    def _add_thermal_cases(self, guides: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Give a few crops the guides of another, and smooth a few targets strongly."""
        guides = torch.where(self._sample_uniform(len(guides), 1, 1, 1) < 0.04, guides.roll(1, 0), guides)
        smooth = reference
        for _ in range(2):
            smooth = functional.avg_pool2d(smooth, 5, 1, 2, count_include_pad=False)
        return guides, torch.where(self._sample_uniform(*reference.shape[:2], 1, 1) < 0.02, smooth, reference)

    @torch.no_grad()
    def sample_batch(self, size: int) -> FusionBatch:
        """Return the linear stage's results for `size` random crops."""
        uniform, normal = self._sample_uniform, self._sample_normal
        crops = self._sample_crops(size)
        if self._is_joint:  # Reflectance mixes linearly, so the sum of two scenes is a scene.
            crops = crops + crops.roll(1, 0) * uniform(size, 1, 1, 1) * (uniform(size, 1, 1, 1) < 0.25)
        guides, reference = crops[:, :GUIDE_COUNT], crops[:, GUIDE_COUNT:]
        if not self._is_joint:
            guides, reference = self._add_thermal_cases(guides, reference)
        target_count = reference.shape[1]
        softening = uniform(size, target_count, 1, 1) * (uniform(size, 1, 1, 1) < 0.12)
        reference = reference.lerp(apply_binomial_filter(reference), softening)
        amounts = 0.06 * normal(3, size, 1, 1, 1) * (1 + 3 * (uniform(size, 1, 1, 1) < 0.15))
        terms = (apply_binomial_filter(guides) - guides, *compute_gradients(guides))
        guides = self._add_noise(guides + (amounts * torch.stack(terms)).sum(0), 0.25)

        blur = torch.where(uniform(size) < 0.5, 0.2 + 0.12 * uniform(size), 0.1 + 0.6 * uniform(size))
        kind = uniform(size, 1) * (not self._is_joint)  # The grids of Sentinel-2 have no offset.
        offset_index = torch.where(
            kind < 0.9, (kind > 0.72).long(), self._sample_integers(len(OFFSETS), size, 2)
        )
        coarse = self._add_noise(
            resample(reference, self._resampler.get_matrices(blur, offset_index)[0]), 0.12
        )
        # The backend's estimate is deliberately low, and is not exact.
        blur = blur - 0.013 + 0.006 * normal(size) * (1 + 2 * (uniform(size) < 0.15))
        return run_linear_stage(
            guides,
            coarse,
            reference,
            self._resampler.get_matrices(blur, offset_index),
            torch.cat([blur[:, None], self._offsets[offset_index]], 1),
            0.3 * uniform(size, 1, 1) ** 2 * normal(size, target_count, GUIDE_COUNT),
        )
