"""A comparison image: one row per sample, one column per method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

_CELL_PX, _CAPTION_PX, _SPACING_PX = 288, 22, 4


class LabeledCrop(NamedTuple):
    """The (bands, rows, columns) pixels of one cell, and its caption."""

    caption: str
    pixels: np.ndarray


def write_comparison_image(rows: Sequence[Sequence[LabeledCrop]], file: BinaryIO, crop_px: int = 96) -> None:
    """Write a PNG of crops side by side.

    Args:
        rows: Crops of one shape per row. The last is the reference, which determines the displayed window
            and the contrast stretch.
        file: A binary file to write to.
        crop_px: The size of the displayed window.
    """
    from PIL import Image, ImageDraw, ImageFont  # At module level, this would delay every command.

    step_x, step_y = _CELL_PX + _SPACING_PX, _CELL_PX + _CAPTION_PX
    columns = max(map(len, rows))
    canvas = Image.new("RGB", (columns * step_x - _SPACING_PX, len(rows) * step_y), "white")
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(14)
    for row, crops in enumerate(rows):
        window = _find_most_detailed_window(crops[-1].pixels, crop_px)
        # A black point per band removes the blue cast of haze, and a common span keeps the hues.
        low, high = np.percentile(crops[-1].pixels[window], (0.5, 99.5), axis=(1, 2), keepdims=True)
        span = float(np.max(high - low)) or 1
        # A row may lack a slow model, so the reference always goes in the last column.
        for column, crop in zip([*range(len(crops) - 1), columns - 1], crops):
            display_values = ((crop.pixels[window] - low) * (255 / span)).clip(0, 255).astype(np.uint8)
            cell = Image.fromarray(
                display_values.transpose(1, 2, 0) if len(display_values) == 3 else display_values[0]
            )
            zoom = _CELL_PX // max(cell.size)
            cell = cell.resize((cell.width * zoom, cell.height * zoom), Image.Resampling.NEAREST)
            draw.rectangle((column * step_x, row * step_y, canvas.width, row * step_y + _CAPTION_PX), "white")
            draw.text((column * step_x + 2, row * step_y + 3), crop.caption, "black", font)
            canvas.paste(cell, (column * step_x, row * step_y + _CAPTION_PX))
    canvas.save(file, "PNG")


def _find_most_detailed_window(pixels: np.ndarray, crop_px: int) -> tuple[slice, slice, slice]:
    """Return the index of the display bands in the window with the largest total gradient."""
    bands = slice(3 if len(pixels) >= 3 else 1)
    tops, lefts = (range(0, max(side - crop_px, 0) + 1, crop_px // 2) for side in pixels.shape[1:])
    windows = [(bands, slice(top, top + crop_px), slice(x, x + crop_px)) for top in tops for x in lefts]
    return max(windows, key=lambda window: _sum_gradients(pixels[window]))


def _sum_gradients(pixels: np.ndarray) -> float:
    gradients = np.diff(pixels.astype(np.float64))
    return float(np.abs(gradients).sum())
