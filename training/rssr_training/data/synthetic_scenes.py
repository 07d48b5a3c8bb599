"""Synthetic scene types that the training imagery lacks.

Each public function takes a square high-resolution `image` in the 8-bit range, the `scale` by which it will
be downsampled and a random generator, and returns an image of the same shape.
"""

import numpy as np
import torch
from torch import Tensor

from rssr_training.data.augmentation import resize_square
from rssr_training.data.resampling import (
    apply_frequency_response,
    get_gaussian_response,
    get_radial_frequencies,
)


def _sample_filtered_noise(response: Tensor, rng: np.random.Generator) -> Tensor:
    field = apply_frequency_response(
        torch.from_numpy(rng.standard_normal((len(response),) * 2, dtype=np.float32)), response
    )
    return (field - field.mean()) / field.std()


def _sample_fractal(size_px: int, slope: float, rng: np.random.Generator) -> Tensor:
    """Sample a surface of standard deviation 1 with amplitude proportional to frequency ** -`slope`."""
    return _sample_filtered_noise((get_radial_frequencies(size_px) + 0.01) ** -slope, rng)


def _surface_to_image(surface: Tensor, image: Tensor, rng: np.random.Generator) -> Tensor:
    """Scale `surface` to a mean gradient of a few gray levels, and repeat it in each band of `image`."""
    surface = surface * (0.3 * 30 ** rng.random() / surface.diff().abs().mean())
    return (128 + surface).expand_as(image).contiguous()


def generate_rough_terrain(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Generate a fractal elevation model, with ridges half of the time."""
    surface = _sample_fractal(image.shape[1], rng.uniform(1.5, 2.6), rng)
    if rng.random() < 0.5:
        surface = surface + rng.normal() * _sample_fractal(image.shape[1], rng.uniform(2.2, 3.5), rng).abs()
    return _surface_to_image(surface, image, rng)


def generate_smooth_terrain(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Generate a smooth field: a steep fractal, low-pass noise, or a few sinusoids and Gaussians."""
    size_px, uniform = image.shape[1], rng.random()
    if uniform < 0.25:
        return _surface_to_image(_sample_fractal(size_px, rng.uniform(3, 4.5), rng), image, rng)
    if uniform < 0.7:
        response = get_gaussian_response(size_px, 0.6 * scale * 6 ** rng.random())
        return _surface_to_image(
            _sample_filtered_noise(
                response * (get_radial_frequencies(size_px) + 0.01) ** -rng.choice([0, 0, 0.5]), rng
            ),
            image,
            rng,
        )
    columns = torch.arange(size_px) / scale
    rows = columns[:, None]
    surface = 0.05 * (rng.normal() * columns + rng.normal() * rows)
    for _ in range(rng.integers(1, 6)):
        u, v = rng.normal(0, 0.03 * 15 ** rng.random(), 2)
        phase = u * (columns - rng.uniform(0, 48)) + v * (rows - rng.uniform(0, 48))
        bump = torch.exp(-phase.square() - (v * (columns - rng.uniform(0, 48))).square())
        surface = surface + rng.normal() * (phase.sin() if rng.random() < 0.6 else 3 * bump)
    return _surface_to_image(surface, image, rng)


def add_speckle(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Simulate radar amplitude, whose speckle and bright scatterers are signal."""
    look_count = rng.choice([1, 1, 2, 4, 10])
    speckle = torch.from_numpy(
        rng.standard_gamma(look_count, image.shape, dtype=np.float32) / look_count
    ).float()
    brightness = 60 * (image.clamp(min=1) / image.clamp(min=1).mean()) ** rng.uniform(0.7, 2.5)
    return brightness * speckle ** rng.choice([0.5, 0.5, 1])


def _upsample_randomly(image: Tensor, factor: float, rng: np.random.Generator) -> Tensor:
    low_res_px = int(image.shape[1] / factor)
    # A corner keeps the source's blur; the downsampled crop is sharper.
    low_res = image[:, :low_res_px, :low_res_px] if rng.random() < 0.6 else resize_square(image, low_res_px)
    upsampled = resize_square(
        low_res, round(low_res_px * factor), rng.choice(["bicubic", "bicubic", "bilinear", "nearest"])
    )
    return upsampled if upsampled.shape == image.shape else resize_square(upsampled, image.shape[1])


def upsample_beyond_scale(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Simulate interpolation by more than `scale`, which remains visible after downsampling."""
    return _upsample_randomly(
        image, rng.choice([scale + 1, max(4, 1.5 * scale), 1.5 * scale, 2 * scale]), rng
    )


def upsample_within_scale(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Simulate interpolation by less than `scale`."""
    return _upsample_randomly(image, int(rng.integers(2, scale)) if scale > 2 else 4 / 3, rng)


def apply_unsharp_mask(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Simulate a product that was sharpened."""
    blurred = resize_square(
        resize_square(image, int(image.shape[1] / rng.uniform(1.5, 5)), "bilinear"), image.shape[1]
    )
    return image + rng.uniform(0.5, 2) * (image - blurred)


def add_occlusion(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Cover most of `image` with a constant value, as water, fill or cloud does."""
    opacity = _sample_fractal(image.shape[1], rng.uniform(2, 3.5), rng) + rng.uniform(-0.5, 1.3)
    opacity = (opacity * rng.choice([1.5, 10, 1000])).clamp(0, rng.choice([0.95, 1]))
    return torch.lerp(image, torch.tensor(rng.uniform(0, 255)), opacity)


def add_clouds(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Attenuate `image` under bright clouds, whose smooth edges dominate the gradients."""
    size_px = image.shape[1]
    opacity = (
        _sample_filtered_noise(get_gaussian_response(size_px, rng.uniform(2, 10) * scale), rng)
        * 0.4
        * 8 ** rng.random()
    )
    opacity = (opacity + rng.uniform(0.2, 1.8)).clamp(0, 1)
    return torch.lerp(image * rng.uniform(0.4, 1), torch.tensor(rng.uniform(200, 255)), opacity)


def generate_cell_grid(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Generate parcels, or layers of several cell sizes upsampled by nearest neighbor."""
    band_count, size_px, _ = image.shape
    layers = rng.uniform(0, 0.05) * rng.standard_normal(image.shape)
    for cell_px in (scale * 12 ** rng.random(rng.integers(1, 4))).astype(int):
        rows, columns = ((np.arange(size_px) + rng.integers(cell_px)) // cell_px for _ in range(2))
        cells = rows[-1] + 1, columns[-1] + 1
        values = rng.standard_normal(cells) + rng.uniform(0, 0.6) * rng.standard_normal((band_count, *cells))
        layers += rng.uniform(0.3, 1) * values[:, rows][:, :, columns]
    return torch.from_numpy(128 + rng.uniform(5, 30) * layers / layers.std()).float()


def add_partial_blur(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Blur a strip of `image`, as in a mosaic, so only the rest shows the true degradation."""
    size_px = image.shape[1]
    blurred = apply_frequency_response(image, get_gaussian_response(size_px, rng.uniform(0.3, 1.2) * scale))
    is_blurred = torch.arange(size_px).roll(-int(rng.integers(size_px))) < rng.uniform(0.3, 0.75) * size_px
    return torch.where(is_blurred if rng.random() < 0.5 else is_blurred[:, None], blurred, image)


def generate_shapes(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Generate rectangles on a flat or sloped background, often aligned to the low-resolution grid."""
    columns = (torch.arange(image.shape[1]) + 0.5) / scale
    rows, size_px = columns[:, None], image.shape[1] / scale

    def sample_color() -> Tensor:
        return torch.from_numpy(rng.uniform(40, 215) + rng.uniform(-40, 40, (len(image), 1, 1))).float()

    canvas = sample_color() + (rng.random() < 0.3) * (
        rng.normal(0, 0.4) * columns + rng.normal(0, 0.4) * rows
    )
    on_grid = rng.random() < 0.5
    for _ in range(int(20 ** rng.random())):
        (x, y), (width, height) = rng.uniform(0, size_px, 2), 100 ** rng.random(2)
        if on_grid:
            inside = ((columns - int(x)) % 200 < int(width)) & ((rows - int(y)) % 200 < int(height))
            opacity = inside.float()
        else:
            cos, sin = np.cos(angle := rng.uniform(0, np.pi)), np.sin(angle)
            u, v = cos * (columns - x) + sin * (rows - y), cos * (rows - y) - sin * (columns - x)
            depth_px = torch.minimum(width / 2 - u.abs(), height / 2 - v.abs())
            opacity = (depth_px * scale + 0.5).clamp(0, 1)
        canvas = torch.lerp(canvas, sample_color(), opacity)
    return canvas


def add_saturated_pixels(image: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    """Set a few pixels far above the range of `image`, as sun glint does."""
    image, value = image.clone(), 255 * 30 ** rng.random()
    for row, column, size_px in rng.integers([0, 0, 1], [*image.shape[1:], 5], (rng.integers(1, 12), 3)):
        image[:, row : row + size_px, column : column + size_px] = value
    return image


# Scenes whose statistics resemble blur or noise. They are downsampled without either, so the encoder
# learns not to deblur or denoise them. Repeated entries are sampled more often.
HARD_NEGATIVES = (
    add_speckle,
    apply_unsharp_mask,
    upsample_within_scale,
    generate_shapes,
    add_occlusion,
    *[add_clouds, add_partial_blur] * 2,
    *[generate_cell_grid, upsample_beyond_scale] * 5,
)
SINGLE_BAND_HARD_NEGATIVES = (
    generate_shapes,
    add_partial_blur,
    add_clouds,
    generate_cell_grid,
    *[add_speckle, generate_rough_terrain] * 2,
    *[upsample_beyond_scale] * 3,
    *[generate_smooth_terrain] * 5,
)
# The hard negatives without subpixel detail, for which interpolation is optimal.
SMOOTH_SCENES = (generate_smooth_terrain, upsample_beyond_scale)
# Scenes of very uneven contrast, which are combined with every degradation.
UNEVEN_CONTRAST_SCENES = (add_occlusion, add_occlusion, add_clouds, add_saturated_pixels, generate_shapes)
