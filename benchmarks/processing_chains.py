"""Random processing chains: what a sensor, a provider and a GIS do to imagery before it is upscaled."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.warp import Resampling, reproject
from scipy.ndimage import gaussian_filter

_INPUT_PX = 96
_WARP_MARGIN_PX = 36  # Around the input, so that it can be rotated by any angle.
_KERNEL_PROBABILITIES = {
    "nearest": 0.3,
    "bilinear": 0.25,
    "cubic": 0.3,
    "lanczos": 0.08,
    "cubic_spline": 0.04,
    "average": 0.03,
}


@dataclass(frozen=True)
class Chain:
    """An input, its ground truth and its (rows, columns) valid mask. `steps` maps names to parameters."""

    low_res: np.ndarray
    reference: np.ndarray
    valid: np.ndarray
    scale: int
    steps: dict[str, str]


def read_images(directory: Path) -> list[list[np.ndarray]]:
    """Return the PNG images under `directory` and the first four bands of its GeoTIFFs, by data type."""
    images = [np.asarray(Image.open(path)).transpose(2, 0, 1) for path in sorted(directory.rglob("*.png"))]
    for path in sorted(directory.rglob("*.tif")):
        with rasterio.open(path) as dataset:
            images.append(dataset.read()[:4])
    dtypes = sorted({image.dtype for image in images})
    return [[image for image in images if image.dtype == dtype] for dtype in dtypes]


def generate_chain(images_by_dtype: list[list[np.ndarray]], rng: np.random.Generator) -> Chain:
    """Draw one chain. Each data type is equally likely, and each step is drawn independently."""
    images = images_by_dtype[rng.integers(len(images_by_dtype))]
    image, scale = images[rng.integers(len(images))], int(rng.integers(2, 5))
    if rng.random() < 0.15:
        image = image[[rng.integers(len(image))]]
    is_reprojected = rng.random() < 0.45
    reference = _crop_randomly(image, (_INPUT_PX + 2 * _WARP_MARGIN_PX * is_reprojected) * scale, rng)
    low_res, description = _simulate_sensor(reference, scale, rng)
    chain = Chain(low_res, reference, np.ones((_INPUT_PX,) * 2, bool), scale, {"sensor": description})
    for apply_step, is_drawn in (
        (_add_mosaic_part, rng.random() < 0.2),
        (_sharpen_input, rng.random() < 0.2),
        (_reproject_input, is_reprojected),
        (_compress_input, image.dtype == np.uint8 and rng.random() < 0.35),
        (_add_nodata, rng.random() < 0.25),
    ):
        if is_drawn:
            chain = apply_step(chain, rng)
    return chain


def cast_to_integer(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round `values`, and clip them to the range of `dtype`."""
    return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _crop_randomly(image: np.ndarray, size_px: int, rng: np.random.Generator) -> np.ndarray:
    padding = [(0, 0), *((max(size_px - side + 1, 0) // 2,) * 2 for side in image.shape[1:])]
    image = np.pad(image, padding, "symmetric")
    top, left = (rng.integers(side - size_px + 1) for side in image.shape[1:])
    return image[:, top : top + size_px, left : left + size_px]


def _simulate_sensor(reference: np.ndarray, scale: int, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """Apply optical blur, a square detector, noise and quantization. One sensor in five is soft."""
    blur_px = rng.uniform(0, 0.55) if rng.random() < 0.8 else rng.uniform(0.55, 0.9)
    noise = rng.choice([0, 0.05, 0.15], p=[0.4, 0.5, 0.1]) * rng.random()
    values = reference.astype(np.float32)
    for axis, sigma_px in ((1, blur_px), (2, blur_px * rng.uniform(0.85, 1.15))):
        values = gaussian_filter(values, sigma_px * scale, axes=axis).swapaxes(1, axis)
        values = (sum(values[:, phase::scale] for phase in range(scale)) / scale).swapaxes(1, axis)
    values += noise * values.std(axis=(1, 2), keepdims=True) * rng.standard_normal(values.shape)
    return cast_to_integer(values, reference.dtype), f"blur {blur_px:.2f} px, noise {noise:.3f}"


def _update_chain(chain: Chain, step: str, description: str, low_res: np.ndarray) -> Chain:
    low_res = cast_to_integer(low_res, chain.low_res.dtype)
    return replace(chain, low_res=low_res, steps={**chain.steps, step: description})


def _draw_region(size_px: int, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of a rectangle or a half-plane, which covers up to half of the central input."""
    rows, columns = (np.mgrid[:size_px, :size_px] - size_px / 2) / _INPUT_PX
    if rng.random() < 0.5:
        (row, column), (height, width) = rng.uniform(-0.3, 0.3, 2), rng.uniform(0.25, 0.7, 2)
        return (abs(rows - row) < height / 2) & (abs(columns - column) < width / 2)
    angle = rng.uniform(0, 2 * np.pi)
    return rows * np.sin(angle) + columns * np.cos(angle) > rng.uniform(0, 0.35)


def _add_mosaic_part(chain: Chain, rng: np.random.Generator) -> Chain:
    other, description = _simulate_sensor(chain.reference, chain.scale, rng)
    mosaic = np.where(_draw_region(other.shape[1], rng), other, chain.low_res)
    return _update_chain(chain, "mosaic", description, mosaic)


def _sharpen_input(chain: Chain, rng: np.random.Generator) -> Chain:
    amount, radius_px, values = rng.uniform(0.2, 1.2), rng.uniform(0.6, 1.5), chain.low_res.astype(float)
    sharpened = values + amount * (values - gaussian_filter(values, radius_px, axes=(1, 2)))
    return _update_chain(chain, "sharpening", f"amount {amount:.2f}, radius {radius_px:.2f} px", sharpened)


def _reproject_input(chain: Chain, rng: np.random.Generator) -> Chain:
    """Warp to a rotated grid that is finer along no axis, one (as in EPSG:4326) or both (as in web tiles)."""
    kernel = rng.choice(list(_KERNEL_PROBABILITIES), p=list(_KERNEL_PROBABILITIES.values()))
    zooms = [(1, 1), (1 / np.cos(np.radians(rng.uniform(15, 65))), 1), (1.1 * 2.7 ** rng.random(),) * 2]
    zoom_x, zoom_y = np.multiply(zooms[rng.choice(3, p=[0.4, 0.3, 0.3])], rng.uniform(0.95, 1.05))
    angle_deg = rng.normal(0, 2) if rng.random() < 0.7 else rng.uniform(-45, 45)
    source_grid = Affine(10, 0, 5e5, 0, -10, 5e6)
    target_grid = (
        source_grid
        @ Affine.translation(*(chain.low_res.shape[1] / 2 + rng.uniform(-0.5, 0.5, 2)))
        @ Affine.rotation(angle_deg)
        @ Affine.scale(1 / zoom_x, 1 / zoom_y)
        @ Affine.translation(-_INPUT_PX / 2, -_INPUT_PX / 2)
    )

    def warp_image(image: np.ndarray, scale: int, resampling: Resampling) -> np.ndarray:
        warped = np.zeros((len(image), _INPUT_PX * scale, _INPUT_PX * scale), np.float32)
        source, target = (grid @ Affine.scale(1 / scale) for grid in (source_grid, target_grid))
        # By default, GDAL widens the kernel on a rotated grid. That would blur the ground truth.
        options = {"XSCALE": 1, "YSCALE": 1} if scale > 1 else {}
        options |= {"src_crs": "EPSG:32633", "dst_crs": "EPSG:32633", "resampling": resampling}
        reproject(image.astype(np.float32), warped, src_transform=source, dst_transform=target, **options)
        return warped

    description = f"{kernel}, oversampled {zoom_x:.2f} x {zoom_y:.2f}, {angle_deg:.1f} degrees"
    chain = replace(chain, reference=warp_image(chain.reference, chain.scale, Resampling.cubic))
    return _update_chain(chain, "reprojection", description, warp_image(chain.low_res, 1, Resampling[kernel]))


def _compress_input(chain: Chain, rng: np.random.Generator) -> Chain:
    quality, file = int(rng.integers(60, 96)), io.BytesIO()
    Image.fromarray(chain.low_res[:3].transpose(1, 2, 0).squeeze()).save(file, "JPEG", quality=quality)
    decoded = np.atleast_3d(Image.open(file)).transpose(2, 0, 1)
    return _update_chain(chain, "compression", f"JPEG {quality}", np.vstack([decoded, chain.low_res[3:]]))


def _add_nodata(chain: Chain, rng: np.random.Generator) -> Chain:
    rows, columns = np.mgrid[:_INPUT_PX, :_INPUT_PX]
    clouds = gaussian_filter(rng.standard_normal(rows.shape), rng.uniform(3, 10))
    masks = {
        "edge or hole": ~_draw_region(_INPUT_PX, rng),
        "collar": np.hypot(rows - _INPUT_PX / 2, columns - _INPUT_PX / 2) < rng.uniform(25, 50),
        "cloud mask": clouds > np.quantile(clouds, rng.uniform(0.05, 0.4)),
        "scan line gaps": (rows + 0.15 * columns) % 32 > rng.uniform(1, 8),
    }
    name = str(rng.choice(list(masks), p=[0.35, 0.25, 0.3, 0.1]))
    return replace(chain, valid=masks[name], steps={**chain.steps, "nodata": name})
