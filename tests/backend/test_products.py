"""Sentinel-2 and Landsat products as inputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio

import rssr
from rssr.cli import run_command
from rssr.io.inputs import InputSpec, open_input, resolve_input
from rssr.options import Options

from ..products import TEN_BANDS, average_blocks, compute_rmse, write_landsat, write_sentinel2
from ..rasters import read_pixels
from .support import list_file_names, parse_events, upsample_nearest, upscale_and_read

SAFE = "S2A_test.SAFE"
LANDSAT_8 = "LC08_L1TP_017051_20151205_20200908_02_T1"


def get_info(capsys, *arguments):
    assert run_command(["info", *map(str, arguments), "--json"]) == 0
    (info,) = parse_events(capsys.readouterr().out, "info")
    return info


def test_sentinel2_gives_ten_named_bands_with_detail_from_the_fine_ones():
    truth = write_sentinel2()
    output = upscale_and_read(SAFE, scale=1)
    with rasterio.open("out.tif") as dataset:
        assert (dataset.descriptions, dataset.res, dataset.nodata) == (TEN_BANDS, (10, 10), 0)
        assert (dataset.scales, dataset.offsets) == ((1e-4,) * 10, (-0.1,) * 10)
        assert [color.name for color in dataset.colorinterp[:3]] == ["blue", "green", "red"]
        assert dataset.tags()["RSSR_FUSED_BANDS"] == "4,5,6,8,9,10"
    np.testing.assert_array_equal(output[2], truth["B04"][0])
    replicated = upsample_nearest(average_blocks(truth["B11"], 2))
    assert compute_rmse(output[8], truth["B11"]) < 0.3 * compute_rmse(replicated, truth["B11"])
    assert not output[..., :12].any() and output[..., 12:].all()


def test_every_form_of_a_sentinel2_product_gives_the_same_pixels():
    write_sentinel2("download é/" + SAFE)
    archive = shutil.make_archive("S2A_test", "zip", "download é")
    names = [f"download é/{SAFE}", archive, f"download é/{SAFE}/MTD_MSIL2A.xml", "download é"]
    first, *others = (upscale_and_read(name, scale=1, bands=["B05"]) for name in names)
    for output in others:
        np.testing.assert_array_equal(output, first)
    assert run_command(["upscale", names[2], "-o", "results/", "--scale", "1", "--bands", "4"]) == 0
    assert list_file_names("results") == ["S2A_test.tif"]


@pytest.mark.parametrize(
    ("level", "baseline", "offset"), [("1C", "05.10", -0.1), ("1C", "02.04", 0), ("2A", "02.06", 0)]
)
def test_sentinel2_offset_follows_the_baseline(capsys, level, baseline, offset):
    write_sentinel2(level=level, baseline=baseline)
    info = get_info(capsys, SAFE)
    assert (info["kind"], info["summary"]) == (f"Sentinel-2 L{level}", "10 bands: 10 and 20 m become 5 m")
    assert {band["offset"] for band in info["bands"] if band["role"] == "image"} == {offset}
    assert [grid["resolution"] for grid in info["grids"]] == [10, 20, 60]
    assert info["grids"][2]["bands"][:2] == ["B01", "B09"]
    assert info["output"]["true_color"] == [3, 2, 1]


def test_band_names_add_60_m_and_class_bands_on_one_grid():
    truth = write_sentinel2()
    output = upscale_and_read(SAFE, bands=["scl", "b1", 4, "swir16"], resolution=5)
    with rasterio.open("out.tif") as dataset:
        assert (dataset.descriptions, dataset.res) == (("SCL", "B01", "B04", "B11"), (5, 5))
    np.testing.assert_array_equal(output[:1], upsample_nearest(truth["SCL"]))
    assert output[1, :, 24:].mean() == pytest.approx(truth["B01"][..., 12:].mean(), rel=0.005)


def test_area_equals_its_crop_of_the_whole_product_and_is_cached(monkeypatch):
    write_sentinel2()
    settings = {"bands": ["B04", "B05", "B09"], "survey": "cache.npz"}
    whole = upscale_and_read(SAFE, **settings)
    monkeypatch.setattr("rssr.pipeline.job_source.analyze_fusion", None)
    crop = upscale_and_read(SAFE, window=(17, 5, 31, 23), **settings)
    np.testing.assert_allclose(crop, whole[:, 10:56, 34:96], atol=1)


def test_partitioned_and_cog_outputs_equal_the_plain_one(monkeypatch):
    monkeypatch.setattr("rssr.pipeline.partitions.PARTITION_PX", 48)
    write_sentinel2()
    settings = {"scale": 1, "bands": ["B04", "B05", "SCL"]}
    expected = upscale_and_read(SAFE, **settings)
    np.testing.assert_array_equal(upscale_and_read(SAFE, "cog.tif", cog=True, **settings), expected)
    rssr.upscale(SAFE, "out.vrt", **settings)
    next(Path("out.parts").glob("*.tif")).unlink()
    monkeypatch.setattr("rssr.pipeline.job_source.analyze_fusion", None)  # Resuming uses the stored one.
    np.testing.assert_allclose(upscale_and_read(SAFE, "out.vrt", **settings), expected, atol=1)
    with rasterio.open("out.vrt") as dataset:
        assert (dataset.descriptions, dataset.offsets) == (("B04", "B05", "SCL"), (-0.1, -0.1, 0))


@pytest.mark.slow
def test_dask_worker_reopens_a_product(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("rssr.pipeline.partitions.PARTITION_PX", 48)
    write_sentinel2()
    settings = {"bands": ["B04", "B05"]}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        output = upscale_and_read(SAFE, "out.vrt", scheduler=cluster.scheduler_address, **settings)
    np.testing.assert_allclose(output, upscale_and_read(SAFE, **settings), atol=1)


def test_single_band_file_has_the_nodata_and_zero_of_its_product():
    write_sentinel2()
    (path,) = Path(SAFE).rglob("*_B04_10m.jp2")
    with open_input(InputSpec(str(path)), print) as raster:
        assert raster.raster_info.bands[0].zero == 1000
    output = upscale_and_read(shutil.copy(path, "B04.jp2"))
    with rasterio.open("out.tif") as dataset:
        assert dataset.nodata == 0
    assert not output[..., :24].any() and output[..., 24:].min() > 1000


def test_incomplete_download_is_an_error_that_names_the_cause():
    write_sentinel2()
    archive = Path(shutil.make_archive("S2A_test", "zip", ".", SAFE))
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(rssr.RssrError, match=r"cannot be read.*S2A_test\.zip.*download it again"):
        rssr.upscale(archive, "out.tif")
    next(Path(SAFE).rglob("*_B06_20m.jp2")).unlink()
    with pytest.raises(rssr.RssrError, match=r"lacks the file .*_B06_20m\.jp2"):
        rssr.upscale(SAFE, "out.tif")
    assert not Path("out.tif").exists()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"bands": ["B10"]}, "has no band B10: .* Choose bands from B01, B02"),
        ({"resolution": 4}, "Use 10, 5, 3.333 or 2.5"),
        ({"resolution": 5, "scale": 2}, "only one"),
        ({"nodata": -1}, "does not fit the uint16"),
    ],
)
def test_invalid_option_error_lists_the_choices(settings, expected):
    write_sentinel2()
    with pytest.raises(rssr.RssrError, match=expected):
        rssr.upscale(SAFE, "out.tif", **settings)


def test_landsat_pan_band_guides_across_its_half_pixel_offset():
    truth = write_landsat("scene", LANDSAT_8, ["B2", "B3", "B4", "B8", "B10", "QA_PIXEL"])
    archive = shutil.make_archive("scene", "gztar", "scene")
    output = upscale_and_read(archive, scale=1)
    with rasterio.open("out.tif") as dataset, rasterio.open(f"scene/{LANDSAT_8}_B8.TIF") as pan:
        assert (dataset.descriptions, dataset.transform) == (("B2", "B3", "B4"), pan.transform)
        assert (dataset.scales[0], dataset.offsets[0]) == (2e-5, -0.1)
        assert json.loads(dataset.tags()["RSSR_FUSION"])["grids"][1]["guide_shift"] == [0, 0]
    replicated = upsample_nearest(read_pixels(f"scene/{LANDSAT_8}_B4.TIF"))[:, :-1, :-1]
    assert compute_rmse(output[2], truth["B4"]) < 0.4 * compute_rmse(replicated, truth["B4"])
    with open_input(resolve_input(archive, Options(), print), print) as raster:
        assert (raster.grids[1].ratio, raster.grids[1].origin) == (2, (-0.5, -0.5))
    assert list_file_names() == ["out.tif", "scene", "scene.tar.gz"]


@pytest.mark.parametrize("metadata_format", ["txt", "xml", "json"])
def test_landsat_level_2_has_its_own_calibration(capsys, metadata_format):
    product_id = "LC09_L2SP_017051_20220105_20220108_02_T1"
    write_landsat("scene", product_id, ["SR_B3", "SR_B4", "ST_B10", "QA_PIXEL"], metadata_format)
    info = get_info(capsys, f"scene/{product_id}_MTL.{metadata_format}")
    assert (info["kind"], info["output"]["bands"]) == ("Landsat 9 L2SP", ["SR_B3", "SR_B4"])
    assert [(band["scale"], band["offset"]) for band in info["bands"][1:]] == [
        (2.75e-5, -0.2),
        (0.00341802, 149),
        (1, 0),
    ]
    output = upscale_and_read("scene", bands=["B4", "B10", "qa_pixel"], scale=1)
    np.testing.assert_array_equal(output[2:], read_pixels(f"scene/{product_id}_QA_PIXEL.TIF"))


@pytest.mark.parametrize(
    ("sensor", "thermal_band", "resolution"),
    [("LT04", "B6", 15), ("LT05", "B6", 15), ("LE07", "B6_VCID_1", 7.5)],
)
def test_older_landsat_sensors_have_their_own_band_numbers(capsys, sensor, thermal_band, resolution):
    band_names = ["B1", "B2", "B3", thermal_band, "B7", *(["B8"] if sensor == "LE07" else [])]
    write_landsat("scene", sensor + LANDSAT_8[4:], band_names)
    output = get_info(capsys, shutil.make_archive("scene", "tar", ".", "scene"))["output"]
    assert (output["bands"], output["true_color"]) == (["B1", "B2", "B3", "B7"], [3, 2, 1])
    assert output["resolution"] == resolution


def test_landsat_4_mss_is_upscaled_with_its_own_band_names():
    write_landsat("scene", "LM04" + LANDSAT_8[4:], ["B1", "B2", "B3", "B4", "QA_PIXEL"])
    upscale_and_read("scene", bands=["nir09", "red", "green"])
    with rasterio.open("out.tif") as dataset:
        assert (dataset.descriptions, dataset.res, dataset.nodata) == (("B4", "B2", "B1"), (15, 15), 0)


def test_unselected_file_of_a_product_is_never_overwritten():
    write_landsat("scene", LANDSAT_8, ["B4", "QA_PIXEL"])
    with pytest.raises(rssr.RssrError, match="is an input"):
        rssr.upscale("scene", f"scene/{LANDSAT_8}_QA_PIXEL.TIF", overwrite=True)
    write_landsat("scene", "LC09" + LANDSAT_8[4:], ["B4"])
    with pytest.raises(rssr.RssrError, match="holds 2 products"):
        rssr.upscale("scene", "out.tif")


@pytest.mark.slow
def test_real_sentinel2_product(shared_data):
    (archive,) = (shared_data / "products").glob("S2A_*.zip")
    output = upscale_and_read(archive)
    with rasterio.open("out.tif") as dataset:
        assert (dataset.descriptions, dataset.res, dataset.offsets[0]) == (TEN_BANDS, (5, 5), -0.1)
    source = read_pixels(archive.parent / "sentinel2_bands/B11.tif")
    assert output[8].mean() == pytest.approx(source.mean() + 1000, abs=1)
    report = rssr.check(archive, models=["fast"])
    assert [item.band for item in report.fusion] == ["B05", "B06", "B07", "B8A", "B11", "B12"]
    assert min(item.gain_db for item in report.fusion) > 3


def test_real_landsat_product_takes_a_missing_georeference_from_its_metadata(shared_data, capsys):
    (archive,) = (shared_data / "products").glob("LC08_*.tar.gz")
    info = get_info(capsys, archive, "--scale", 1)
    assert (info["crs"], info["transform"]) == ("EPSG:32616", [15, 0, 543_982.5, 0, -15, 1_378_987.5])
    assert info["summary"] == "6 bands: 30 m becomes 15 m"
