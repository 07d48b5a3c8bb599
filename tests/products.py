"""Small Sentinel-2 and Landsat products, with the layout and the metadata keys of real ones."""

import json
from pathlib import Path

import numpy as np
from rasterio.transform import Affine

from .rasters import make_test_image, write_raster

SIDE_PX = 72
WEST, NORTH = 500_000, 4_000_000
SENTINEL2_RESOLUTIONS = {
    "B01": 60, "B02": 10, "B03": 10, "B04": 10, "B05": 20, "B06": 20, "B07": 20,
    "B08": 10, "B8A": 20, "B09": 60, "B10": 60, "B11": 20, "B12": 20,
}  # fmt: skip
TEN_BANDS = tuple(name for name, resolution in SENTINEL2_RESOLUTIONS.items() if resolution < 60)
LOSSLESS_JP2 = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}


def make_scene(band_count, side_px=SIDE_PX, low=1200, high=5000):
    """Return uint16 bands that are mixtures of three images, so that any three explain the others."""
    mixtures = np.random.default_rng(1).dirichlet(np.ones(3), band_count)
    images = make_test_image(3, side_px, side_px, "float32", low, high)
    return np.rint(np.tensordot(mixtures, images, 1)).astype("uint16")


def average_blocks(pixels, ratio):
    band_count, height, width = pixels.shape
    blocks = pixels.reshape(band_count, height // ratio, ratio, width // ratio, ratio)
    return np.rint(blocks.mean((2, 4))).astype(pixels.dtype)


def write_grid(path, pixels, resolution, west=WEST, north=NORTH, **profile):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_raster(path, pixels, transform=Affine(resolution, 0, west, 0, -resolution, north), **profile)


def write_sentinel2(directory="S2A_test.SAFE", level="2A", baseline="05.09"):
    """Write a product whose first 12 columns are nodata, and return the true 10 m pixels by band name."""
    names = [name for name in SENTINEL2_RESOLUTIONS if name != "B10" or level == "1C"]
    scene = make_scene(len(names))
    scene[..., :12] = 0
    truth = {name: band[None] for name, band in zip(names, scene)}
    files = [(name, SENTINEL2_RESOLUTIONS[name], truth[name]) for name in names]
    if level == "2A":
        truth["SCL"] = (scene[:1, ::2, ::2] % 11).astype("uint8").repeat(2, 1).repeat(2, 2)
        files += [("SCL", 20, truth["SCL"]), ("B02", 20, truth["B02"]), ("B01", 20, truth["B01"])]
    stems = []
    for name, resolution, pixels in files:
        stem = f"T33SWA_20230821T100031_{name}"
        stem = f"R{resolution}m/{stem}_{resolution}m" if level == "2A" else stem
        stems.append(f"GRANULE/L{level}_T33SWA/IMG_DATA/{stem}")
        write_grid(
            f"{directory}/{stems[-1]}.jp2",
            average_blocks(pixels, resolution // 10),
            resolution,
            **LOSSLESS_JP2,
        )
    file_tag = "IMAGE_FILE_2A" if level == "2A" and baseline < "02.07" else "IMAGE_FILE"
    offset_tag = "BOA_ADD_OFFSET" if level == "2A" else "RADIO_ADD_OFFSET"
    quantification_tag = "BOA_QUANTIFICATION_VALUE" if level == "2A" else "QUANTIFICATION_VALUE"
    elements = [f"<{file_tag}>{stem}</{file_tag}>" for stem in stems]
    if baseline >= "04.00":
        elements += [f'<{offset_tag} band_id="{index}">-1000</{offset_tag}>' for index in range(13)]
    Path(directory, f"MTD_MSIL{level}.xml").write_text(
        f'<n1:Product xmlns:n1="urn:test"><PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>'
        f"<{quantification_tag}>10000</{quantification_tag}>{''.join(elements)}</n1:Product>"
    )
    return truth


def write_landsat(directory, product_id, band_names, metadata_format="txt"):
    """Write a product, and return the true 15 m pixels by band name. B8 is offset by half a pixel."""
    # Both grids are averages of a 7.5 m scene, and share the center of their first pixel.
    scene = make_scene(len(band_names), 2 * SIDE_PX, 8000, 20_000)
    truth = {name: average_blocks(band[None, 1:-1, 1:-1], 2) for name, band in zip(band_names, scene)}
    contents = {"LANDSAT_PRODUCT_ID": product_id, "PROCESSING_LEVEL": product_id[5:9]}
    for name, band in zip(band_names, scene):
        contents[f"FILE_NAME_{name}"] = file_name = f"{product_id}_{name}.TIF"
        if name == "B8":
            write_grid(f"{directory}/{file_name}", truth[name], 15, WEST + 7.5, NORTH - 7.5)
        else:
            write_grid(f"{directory}/{file_name}", average_blocks(band[None], 4), 30)
    contents["FILE_NAME_BAND_9"] = f"{product_id}_B9.TIF"  # Listed, but not downloaded.

    def list_terms(quantity, bands, scale, offset):
        terms = (("MULT", scale), ("ADD", offset))
        return {f"{quantity}_{term}_BAND_{band}": value for band in bands for term, value in terms}

    groups = {
        "PRODUCT_CONTENTS": contents,
        "IMAGE_ATTRIBUTES": {"SPACECRAFT_ID": f"LANDSAT_{product_id[3]}"},
        "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": list_terms("REFLECTANCE", range(1, 8), "2.75e-05", "-0.2"),
        "LEVEL2_SURFACE_TEMPERATURE_PARAMETERS": list_terms("TEMPERATURE", ["ST_B10"], "0.00341802", "149.0"),
        "LEVEL1_PROCESSING_RECORD": {"PROCESSING_LEVEL": "L1TP"},
        "LEVEL1_RADIOMETRIC_RESCALING": list_terms("REFLECTANCE", range(1, 10), "2.0000E-05", "-0.100000"),
    }
    if metadata_format == "json":
        text = json.dumps({"LANDSAT_METADATA_FILE": groups})
    else:
        is_xml = metadata_format == "xml"
        group_format = "<{0}>{1}</{0}>" if is_xml else "GROUP = {0}\r\n{1}END_GROUP = {0}\r\n"
        item_format = "<{0}>{1}</{0}>" if is_xml else '  {0} = "{1}"\r\n'
        bodies = {
            name: "".join(item_format.format(*item) for item in items.items())
            for name, items in groups.items()
        }
        text = group_format.format(
            "LANDSAT_METADATA_FILE", "".join(group_format.format(*item) for item in bodies.items())
        )
    Path(directory, f"{product_id}_MTL.{metadata_format}").write_text(text)
    return truth


def compute_rmse(actual, expected):
    return float(np.sqrt(np.mean((actual.astype(float) - expected) ** 2)))
