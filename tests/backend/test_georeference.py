"""Transforms, GCPs, RPCs and geolocation arrays, and selection by bounds or window."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.crs import CRS
from rasterio.transform import Affine, rowcol, xy

import rssr

from ..rasters import make_test_image, write_raster
from .support import GCPS, RPCS, assert_downsamples_to, assert_pixels_close, upscale_and_read


def get_corners(dataset):
    rows, columns = [0, 0, dataset.height, dataset.height], [0, dataset.width] * 2
    return xy(dataset.transform, rows, columns, offset="ul")


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (40, 130), (130, 40), (65, 65)])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_output_size_is_scaled_exactly_with_same_corners(shape, scale):
    pixels = make_test_image(1, *shape)
    result = upscale_and_read(write_raster("in.tif", pixels), scale=scale, tile=64)
    assert result.shape == (1, shape[0] * scale, shape[1] * scale)
    assert result.mean() == pytest.approx(pixels.mean(), abs=1)
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as output:
        np.testing.assert_allclose(get_corners(output), get_corners(source), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("crs", "transform", "kind"),
    [
        ("EPSG:32633", Affine(8, 6, 500_000, 6, -8, 4_000_000), "Area"),
        ("EPSG:32633", Affine(10, 0, 500_000, 0, 10, 4_000_000), "Area"),
        ("EPSG:2263", Affine(2, 0, 900_000, 0, -7, 200_000), "Area"),
        ("EPSG:4326", Affine(1e-4, 0, -70, 0, -1e-4, -30), "Point"),
        ("+proj=laea +lat_0=12.3 +lon_0=45.6 +ellps=GRS80", Affine(30, 0, 0, 0, -30, 0), "Area"),
    ],
)
def test_crs_and_transform_are_preserved(crs, transform, kind):
    georeference = {"crs": crs, "transform": transform}
    write_raster(
        "in.tif",
        make_test_image(),
        georeference=georeference,
        on_open=lambda dataset: dataset.update_tags(AREA_OR_POINT=kind),
    )
    assert_downsamples_to(upscale_and_read("in.tif", scale=3), make_test_image(), 3)
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as output:
        assert (output.crs, output.tags()["AREA_OR_POINT"]) == (source.crs, kind)
        np.testing.assert_allclose(get_corners(output), get_corners(source), rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize("window", [None, (5, 9, 30, 20)])
@pytest.mark.parametrize("kind", ["gcps", "point gcps", "rpcs"])
def test_gcps_and_rpcs_map_coordinate_to_same_feature(kind, window):
    georeference = {"rpcs": RPCS} if kind == "rpcs" else {"gcps": GCPS, "crs": "EPSG:4326"}
    tags = {"AREA_OR_POINT": "Point"} if kind == "point gcps" else {}
    write_raster(
        "in.tif",
        make_test_image(),
        georeference=georeference,
        on_open=lambda dataset: dataset.update_tags(**tags),
    )
    rssr.upscale("in.tif", "out.tif", scale=3, window=window)

    def get_pixel_position(path):
        with rasterio.open(path) as dataset:
            assert dataset.transform.is_identity
            assert dataset.gcps[1] == (None if kind == "rpcs" else CRS.from_epsg(4326))
            return np.array(
                rowcol(dataset.rpcs or dataset.gcps[0], [15.011], [44.987], [0], op=float)
            ).ravel()

    corner = (window[1], window[0]) if window else (0, 0)
    np.testing.assert_allclose(
        get_pixel_position("out.tif"), (get_pixel_position("in.tif") - corner) * 3, atol=1e-3
    )


@pytest.mark.parametrize("georeference", [{"rpcs": RPCS}, {"gcps": GCPS, "crs": "EPSG:4326"}])
def test_bounds_use_map_coordinates_for_unrectified_raster(georeference):
    result = rssr.upscale(
        write_raster("in.tif", make_test_image(), georeference=georeference),
        "out.tif",
        bounds=(15.005, 44.985, 15.015, 44.995),
    )
    with rasterio.open("out.tif") as output:
        row, column = np.ravel(rowcol(output.rpcs or output.gcps[0], [15.01], [44.99], [0], op=float))
    assert result.width < 40
    assert (row, column) == pytest.approx((result.height / 2, result.width / 2), abs=1.1)


def test_geolocation_offsets_and_steps_are_scaled():
    arrays = {"X_DATASET": "x.tif", "PIXEL_OFFSET": 0, "PIXEL_STEP": 4, "LINE_OFFSET": 1, "LINE_STEP": 1}
    write_raster(
        "in.tif",
        make_test_image(),
        georeference={},
        on_open=lambda dataset: dataset.update_tags(ns="GEOLOCATION", **arrays),
    )
    rssr.upscale("in.tif", "out.tif", window=(3, 0, 20, 20))
    with rasterio.open("out.tif") as output:
        tags = output.tags(ns="GEOLOCATION")
    assert [float(tags[key]) for key in list(arrays)[1:]] == [-6, 8, 2, 2]


@pytest.mark.parametrize(
    ("domain", "tags"),
    [
        ("RPC", {"LINE_OFF": 1}),
        ("RPC", {**RPCS.to_gdal(), "LINE_OFF": "n/a"}),
        ("GEOLOCATION", {"LINE_STEP": "n/a"}),
    ],
)
def test_incomplete_georeference_domain_is_not_an_error(domain, tags):
    write_raster("in.tif", make_test_image())
    items = "".join(f'<MDI key="{key}">{value}</MDI>' for key, value in tags.items())
    Path("in.tif.aux.xml").write_text(
        f'<PAMDataset><Metadata domain="{domain}">{items}</Metadata></PAMDataset>'
    )
    assert_downsamples_to(upscale_and_read("in.tif"), make_test_image())


def test_world_file_becomes_output_transform():
    write_raster("in.png", make_test_image(), georeference={}, driver="PNG")
    Path("in.pgw").write_text("2\n0\n0\n-2\n101\n199\n")
    rssr.upscale("in.png", "out.tif")
    with rasterio.open("out.tif") as output:
        assert (output.transform, output.crs) == (Affine(1, 0, 100, 0, -1, 200), None)


def test_ungeoreferenced_source_gives_ungeoreferenced_output():
    rssr.upscale(write_raster("in.tif", make_test_image(), georeference={}), "out.tif", window=(4, 4, 9, 9))
    with rasterio.open("out.tif") as output:
        assert (output.transform.is_identity, output.crs, output.gcps[0], output.rpcs) == (
            True,
            None,
            [],
            None,
        )


@pytest.mark.parametrize(
    "bounds", [(500_104, 3_999_701, 500_396, 3_999_949), (500_400, 3_999_950, 500_100, 3_999_700)]
)
def test_bounds_in_any_order_snap_outward_and_equal_the_crop(bounds):
    full_output = upscale_and_read(write_raster("in.tif", make_test_image()), "whole.tif")
    assert_pixels_close(upscale_and_read("in.tif", bounds=bounds), full_output[:, 10:60, 20:80])
    with rasterio.open("out.tif") as output:
        assert tuple(output.bounds) == (500_100, 3_999_700, 500_400, 3_999_950)


def test_bounds_outside_the_raster_are_clipped():
    full_output = upscale_and_read(write_raster("in.tif", make_test_image()), "whole.tif")
    assert_pixels_close(
        upscale_and_read("in.tif", bounds=(-1e30, -1e30, 500_100, 1e30)), full_output[:, :, :20]
    )


@pytest.mark.parametrize(
    ("area", "cause"),
    [
        ({"bounds": (0, 0, 10, 10)}, "outside in.tif.*covers 500000 3999520 500560 4000000"),
        ({"bounds": (499_990, 3_999_900, 500_000, 3_999_950)}, "outside"),
        ({"bounds": (500_105, 3_999_900, 500_105, 3_999_950)}, "no area"),
        ({"window": (56, 0, 5, 5)}, "outside"),
    ],
)
def test_empty_or_disjoint_area_is_rejected(area, cause):
    with pytest.raises(rssr.RssrError, match=cause):
        rssr.upscale(write_raster("in.tif", make_test_image()), "out.tif", **area)
    assert not Path("out.tif").exists()
