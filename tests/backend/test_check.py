"""`rssr check`: the reduced-resolution test and its report."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import rssr
from rssr.core.resampling import upsample_bicubic
from rssr.inference.bundle import load_bundle
from rssr.io.reader import FileSource

from ..rasters import UTM_GEOREFERENCE, make_test_image, make_urban_image, read_pixels, write_raster
from .support import downsample_average, parse_events, run_cli

FAST_MODEL_ONLY = {"models": ["fast"]}


def copy_bundle_with_cost(core_seconds_per_megapixel):
    """Copy the default bundle, set the cost in its manifest, and return its directory."""
    directory = shutil.copytree(load_bundle("fast").directory, Path(f"cost{core_seconds_per_megapixel}"))
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["core_seconds_per_megapixel"] = core_seconds_per_megapixel
    (directory / "manifest.json").write_text(json.dumps(manifest))
    return directory


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_gain_equals_psnr_gain_of_upscaling_the_downsampled_raster(scale):
    pixels = make_test_image(height=240, width=240)
    report = rssr.check(write_raster("in.tif", pixels), scale=scale, **FAST_MODEL_ONLY)
    low_res = np.rint(downsample_average(pixels, scale)).astype(np.uint8)
    inner = np.s_[:, 2 * scale : -2 * scale, 2 * scale : -2 * scale]
    results = upsample_bicubic(low_res, scale), rssr.upscale_array(low_res, scale=scale)
    bicubic, restored = (np.square(result - pixels.astype(float))[inner].mean((1, 2)) for result in results)
    (model_report,) = report.models
    assert model_report.gain_db == pytest.approx(np.mean(10 * np.log10(bicubic / restored)), abs=0.01)
    assert model_report.sample_px == 240**2
    spectra = [
        image[inner] / np.linalg.norm(image[inner].astype(float), axis=0) for image in (results[1], pixels)
    ]
    angle_deg = np.degrees(np.arccos((spectra[0] * spectra[1]).sum(0).clip(max=1))).mean()
    assert model_report.spectral_angle_deg == pytest.approx(angle_deg, abs=0.005)
    result = rssr.upscale("in.tif", "out.tif", scale=scale)
    assert (report.blur_px, report.noise) == (result.blur_px, result.noise)


@pytest.mark.parametrize(
    "area", [{"window": (20, 10, 120, 100)}, {"bounds": (500_200, 3_998_900, 501_400, 3_999_900)}]
)
def test_report_for_an_area_equals_report_for_the_cropped_raster(area):
    pixels = make_test_image(height=160, width=160)
    actual = rssr.check(write_raster("in.tif", pixels), **area, **FAST_MODEL_ONLY)
    expected = rssr.check(write_raster("crop.tif", pixels[:, 10:110, 20:140]), **FAST_MODEL_ONLY)
    assert (actual.blur_px, actual.models[0].gain_db) == (expected.blur_px, expected.models[0].gain_db)


def test_no_model_is_recommended_for_white_noise():
    report = rssr.check(
        write_raster("in.tif", np.random.default_rng(0).normal(size=(1, 200, 200))), **FAST_MODEL_ONLY
    )
    assert report.models[0].gain_db < 0.1
    assert (report.recommended, report.models[0].spectral_angle_deg) == (None, None)
    assert "No model beats bicubic" in report.text


def test_slow_model_is_ranked_on_a_smaller_shared_sample():
    source = write_raster("in.tif", make_test_image(height=1024, width=1024))
    report = rssr.check(source, models=[copy_bundle_with_cost(1000), "fast", copy_bundle_with_cost(40)])
    assert [entry.model for entry in report.models] == ["fast", "cost40", "cost1000"]
    fast_sample_px, medium_sample_px, min_sample_px = (entry.sample_px for entry in report.models)
    assert fast_sample_px > 2 * medium_sample_px > 20 * min_sample_px
    assert medium_sample_px / 4 * 40e-6 <= 3
    assert [entry.lead_db for entry in report.models] == pytest.approx([0, 0, 0], abs=0.001)
    assert report.recommended == "fast"


def test_nodata_pixels_are_excluded_from_scores():
    pixels, reports = make_urban_image(side_px=200).astype("float32"), []
    for nodata in (-9999, np.nan):
        pixels[:, :70, 31:], pixels[1, 150, 150] = nodata, nodata
        reports.append(rssr.check(write_raster("in.tif", pixels, nodata=nodata), **FAST_MODEL_ONLY).models[0])
    assert reports[0].gain_db == reports[1].gain_db
    assert reports[0].spectral_angle_deg == reports[1].spectral_angle_deg
    valid_only_report = rssr.check(write_raster("valid.tif", pixels[:, 70:]), **FAST_MODEL_ONLY).models[0]
    assert reports[0].gain_db == pytest.approx(valid_only_report.gain_db, abs=0.3)


def test_small_valid_region_in_large_raster_is_scored(sample_raster_directory):
    profile = {"width": 9000, "height": 9000, "count": 1, "dtype": "uint8", "nodata": 0, **UTM_GEOREFERENCE}
    with rasterio.open("in.tif", "w", tiled=True, sparse_ok=True, **profile) as dataset:
        dataset.write(
            read_pixels(sample_raster_directory / "0.tif")[:1, :90, :90], window=((4200, 4290), (310, 400))
        )
    report = rssr.check("in.tif", models=["fast", copy_bundle_with_cost(1000)])
    assert min(entry.gain_db for entry in report.models) > 0.3


def test_pixels_read_are_bounded_for_a_huge_raster(monkeypatch):
    write_raster("cell.tif", make_test_image(1, 2000, 2000))
    band = (
        '<VRTRasterBand dataType="Byte"><SimpleSource>'
        '<SourceFilename relativeToVRT="1">cell.tif</SourceFilename>'
        '<SrcRect xOff="0" yOff="0" xSize="2000" ySize="2000"/>'
        '<DstRect xOff="0" yOff="0" xSize="50000" ySize="50000"/></SimpleSource></VRTRasterBand>'
    )
    Path("in.vrt").write_text(f'<VRTDataset rasterXSize="50000" rasterYSize="50000">{band * 40}</VRTDataset>')
    original_read, tiles = FileSource.read, []
    monkeypatch.setattr(
        FileSource, "read", lambda *arguments: tiles.append(original_read(*arguments)) or tiles[-1]
    )
    (model_report,) = rssr.check("in.vrt", **FAST_MODEL_ONLY).models
    assert sum(pixels.values.size for pixels in tiles) < 25e6
    assert model_report.sample_px <= 12 * 256**2


@pytest.mark.parametrize("pixels", [np.full((1, 90, 90), 7, np.uint8), make_test_image(height=20)])
def test_constant_or_tiny_raster_is_rejected(pixels):
    with pytest.raises(rssr.RssrError, match=r"no detail to test .*in\.tif"):
        rssr.check(write_raster("in.tif", pixels), **FAST_MODEL_ONLY)


def test_cli_report_matches_api_and_comparison_image_never_replaces_a_file(sample_raster_directory):
    source = write_raster("in.png", read_pixels(sample_raster_directory / "0.tif"), driver="PNG")
    process = run_cli("check", source, "--model", "fast", "--sheet", "sheet.png", "--json")
    (event,), report = parse_events(process.stdout, "check"), rssr.check(source, **FAST_MODEL_ONLY)
    assert event["models"][0]["gain_db"] == report.models[0].gain_db > 0.3
    assert (event["recommended"], event["sheet"]) == ("fast", str(Path("sheet.png").absolute()))
    assert "reduced-resolution test" in event["caveat"]
    assert event["verdict"] in event["text"]
    comparison_image = np.asarray(Image.open("sheet.png"), float)[22:]
    _, bicubic, restored, reference = (
        comparison_image[:, left : left + 288] for left in range(0, 4 * 292, 292)
    )
    assert 0 < np.square(restored - reference).mean() < np.square(bicubic - reference).mean()
    with pytest.raises(rssr.RssrError, match="already exists"):
        rssr.check(source, sheet="sheet.png")
    with pytest.raises(rssr.RssrError, match="is an input"):
        rssr.check(source, sheet=source, overwrite=True)
