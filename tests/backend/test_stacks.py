"""Stacks of rasters, rasters with replicated coarse bands, and the options that select bands and nodata."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

import rssr
from rssr.cli import run_command

from ..products import NORTH, WEST, average_blocks, compute_rmse, make_scene, write_grid
from ..rasters import read_pixels, read_valid_mask, write_raster
from .support import list_file_names, parse_events, upsample_nearest, upscale_and_read

SCENE = make_scene(5)


def write_pair(ratio=2, **coarse_profile):
    fine = write_grid("fine.tif", SCENE[:3], 10)
    return [fine, write_grid("coarse.tif", average_blocks(SCENE[3:], ratio), 10 * ratio, **coarse_profile)]


@pytest.mark.parametrize("ratio", [2, 3, 4, 6])
def test_stack_has_the_inputs_bands_in_order_on_the_finest_grid(ratio):
    fine, coarse = write_pair(ratio)
    assert run_command(["upscale", coarse, fine, "--stack", "--scale", "1", "-o", "out.tif"]) == 0
    output = read_pixels("out.tif")
    np.testing.assert_array_equal(output[2:], SCENE[:3])
    replicated = upsample_nearest(read_pixels(coarse), ratio)
    assert compute_rmse(output[:2], SCENE[3:]) < 0.5 * compute_rmse(replicated, SCENE[3:])


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"crs": "EPSG:32634"}, "its CRS is EPSG:32634, not EPSG:32633"),
        ({"transform": Affine(25, 0, WEST, 0, -25, NORTH)}, "2.5 by 2.5, not one whole number"),
        ({"transform": Affine(20, 0, WEST + 100, 0, -20, NORTH)}, "does not cover the same extent"),
        ({"transform": Affine(20, 1, WEST, 1, -20, NORTH)}, "rotated"),
        ({"transform": Affine(10, 0, WEST + 3, 0, -10, NORTH)}, "shifted by 0.3 columns"),
        ({"georeference": {}}, "only one of them has a geotransform"),
    ],
)
def test_misaligned_grid_is_refused_with_the_cause(profile, cause):
    names = write_pair()
    write_raster("coarse.tif", read_pixels("coarse.tif"), **profile)
    with pytest.raises(rssr.RssrError, match=f"cannot be aligned .*{cause}.*tif, against .*tif"):
        rssr.upscale(names, "out.tif")


def test_stack_keeps_each_inputs_invalid_pixels_and_classes():
    coarse, mask = average_blocks(SCENE[3:4], 2).astype("int16"), np.ones((72, 72), bool)
    coarse[:, :4], mask[:, :9] = -9999, False
    classes = (SCENE[:1, ::2, ::2] % 5 + 1).astype("uint8")
    names = [
        write_grid("fine.tif", SCENE[:1], 10, mask=mask),
        write_grid("coarse.tif", coarse, 20, nodata=-9999),
        write_grid("SCL.tif", classes, 20),
    ]
    output = upscale_and_read(names)
    valid = read_valid_mask("out.tif")
    np.testing.assert_array_equal(valid[0], upsample_nearest(mask))
    np.testing.assert_array_equal(valid[1:2], upsample_nearest(coarse != -9999, 4))
    np.testing.assert_array_equal(output[2:], upsample_nearest(classes, 4))
    assert output[1][valid[1]].min() > 1000


def test_valid_pixel_that_equals_another_inputs_nodata_stays_valid_at_scale_1():
    fine, coarse = write_pair(nodata=0)
    pixels = SCENE[:3].copy()
    pixels[:, 5, 5] = 0
    output = upscale_and_read([write_grid(fine, pixels, 10), coarse], scale=1)
    np.testing.assert_array_equal(output[:3], np.maximum(pixels, 1))


def test_replicated_map_is_neither_fused_nor_a_guide():
    coarse = average_blocks(SCENE[3:], 2)
    zones = upsample_nearest((coarse[:1, ::6, ::6] + 1), 12)
    pixels = np.concatenate([SCENE[:3], upsample_nearest(coarse)])
    expected = upscale_and_read(write_raster("plain.tif", pixels), scale=1)
    output = upscale_and_read(write_raster("in.tif", np.concatenate([pixels, zones])), scale=1)
    np.testing.assert_array_equal(output, np.concatenate([expected, zones]))


def test_stack_member_is_never_overwritten():
    with pytest.raises(rssr.RssrError, match="is an input"):
        rssr.upscale(write_pair(), "coarse.tif", bands=[1], overwrite=True)


@pytest.mark.parametrize(("ratio", "row", "column"), [(2, 0, 0), (2, 1, 0), (3, 2, 1), (4, 1, 3), (6, 5, 2)])
def test_replicated_bands_are_fused_at_any_phase(ratio, row, column):
    replicated = upsample_nearest(average_blocks(SCENE[3:], ratio), ratio)
    pixels, truth = np.concatenate([replicated, SCENE[:3]])[:, row:, column:], SCENE[3:, row:, column:]
    pixels[:, :, -7:] = 0  # The edge of the nodata cuts through blocks.
    messages = []
    output = upscale_and_read(write_raster("in.tif", pixels, nodata=0), scale=1, on_message=messages.append)
    assert messages[0].startswith("Bands 1, 2: replicated")
    np.testing.assert_array_equal(output[2:], pixels[2:])
    np.testing.assert_array_equal(output == 0, pixels == 0)
    errors = [compute_rmse(image[:2, :, :-7], truth[..., :-7]) for image in (output, pixels)]
    assert errors[0] < 0.6 * errors[1]
    np.testing.assert_array_equal(upscale_and_read("in.tif", scale=1, bands=[2, 1]), output[1::-1])


@pytest.mark.parametrize("pixels", [SCENE, upsample_nearest(SCENE)], ids=["fine", "all replicated"])
def test_scale_1_is_refused_without_coarse_bands(pixels):
    with pytest.raises(rssr.RssrError, match="only fuses coarse bands"):
        rssr.upscale(write_raster("in.tif", pixels), "out.tif", scale=1)


def test_band_names_select_from_a_plain_raster():
    def set_descriptions(dataset):
        dataset.descriptions = ("B4, central wavelength 665 nm", "Near infrared", "B11", "x", "x")

    write_raster("in.tif", SCENE, on_open=set_descriptions)
    assert run_command(["upscale", "in.tif", "-o", "named.tif", "--bands", "near infrared,b04,3"]) == 0
    np.testing.assert_array_equal(read_pixels("named.tif"), upscale_and_read("in.tif", bands=[2, 1, 3]))
    with pytest.raises(rssr.RssrError, match=r"several bands named x: .* Use the band number 4 or 5"):
        rssr.upscale("in.tif", "new.tif", bands=["x"])


def test_nodata_option_equals_a_declared_nodata_value():
    pixels = SCENE[:2].copy()
    pixels[:, :20] = 9
    expected = upscale_and_read(write_raster("declared.tif", pixels, nodata=9))
    upscale_and_read(write_raster("in.tif", pixels), survey="cache.npz")
    np.testing.assert_array_equal(upscale_and_read("in.tif", nodata=9, survey="cache.npz"), expected)
    with rasterio.open("out.tif") as dataset:
        assert dataset.nodata == 9


def test_check_reports_the_fusion_gain_and_time(capsys, monkeypatch):
    clock = itertools.count(step=1000)
    monkeypatch.setattr("rssr.assessment.fusion.time", SimpleNamespace(perf_counter=clock.__next__))
    scene = make_scene(4, 128)
    names = [write_grid("fine.tif", scene[:3], 10), write_grid("swir.tif", average_blocks(scene[3:], 2), 20)]
    assert run_command(["check", *names, "--stack", "--model", "fast", "--json"]) == 0
    (report,) = parse_events(capsys.readouterr().out, "check")
    assert [item["band"] for item in report["fusion"]] == ["swir"]
    assert report["fusion"][0]["gain_db"] > 3
    assert 1000 < report["models"][0]["seconds"] < 2000


def test_spectral_angle_is_measured_from_the_physical_zero():
    def set_offsets(dataset):
        dataset.offsets = (-10_000,) * 3

    plain = write_raster("plain.tif", SCENE[:3])
    shifted = write_raster("shifted.tif", SCENE[:3] + 10_000, on_open=set_offsets)
    first, second = (rssr.check(name, models=["fast"]).models[0] for name in (plain, shifted))
    assert second.bicubic_spectral_angle_deg == pytest.approx(first.bicubic_spectral_angle_deg, rel=0.01)


def test_info_describes_a_plain_raster(capsys):
    assert run_command(["info", write_raster("in.tif", SCENE), "--bands", "2", "--resolution", "2.5"]) == 0
    assert "1 band: 10 m becomes 2.5 m\nOutput: 288 x 288 pixels, uint16" in capsys.readouterr().out


def test_wildcard_expands_only_if_it_names_no_file():
    Path("in [1]").mkdir()
    for name in ("a", "b"):
        write_raster(f"in [1]/{name}.tif", SCENE[:1])
    assert run_command(["upscale", "in [1]/*.tif", "-o", "results"]) == 0
    assert list_file_names("results") == ["a.tif", "b.tif"]
