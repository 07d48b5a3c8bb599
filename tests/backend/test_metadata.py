"""Band metadata and provenance tags of the output."""

import json
from pathlib import Path

import pytest
import rasterio
from rasterio.enums import ColorInterp

import rssr
from rssr.core.scene import SceneAnalysis
from rssr.inference.bundle import load_bundle

from ..rasters import make_test_image, write_raster, write_vrt
from .support import assert_downsamples_to, list_file_names, upscale_and_read


def set_band_metadata(dataset):
    dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined]
    dataset.descriptions = ("bleu", "<vert> & co", "rouge é", "nir")
    dataset.scales, dataset.offsets, dataset.units = (1, 2, 3, 4), (0, -1, -2, -3), ("a", "b", "c", "d")
    dataset.update_tags(SENSOR="x'y\"", TIFFTAG_MAXSAMPLEVALUE=220)
    dataset.update_tags(ns="FLIGHT", PILOT="none")
    for bidx in dataset.indexes:
        dataset.update_tags(bidx, WAVELENGTH=400 + bidx, STATISTICS_MEAN=1)


@pytest.mark.parametrize("cog", [False, True])
@pytest.mark.parametrize("bands", [(1, 2, 3, 4), (3, 2, 1, 4), (4, 3), (2, 2)])
def test_band_metadata_is_copied_without_stale_statistics(bands, cog):
    write_raster("in.tif", make_test_image(4), on_open=set_band_metadata)
    indices = [band - 1 for band in bands]
    assert_downsamples_to(upscale_and_read("in.tif", bands=bands, cog=cog), make_test_image(4)[indices])
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as output:
        for name in ("descriptions", "scales", "offsets", "units"):
            assert list(getattr(output, name)) == [getattr(source, name)[index] for index in indices]
        colors = [
            ColorInterp.undefined if color is ColorInterp.gray else color for color in output.colorinterp
        ]
        assert colors == [source.colorinterp[index] for index in indices]
        assert [output.tags(bidx) for bidx in output.indexes] == [{"WAVELENGTH": str(400 + n)} for n in bands]
        assert (output.tags()["SENSOR"], output.tags(ns="FLIGHT")) == ("x'y\"", {"PILOT": "none"})
        assert "TIFFTAG_MAXSAMPLEVALUE" not in output.tags()
    assert list_file_names() == ["in.tif", "out.tif"] + ["out.tif.aux.xml"] * cog


def test_non_utf8_description_is_decoded_as_latin1():
    write_raster("image.tif", make_test_image(1))
    file = Path(write_vrt("in.vrt", 56, 48, ("Byte", "image.tif", "<Description>0.8 @m</Description>")))
    file.write_bytes(file.read_bytes().replace(b"@", b"\xb5"))
    assert_downsamples_to(upscale_and_read("in.vrt"), make_test_image(1))
    with rasterio.open("out.tif") as output:
        assert output.descriptions == ("0.8 \xb5m",)


def test_provenance_tags_record_model_and_options():
    report = rssr.upscale(
        write_raster("in.tif", make_test_image()), "out.tif", scale=3, seed=7, sharpness=-0.5
    )
    with rasterio.open("out.tif") as output:
        tags = output.tags()
    bundle = load_bundle("fast")
    keys = ("MODEL", "MODEL_VERSION", "MODEL_HASH", "SCALE", "SEED", "SHARPNESS", "PRECISION")
    expected = ["fast", str(bundle.manifest.version), bundle.digest, "3", "7", "-0.5", "float32"]
    assert [tags[f"RSSR_{key}"] for key in keys] == expected
    assert SceneAnalysis.from_json(json.loads(tags["RSSR_SURVEY"])).blur_px == report.blur_px
