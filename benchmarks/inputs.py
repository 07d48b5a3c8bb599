"""Benchmark inputs, generated on demand as mosaics of a directory of 256 px, 4-band, 8-bit crops."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio

_CROP_PX = 256
_PROFILES = {
    "tiled": {"driver": "GTiff", "tiled": True, "compress": "deflate", "zlevel": 1},
    "striped": {"driver": "GTiff", "compress": "lzw"},
    "jp2": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100},
}
_GAINS = {"uint8": 1, "uint16": 40, "float32": 1 / 255}


@dataclass(frozen=True)
class RasterSpec:
    """The size, data type and file format of a square input raster."""

    size_px: int
    band_count: int = 3
    dtype: str = "uint8"
    file_format: str = "tiled"
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.size_px} px, {self.band_count} x {self.dtype}, {self.file_format}"

    def get_or_create(self, crop_directory: Path, output_directory: Path) -> Path:
        """Return the raster's path in `output_directory`, writing it first if it is missing."""
        stem = f"{self.size_px}-{self.band_count}-{self.dtype}-{self.file_format}-{self.seed}"
        path = output_directory / f"{stem}.{'jp2' if self.file_format == 'jp2' else 'tif'}"
        if not path.exists():
            temp_path = path.with_stem("partial")
            self._write_mosaic(sorted(crop_directory.glob("*.tif")), temp_path)
            temp_path.rename(path)
        return path

    def _write_mosaic(self, crop_paths: list[Path], path: Path) -> None:
        rng, size_px = np.random.default_rng(self.seed), self.size_px
        profile = {"width": size_px, "height": size_px, "count": self.band_count, "dtype": self.dtype}
        profile |= {"crs": "EPSG:32610", "transform": rasterio.Affine(0.6, 0, 5e5, 0, -0.6, 4e6)}
        if self.band_count != 3 and self.file_format != "jp2":
            profile["photometric"] = "minisblack"
        with rasterio.open(path, "w", **profile, **_PROFILES[self.file_format]) as raster:
            for top in range(0, size_px, _CROP_PX):
                row = []
                for index in rng.integers(len(crop_paths), size=-(-size_px // _CROP_PX)):
                    with rasterio.open(crop_paths[index]) as crop:
                        row.append(crop.read()[np.arange(self.band_count) % crop.count])
                pixels = np.concatenate(row, axis=2)[:, : size_px - top, :size_px]
                if self.dtype != "uint8":  # Real sensors have noise in the low bits, which slows compression.
                    pixels = (pixels + rng.random(pixels.shape, np.float32)) * _GAINS[self.dtype]
                raster.write(pixels.astype(self.dtype), window=((top, top + pixels.shape[1]), (0, size_px)))
