"""rssr.upscale_xarray on the objects that rioxarray, odc-stac and stackstac create from local files."""

import pickle
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

import rssr

from ..rasters import UTM_GEOREFERENCE, make_test_image, write_raster
from .support import GCPS, assert_pixels_close, upsample_nearest, upscale_and_read

xr = pytest.importorskip("xarray")
rioxarray = pytest.importorskip("rioxarray")
da = pytest.importorskip("dask.array")

FINE_TRANSFORM = Affine(5, 0, 500_000, 0, -5, 4_000_000)
BAND_RATIOS = {"red": 1, "nir": 1, "swir16": 2, "scl": 2}


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def scene():
    pixels = make_test_image(3, 60, 72, "uint16", 300, 4000)
    pixels[:, :9, :13] = 0
    write_raster("scene.tif", pixels, nodata=0)
    with rioxarray.open_rasterio("scene.tif") as array:
        yield array


@pytest.fixture
def items():
    """Two STAC items, each with two 10 m bands, a 20 m band and a 20 m class band."""
    pystac = pytest.importorskip("pystac")
    items = []
    for day in (1, 2):
        item = pystac.Item(
            f"day{day}", None, None, datetime(2024, 6, day), {"proj:epsg": 32633, "proj:code": "EPSG:32633"},
            stac_extensions=["https://stac-extensions.github.io/projection/v1.1.0/schema.json"],
        )  # fmt: skip
        for (name, ratio), band in zip(
            BAND_RATIOS.items(), make_test_image(4, 96, 96, "uint16", 300, 4000, day)
        ):
            band = band.reshape(1, 96 // ratio, ratio, -1, ratio).mean((2, 4)).astype("uint16")
            band = (band // 400 + 1).astype("uint8") if name == "scl" else band
            transform = Affine(10 * ratio, 0, 500_000, 0, -10 * ratio, 4_000_000)
            path = write_raster(Path(f"{day}_{name}.tif").absolute(), band, transform=transform, nodata=0)
            fields = {
                "proj:shape": list(band.shape[1:]),
                "proj:transform": list(transform)[:6],
                "raster:bands": [{"data_type": str(band.dtype), "nodata": 0}],
            }
            item.add_asset(name, pystac.Asset(str(path), None, None, "image/tiff", ["data"], fields))
        item.stac_extensions.append("https://stac-extensions.github.io/raster/v1.1.0/schema.json")
        items.append(item)
    return items


def test_rioxarray_result_equals_the_file_result(scene):
    scene.attrs["title"] = "A scene"
    result = rssr.upscale_xarray(scene)
    np.testing.assert_array_equal(result, upscale_and_read("scene.tif"))
    with rioxarray.open_rasterio("out.tif") as expected:
        xr.testing.assert_equal(result, expected)
    assert (result.rio.crs, result.rio.nodata, result.attrs["title"]) == (scene.rio.crs, 0, "A scene")
    assert result.rio.transform() == result.rio.transform(recalc=True) == FINE_TRANSFORM
    assert "source" not in result.encoding and "estimated" in result.attrs["RSSR_NOTE"]
    assert scene.rio.transform() == UTM_GEOREFERENCE["transform"] and "RSSR_NOTE" not in scene.attrs
    result.rio.to_raster("written.tif")
    with rasterio.open("written.tif") as written:
        assert (written.transform, written.crs, written.nodata) == (FINE_TRANSFORM, scene.rio.crs, 0)


@pytest.mark.parametrize("dimensions", [("y", "x", "band"), ("x", "band", "y")])
def test_dimension_order_is_kept(scene, dimensions):
    result = rssr.upscale_xarray(scene.transpose(*dimensions), scale=3)
    xr.testing.assert_identical(result, rssr.upscale_xarray(scene, scale=3).transpose(*dimensions))


def test_selection_keeps_its_extent(scene):
    selection = scene.isel(band=0, x=slice(5, 50), y=slice(50, 3, -1))
    result = rssr.upscale_xarray(selection, scale=3)
    assert result.dims == ("y", "x")
    np.testing.assert_allclose(
        result.rio.bounds(recalc=True), selection.rio.bounds(recalc=True), rtol=0, atol=1e-6
    )


def test_masked_input_gives_nan_and_keeps_its_encoding(scene):
    with rioxarray.open_rasterio("scene.tif", masked=True) as masked:
        result = rssr.upscale_xarray(masked)
    np.testing.assert_array_equal(np.isnan(result), upsample_nearest(scene.values == 0))
    assert (result.rio.encoded_nodata, result.rio.crs) == (0, scene.rio.crs)


def test_rotated_grid_keeps_its_position():
    transform = Affine(8, 6, 500_000, 6, -8, 4_000_000)
    rssr.upscale(write_raster("rotated.tif", make_test_image(1), transform=transform), "out.tif")
    with rioxarray.open_rasterio("rotated.tif") as source, rioxarray.open_rasterio("out.tif") as expected:
        result = rssr.upscale_xarray(source)
        assert result.rio.transform().almost_equals(expected.rio.transform())
        xr.testing.assert_allclose(result, expected, rtol=0, atol=1e-6)


def test_class_and_non_spatial_variables_are_not_interpolated(scene):
    classes = scene[0].drop_vars("band") // 500
    dataset = xr.Dataset(
        {
            "image": scene,
            "SCL": classes,
            "cover": classes.assign_attrs(flag_values=[1, 2]),
            "is_wet": classes > 3,
        },
        attrs={"title": "A dataset"},
    ).assign(gain=("band", [1.0, 2.0, 3.0]))
    result = rssr.upscale_xarray(dataset)
    for name in ("SCL", "cover", "is_wet"):
        np.testing.assert_array_equal(result[name], upsample_nearest(dataset[name].values), strict=True)
    np.testing.assert_array_equal(result.image, rssr.upscale_xarray(scene))
    assert (result.gain.values.tolist(), result.attrs["title"]) == ([1, 2, 3], "A dataset")


def test_cf_cell_bounds_are_subdivided(scene):
    dataset = scene.to_dataset(name="image").assign(x_bounds=scene.x + xr.Variable("edge", [-5.0, 5.0]))
    dataset.x.attrs["bounds"] = "x_bounds"
    bounds = rssr.upscale_xarray(dataset).x_bounds.values
    np.testing.assert_allclose(bounds[:2] - 500_000, [[0, 5], [5, 10]], atol=1e-6)


def test_unnamed_class_map_is_recognized_by_its_values():
    classes = np.random.default_rng(0).choice([10, 20, 40, 80, 95], (12, 12)).astype("uint8")
    array = xr.DataArray(upsample_nearest(classes, 7), dims=("lat", "lon"))
    np.testing.assert_array_equal(rssr.upscale_xarray(array), upsample_nearest(array.values))


@pytest.mark.slow
def test_odc_stac_dataset_is_fused_and_keeps_its_geobox(items):
    odc_stac = pytest.importorskip("odc.stac")
    dataset = odc_stac.load(
        items, resolution=10, crs="EPSG:32633", x=(500_000, 500_960), y=(3_999_040, 4_000_000)
    )
    result = rssr.upscale_xarray(dataset)
    assert result.odc.geobox == dataset.odc.geobox.zoom_to(resolution=5)
    assert (result.rio.transform(), result.red.odc.nodata) == (FINE_TRANSFORM, 0)
    np.testing.assert_array_equal(result.time, dataset.time)
    np.testing.assert_array_equal(result.scl, upsample_nearest(dataset.scl.values), strict=True)
    expected = upscale_and_read(["2_red.tif", "2_nir.tif", "2_swir16.tif"])
    assert_pixels_close(result[["red", "nir", "swir16"]].isel(time=1).to_dataarray().values, expected)


@pytest.mark.parametrize(("xy_coords", "first_x"), [("topleft", 500_000), ("center", 500_002.5)])
def test_stackstac_array_keeps_its_coordinate_convention(items, xy_coords, first_x):
    stackstac = pytest.importorskip("stackstac")
    # stackstac's default GDAL options can outlive its reads, and hide sidecar files from later tests.
    options = {
        "epsg": 32633,
        "xy_coords": xy_coords,
        "rescale": False,
        "gdal_env": stackstac.rio_env.LayeredEnv({}),
    }
    array = stackstac.stack(items[:1], resolution=10, **options)
    result = rssr.upscale_xarray(array)
    expected = stackstac.stack(items[:1], resolution=5, **options)
    assert isinstance(result.data, da.Array) and result.x[0] == first_x
    assert result.coords.to_dataset().equals(expected.coords.to_dataset())
    assert {key: result.attrs[key] for key in expected.attrs} == expected.attrs
    np.testing.assert_array_equal(result.sel(band="scl"), expected.sel(band="scl"))


@pytest.mark.parametrize("is_replicated", [False, True])
def test_lazy_result_equals_the_eager_one(is_replicated):
    pixels = make_test_image(3, 90, 330, "uint16", 300, 4000)
    if is_replicated:
        pixels[2] = upsample_nearest(pixels[2, ::2, ::2])
    pixels[:, 30:50, 150:171] = 0
    array = xr.DataArray(pixels, dims=("band", "y", "x"), attrs={"nodata": 0})
    lazy = rssr.upscale_xarray(array.chunk(band=1, y=45, x=(7, 154, 169)))
    assert lazy.data.npartitions > 1
    assert_pixels_close(pickle.loads(pickle.dumps(lazy)).values, rssr.upscale_xarray(array).values)


def test_lazy_input_is_only_sampled():
    chunk, computed_indexes = make_test_image(2, 256, 256), []

    def read_chunk(block_id):
        computed_indexes.append(block_id)
        return chunk

    chunks = ((2,), (256,) * 40, (256,) * 40)
    values = da.map_blocks(read_chunk, chunks=chunks, meta=np.empty((0, 0, 0), "uint8"))
    result = rssr.upscale_xarray(xr.DataArray(values, dims=("band", "y", "x")))
    assert result.shape == (2, 20480, 20480)
    assert len(computed_indexes) == len(set(computed_indexes)) <= 32
    computed_indexes.clear()
    assert result[:, :10, :10].values.std() > 0
    assert len(computed_indexes) == 4


@pytest.mark.slow
def test_lazy_result_computes_on_a_distributed_cluster(scene):
    distributed = pytest.importorskip("distributed")
    lazy = rssr.upscale_xarray(scene.load().chunk(x=40))
    with distributed.Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        assert_pixels_close(client.compute(lazy.data).result(), upscale_and_read("scene.tif"))


def test_nodata_keyword_overrides_the_attributes(scene):
    del scene.attrs["_FillValue"]
    result = rssr.upscale_xarray(scene, nodata=0)
    np.testing.assert_array_equal(result, upscale_and_read("scene.tif"))
    assert result.rio.nodata == 0


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda scene: scene.values, "type ndarray"),
        (lambda scene: scene.rename(x="column"), "spatial pair"),
        (lambda scene: scene.isel(x=[0, 1, 2, 5, 6]), "'x' is unevenly spaced"),
        (lambda scene: scene.isel(band=[]), "at least one pixel"),
        (lambda scene: scene * 1j, "amplitude"),
        (lambda scene: scene.rio.write_gcps(GCPS, "EPSG:4326"), "GCPs"),
    ],
)
def test_unusable_input_is_refused(scene, convert, message):
    with pytest.raises(rssr.RssrError, match=message):
        rssr.upscale_xarray(convert(scene))
