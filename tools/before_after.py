"""Write the demo's comparison image: Sentinel-2 bands, their bicubic upsampling, and RSSR's result.

Usage: before_after.py RESULT OUTPUT.png BAND_FILE...

The BAND_FILEs are the inputs of RESULT, in its band order.
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.windows import Window, from_bounds

from rssr.assessment import LabeledCrop, write_comparison_image
from rssr.core.resampling import upsample_nearest

# Each row's bands, and the (x, y) of its top left corner in the demo scene's CRS.
_ROWS = [(("B04", "B03", "B02"), (344480, 5819800)), (("B12", "B8A", "B05"), (344480, 5819800))]
_CROP_PX = 288
_STRETCH_PERCENTILES = (0.5, 99.7)
_GAMMA = 0.8


def read_source_crops(path: str, bounds: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray, float]:
    """Return `bounds` of the band at `path`, replicated and bicubic at _CROP_PX, and its resolution."""
    with rasterio.open(path) as source:
        window = from_bounds(*bounds, source.transform).round_offsets().round_lengths()
        replicated = upsample_nearest(source.read(window=window), _CROP_PX // window.width)[0]
        bicubic = source.read(1, window=window, out_shape=replicated.shape, resampling=Resampling.cubic)
        return replicated, bicubic, source.res[0]


def main(result_path: str, output_path: str, *band_paths: str) -> None:
    """Write each of _ROWS. The images of a row share one contrast stretch."""
    band_names = [Path(path).stem.rpartition("_")[2] for path in band_paths]
    rows = []
    with rasterio.open(result_path) as result:
        for names, corner in _ROWS:
            window = Window(*reversed(result.index(*corner)), _CROP_PX, _CROP_PX)
            indexes = [band_names.index(name) for name in names]
            sources, bicubics, resolutions = zip(
                *(read_source_crops(band_paths[index], result.window_bounds(window)) for index in indexes)
            )
            upscaled = result.read([index + 1 for index in indexes], window=window)
            images = {
                f"Sentinel-2 {' '.join(names)}, {resolutions[0]:g} m": np.stack(sources),
                "Bicubic": np.stack(bicubics),
                f"RSSR, {result.res[0]:g} m": upscaled,
            }
            low, high = np.percentile(upscaled, _STRETCH_PERCENTILES, axis=(1, 2), keepdims=True)
            rows.append(
                [
                    LabeledCrop(caption, ((image - low) / (high - low)).clip(0, 1) ** _GAMMA)
                    for caption, image in images.items()
                ]
            )
    with Path(output_path).open("wb") as file:
        write_comparison_image(rows, file, _CROP_PX)
    print(f"Wrote {output_path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
