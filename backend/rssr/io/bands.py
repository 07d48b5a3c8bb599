"""Determine each band's role from a dataset's metadata and a sample of its pixels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader

from rssr.core.nodata import is_nodata
from rssr.core.raster_info import Band, BandRole, RasterInfo
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr.io.class_bands import BandClassifier
from rssr.io.vrt import to_vrt_xml


def read_raster_info(
    dataset: DatasetReader, name: str, bidxs: Sequence[int] | None, on_message: Callable[[str], None]
) -> RasterInfo:
    """Describe the selected bands of `dataset`.

    Args:
        dataset: The open raster.
        name: Its name, for error messages.
        bidxs: Band numbers from 1, or None for all bands.
        on_message: Receives a message for each non-obvious decision, such as expanding a palette.

    Raises:
        RssrError: A band number is out of range.
    """
    bands = _assign_roles(dataset, on_message)
    if bidxs is not None:
        bands = select_bands(bands, bidxs, name)
    dtypes, flags = dataset.dtypes, dataset.mask_flag_enums
    dtype = np.result_type(*{"uint8" if band.colormap else dtypes[band.bidx - 1] for band in bands})
    band_flags = [set(flags[band.bidx - 1]) for band in bands]
    band_masks = set() in band_flags
    shared_mask = any(MaskFlags.per_dataset in kinds and MaskFlags.alpha not in kinds for kinds in band_flags)
    nodata = choose_common_nodata(bands, dtype, band_masks, on_message)
    if nodata is None and any(band.role is BandRole.ALPHA for band in bands):
        # GDAL masks by alpha only if it is the last of two or four bands.
        shared_mask |= len(bands) not in (2, 4) or bands[-1].role is not BandRole.ALPHA
    return RasterInfo(
        extent=PixelBounds(0, 0, *dataset.shape),
        dtype=dtype,
        bands=tuple(bands),
        nodata=nodata,
        shared_mask=shared_mask and not band_masks,
        band_masks=band_masks,
        bits=_get_bit_depth(dataset, bands, dtype),
    )


def select_bands(bands: Sequence[Band], bidxs: Sequence[int], name: str) -> list[Band]:
    """Return the `bands` numbered `bidxs`, then any other alpha bands. Raises RssrError if out of range."""
    for bidx in bidxs:
        if not 1 <= bidx <= len(bands):
            raise RssrError(f"The input has no band {bidx}: {name}. Choose bands from 1 to {len(bands)}.")
    alphas = [
        band for bidx, band in enumerate(bands, start=1) if band.role is BandRole.ALPHA and bidx not in bidxs
    ]
    return [bands[bidx - 1] for bidx in bidxs] + alphas


def cast_nodata(nodata: float | None, dtype: np.dtype) -> float | None:
    """Return `nodata` as a pixel of `dtype` stores it, or None if it is not representable."""
    if nodata is None:
        return None
    if dtype.kind == "f":
        maximum = float(np.finfo(dtype).max)
        return float(dtype.type(min(max(nodata, -maximum), maximum))) if math.isfinite(nodata) else nodata
    limits = np.iinfo(dtype)
    if nodata == float(limits.max):  # A float rounds the largest 64-bit integers up.
        return limits.max
    return int(nodata) if limits.min <= nodata <= limits.max and nodata == int(nodata) else None


def _read_bands(dataset: DatasetReader, vrt_bands: Sequence[ElementTree.Element]) -> list[Band]:
    """Return the bands of `dataset` as it declares them, all with the role IMAGE."""
    tags = dataset.tags()
    fill = float(tags["SPECIAL_VALUE_NODATA"]) if tags.get("SPECIAL_VALUE_NODATA", "").isdecimal() else None
    bands = []
    for bidx, color_interpretation, dtype, vrt_band, nodata in zip(
        dataset.indexes, dataset.colorinterp, dataset.dtypes, vrt_bands, dataset.nodatavals
    ):
        if dtype.endswith("int64") and (text := vrt_band.findtext("NoDataValue", "")).lstrip("-").isdecimal():
            nodata = int(text)  # rasterio rounds it to a float, or drops it.
        if "NODATA_VALUES" in tags:  # All bands must match at once, which GDAL exposes as a mask.
            nodata = None
        nodata = cast_nodata(fill if nodata is None else nodata, np.dtype(dtype))
        description, unit = vrt_band.findtext("Description", ""), vrt_band.findtext("UnitType", "")
        bands.append(Band(bidx, BandRole.IMAGE, nodata, color_interpretation.name, description, unit))
    return bands


def _assign_roles(dataset: DatasetReader, on_message: Callable[[str], None]) -> list[Band]:
    vrt_bands = to_vrt_xml(dataset).findall("VRTRasterBand")
    declared_bands = _read_bands(dataset, vrt_bands)
    classifier = BandClassifier(dataset, declared_bands, vrt_bands)
    is_single_band = sum(band.color_interpretation != "alpha" for band in declared_bands) == 1
    bands = []
    for band in declared_bands:
        bidx, has_palette = band.bidx, band.color_interpretation == "palette"
        if band.color_interpretation == "alpha" and _is_real_alpha(dataset, bidx, classifier):
            bands.append(replace(band, role=BandRole.ALPHA, nodata=None))
        elif band.color_interpretation == "alpha" and not classifier.holds_classes(band):
            on_message(
                f"Band {bidx} is tagged as alpha but holds an image. It was upscaled as an image, and "
                "the tag dropped."
            )
            bands.append(replace(band, color_interpretation="undefined"))
        elif classifier.holds_packed_elevation(band):
            if bidx == 1:
                on_message(
                    "Bands 1 to 3 encode elevation (Terrain-RGB or Terrarium), so they were upsampled by "
                    "nearest neighbor. To add detail, decode them to one elevation band first."
                )
            bands.append(replace(band, role=BandRole.CLASS))
        elif (has_palette and not is_single_band) or classifier.holds_classes(band):
            on_message(
                f"Band {bidx} holds classes or quality flags, so it was upsampled by nearest neighbor."
            )
            is_retagged = band.color_interpretation in ("palette", "alpha")
            color_interpretation = "undefined" if is_retagged else band.color_interpretation
            bands.append(replace(band, role=BandRole.CLASS, color_interpretation=color_interpretation))
        elif has_palette:
            on_message("The palette was expanded to red, green and blue.")
            bands += _expand_palette(dataset, band)
        else:
            bands.append(band)
    return bands


def _expand_palette(dataset: DatasetReader, band: Band) -> list[Band]:
    """Return red, green and blue bands, and alpha if any palette entry is transparent or nodata."""
    entries = dataset.colormap(band.bidx)
    table = np.array([entries[index] for index in range(len(entries))] + [(0, 0, 0, 255)])
    if band.nodata is not None:
        table[int(band.nodata) if 0 <= band.nodata < len(entries) else -1, 3] = 0
    roles = {"red": BandRole.IMAGE, "green": BandRole.IMAGE, "blue": BandRole.IMAGE}
    if table[:, 3].min() < 255:
        roles["alpha"] = BandRole.ALPHA
    return [
        Band(band.bidx, role, None, color_interpretation, colormap=tuple(channel))
        for (color_interpretation, role), channel in zip(roles.items(), table.T.tolist())
    ]


def _is_real_alpha(dataset: DatasetReader, bidx: int, classifier: BandClassifier) -> bool:
    alpha = classifier.get_sample_values(bidx)
    bits = _read_declared_bits(dataset, bidx)
    extremes = [0, 255, 2**bits - 1 if bits else 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max]
    extreme = np.isin(alpha, extremes)
    if dataset.count == 1 or extreme.mean() <= 0.5:
        return False
    # A wide nodata collar is zero in a near-infrared band too, so test the pixels inside it.
    other_bidx = 2 if bidx == 1 else 1
    image = classifier.get_sample_values(other_bidx)
    inside = ~is_nodata(image, cast_nodata(dataset.nodatavals[other_bidx - 1], image.dtype) or 0)
    return not inside.any() or extreme[inside].mean() > 0.1


def _read_declared_bits(dataset: DatasetReader, bidx: int) -> int | None:
    declared = dataset.tags(bidx, ns="IMAGE_STRUCTURE").get("NBITS", "")
    return int(declared) if declared.isdecimal() and dataset.dtypes[bidx - 1].startswith("uint") else None


def _get_bit_depth(dataset: DatasetReader, bands: Sequence[Band], dtype: np.dtype) -> int | None:
    if dtype.kind != "u" or any(band.colormap for band in bands):
        return None
    dtype_bits = 8 * dtype.itemsize
    image_bands = [band for band in bands if band.role is BandRole.IMAGE] or bands
    bits = max(_read_declared_bits(dataset, band.bidx) or dtype_bits for band in image_bands)
    return bits if bits < dtype_bits else None


def choose_common_nodata(
    bands: Sequence[Band], dtype: np.dtype, band_masks: bool, on_message: Callable[[str], None]
) -> float | None:
    """Return one nodata value for all bands, as GeoTIFF requires."""
    declared = [band.nodata for band in bands if band.role is not BandRole.ALPHA]
    counts = Counter(math.nan if value != value else value for value in declared if value is not None)
    if not counts and not band_masks:
        return None
    if len(counts) == 1 and None not in declared:
        return next(iter(counts))
    nodata = math.nan if dtype.kind == "f" else counts.most_common(1)[0][0] if counts else np.iinfo(dtype).min
    on_message(
        f"The bands mark missing data in different ways. The output uses the nodata value {nodata} for all."
    )
    return nodata
