"""Score a model against bicubic interpolation on random processing chains. See docs/robustness.md."""

import argparse
import logging
from pathlib import Path

import numpy as np
from PIL import Image
from processing_chains import Chain, cast_to_integer, generate_chain, read_images
from scipy.ndimage import distance_transform_edt

import rssr

_BORDER_PX = 4  # In input pixels; not scored.
_STEPS = ("mosaic", "sharpening", "reprojection", "compression", "nodata")


def upsample_bicubic(chain: Chain) -> np.ndarray:
    """Return the baseline in the input's data type. Nodata is first filled from the nearest valid pixel."""
    rows, columns = distance_transform_edt(~chain.valid, return_distances=False, return_indices=True)
    bands = (Image.fromarray(band[rows, columns].astype(np.float32)) for band in chain.low_res)
    size = chain.reference.shape[:0:-1]
    upsampled = np.stack([band.resize(size, Image.Resampling.BICUBIC) for band in bands])
    return cast_to_integer(upsampled, chain.low_res.dtype)


def measure_gain_db(chain: Chain, model: str) -> float:
    """Return the PSNR of `model` minus that of bicubic, over all bands and valid pixels."""
    source = np.ma.masked_array(chain.low_res, np.broadcast_to(~chain.valid, chain.low_res.shape))
    result = rssr.upscale_array(source, model=model, scale=chain.scale, threads=1).data
    inner = chain.valid[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    is_scored = np.pad(inner, _BORDER_PX).repeat(chain.scale, 0).repeat(chain.scale, 1)
    baseline_error, error = (
        np.square(image.astype(np.float32) - chain.reference).sum(axis=0)[is_scored].sum(dtype=float)
        for image in (upsample_bicubic(chain), result)
    )
    return float(10 * np.log10(baseline_error / error))


def format_row(name: str, gains_db: np.ndarray) -> str:
    """Return the table row that summarizes `gains_db`."""
    return (
        f"| {name} | {len(gains_db)} | {gains_db.mean():+.2f} | {np.mean(gains_db >= -0.1):.1%} "
        f"| {np.sum(gains_db < -1)} | {gains_db.min():+.2f} |"
    )


def main() -> None:
    """Print the summary for each step, and the worst chains."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="holds RGB PNG files or integer GeoTIFFs")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--count", type=int, default=500, help="the number of chains")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("rssr").setLevel(logging.ERROR)
    images, gains_db, steps = read_images(arguments.data_directory), np.zeros(arguments.count), []
    for index in range(arguments.count):
        chain = generate_chain(images, np.random.default_rng([arguments.seed, index]))
        gains_db[index] = measure_gain_db(chain, arguments.model)
        steps.append({"scale": f"x{chain.scale}", **chain.steps})

    print("| Chains | Count | Mean gain, dB | At least -0.1 dB | Below -1 dB | Worst, dB |")
    print("|---|--:|--:|--:|--:|--:|")
    selections = {
        "All": [True] * len(steps),
        "Sensor only": [names.keys().isdisjoint(_STEPS) for names in steps],
    }
    selections |= {f"With {step}": [step in names for names in steps] for step in _STEPS}
    for name, selection in selections.items():
        if any(selection):
            print(format_row(name, gains_db[selection]))
    print()
    for index in np.argsort(gains_db)[:10]:
        print(f"- Chain {index}, {gains_db[index]:+.2f} dB: {steps[index]}")


if __name__ == "__main__":
    main()
