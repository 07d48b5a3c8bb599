"""Synthetic images, and the raster writer and readers that all test suites share."""

from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, ImageDraw
from rasterio.transform import Affine

UTM_GEOREFERENCE = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500_000, 0, -10, 4_000_000)}


def make_test_image(band_count=3, height=48, width=56, dtype="uint8", low=30, high=220, seed=0):
    """Return rectangles of three sizes with sharp edges and slight noise, spanning `low` to `high`."""
    rng = np.random.default_rng(seed)
    image = np.zeros((band_count, height, width), np.float32)
    for cell_px in (23, 9, 4):
        grid_shape = (height // cell_px + 2, width // cell_px + 2)
        cells = rng.random(grid_shape) + 0.3 * rng.random((band_count, *grid_shape))
        layer = cells.astype(np.float32).repeat(cell_px, 1).repeat(cell_px, 2)
        image += layer[:, 1 : height + 1, 2 : width + 2] * cell_px**0.5
    image += 0.03 * rng.random(image.shape, np.float32)
    image = low + (high - low) * ((image - image.min()) / (np.ptp(image) or 1)).astype(float)
    return (image if np.dtype(dtype).kind == "f" else np.rint(image)).astype(dtype)


def make_urban_image(seed=0, side_px=192):
    """Return a (3, side_px, side_px) uint8 image of rotated squares with antialiased edges."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (4 * side_px,) * 2, (90, 110, 80))
    canvas = ImageDraw.Draw(image)
    for _ in range(side_px):
        color = tuple((rng.integers(40, 215) + rng.integers(-25, 25, 3)).tolist())
        circle = (*rng.uniform(0, 4 * side_px, 2), rng.uniform(10, 70))
        canvas.regular_polygon(circle, 4, rotation=rng.uniform(0, 90), fill=color)
    return np.asarray(image.reduce(4)).transpose(2, 0, 1).copy()


def write_raster(path, pixels, *, georeference=UTM_GEOREFERENCE, mask=None, on_open=None, **profile):
    """Write (bands, height, width) `pixels`, and return `path`.

    `profile` overrides `georeference` and the GTiff driver. `on_open` receives the still empty dataset.
    """
    count, height, width = pixels.shape
    profile = {"driver": "GTiff", **georeference, **profile}
    if profile["driver"] == "GTiff" and count > 3:
        profile.setdefault("photometric", "minisblack")
    with rasterio.open(
        Path(path).absolute(), "w", count=count, height=height, width=width, dtype=pixels.dtype, **profile
    ) as dataset:
        if on_open:
            on_open(dataset)
        dataset.write(pixels)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def write_vrt(path, width, height, *bands):
    """Write a VRT, and return `path`. Each band is (GDAL data type, source name or None, additional XML)."""
    source = '<SimpleSource><SourceFilename relativeToVRT="1">{}</SourceFilename></SimpleSource>'
    elements = "".join(
        f'<VRTRasterBand dataType="{data_type}" band="{bidx}">{extra_xml}'
        f"{source.format(source_name) if source_name else ''}</VRTRasterBand>"
        for bidx, (data_type, source_name, extra_xml) in enumerate(bands, start=1)
    )
    Path(path).write_text(f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{elements}</VRTDataset>')
    return path


def read_pixels(path, **options):
    with rasterio.open(Path(path).absolute()) as dataset:
        return dataset.read(**options)


def read_valid_mask(path):
    with rasterio.open(path) as dataset:
        return (dataset.read_masks() > 0) & np.isfinite(dataset.read())
