"""--cutline: pixels outside the polygons are nodata, and those inside equal the uncut result."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from rasterio.warp import transform_geom

import rssr
from rssr.cli import run_command
from rssr.io.reader import FileSource
from rssr.pipeline import partitions

from ..rasters import UTM_GEOREFERENCE, make_test_image, read_pixels, read_valid_mask, write_raster
from .support import GCPS, assert_pixels_close, list_file_names, upscale_and_read

UTM = UTM_GEOREFERENCE["crs"]


def make_polygon(*rings_px):
    """Return the GeoJSON polygon in UTM whose rings have these (column, row) vertices."""
    rings = [
        [(500_000 + 10 * column, 4_000_000 - 10 * row) for column, row in [*ring, ring[0]]]
        for ring in rings_px
    ]
    return {"type": "Polygon", "coordinates": rings}


def make_box(left, top, right, bottom):
    return make_polygon([(left, top), (right, top), (right, bottom), (left, bottom)])


def write_geojson(geometries, crs=UTM, path="fields.geojson"):
    features = [{"type": "Feature", "properties": {}, "geometry": geometry} for geometry in geometries]
    declaration = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features, **declaration}))
    return path


def assert_is_cut(path, uncut_path, geometries):
    """Assert that `path` has the pixels of `uncut_path` whose centers lie in `geometries`, and no others."""
    with rasterio.open(path) as result, rasterio.open(uncut_path) as uncut:
        window = uncut.window(*result.bounds).round_offsets().round_lengths()
        inside = geometry_mask(geometries, uncut.shape, uncut.transform, invert=True)
    expected_valid = read_valid_mask(uncut_path) & inside
    index = (slice(None), *window.toslices())
    assert expected_valid[index].sum() == expected_valid.sum() > 0
    valid = read_valid_mask(path)
    np.testing.assert_array_equal(valid, expected_valid[index])
    assert_pixels_close(read_pixels(path)[valid], read_pixels(uncut_path)[index][valid])


FIELDS = [
    make_polygon(
        [(5.3, 4.1), (40.6, 9.2), (30.2, 35.7), (8.4, 28.9)], [(15.1, 15.1), (25.2, 15.4), (20.37, 25.1)]
    ),
    make_polygon([(28.1, 20.3), (50.4, 30.1), (44.2, 43.8)]),
]


@pytest.fixture
def scene():
    rssr.upscale(write_raster("scene.tif", make_test_image()), "uncut.tif")
    return "scene.tif"


@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("uint8", {}),
        ("uint8", {"nodata": 0}),
        ("int16", {"nodata": -9999}),
        ("float32", {}),
        ("uint8", {"mask": np.arange(48 * 56).reshape(48, 56) % 56 > 12}),
    ],
)
def test_inside_equals_the_uncut_result_and_outside_is_nodata(dtype, profile):
    pixels = make_test_image(dtype=dtype)
    pixels[:, 8:14, 10:30] = 0
    rssr.upscale(write_raster("scene.tif", pixels, **profile), "uncut.tif")
    result = rssr.upscale("scene.tif", "out.tif", cutline=write_geojson(FIELDS), tile=16)
    assert_is_cut("out.tif", "uncut.tif", FIELDS)
    with rasterio.open("out.tif") as output:
        assert output.bounds == (500_050, 3_999_560, 500_510, 3_999_960)
        assert output.shape == (result.height, result.width)
        assert dtype != "float32" or np.isnan(output.nodata)


def test_alpha_band_is_transparent_outside():
    pixels = np.concatenate([make_test_image(), np.full((1, 48, 56), 255, "uint8")])
    pixels[3, :, :12] = 0
    rssr.upscale(write_raster("scene.tif", pixels, photometric="rgb", alpha="yes"), "uncut.tif")
    alpha = upscale_and_read("scene.tif", cutline=write_geojson(FIELDS), tile=16)[3]
    inside = geometry_mask(FIELDS, (96, 112), Affine(5, 0, 500_000, 0, -5, 4_000_000), invert=True)
    expected = (read_pixels("uncut.tif")[3] * inside)[8:88, 10:102]
    np.testing.assert_array_equal(alpha, expected)
    np.testing.assert_array_equal(read_valid_mask("out.tif")[0], expected > 0)


@pytest.mark.parametrize("crs", [None, "urn:ogc:def:crs:OGC:1.3:CRS84", "urn:ogc:def:crs:EPSG::3857"])
def test_command_line_reprojects_geojson(scene, crs):
    geometries = [transform_geom(UTM, crs or "EPSG:4326", field) for field in FIELDS]
    assert (
        run_command(["upscale", scene, "-o", "out.tif", "--cog", "--cutline", write_geojson(geometries, crs)])
        == 0
    )
    assert_is_cut("out.tif", "uncut.tif", FIELDS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_geojson_is_read_in_any_common_encoding(scene, encoding):
    path = Path(write_geojson(FIELDS))
    path.write_text(path.read_text().replace("{}", '{"name": "M\u00fchle"}'), encoding)
    rssr.upscale(scene, "out.tif", cutline=path)
    assert_is_cut("out.tif", "uncut.tif", FIELDS)


def test_polygon_across_the_antimeridian_is_read_in_both_halves():
    transform = Affine(100, 0, 831_000, 0, -100, 4800)  # 180 degrees lies at column 30.
    write_raster("scene.tif", make_test_image(1), crs="EPSG:32660", transform=transform)
    halves = [[[(x, -1), (x + 1, -1), (x + 1, 1), (x, 1)]] for x in (179, -180)]
    result = rssr.upscale("scene.tif", "out.tif", cutline={"type": "MultiPolygon", "coordinates": halves})
    assert result.width == 112 and read_valid_mask("out.tif").all()


def test_long_edge_follows_its_parallel_in_a_projected_raster():
    transform = Affine(4000, 0, 400_000, 0, -100, 6_654_000)
    rssr.upscale(write_raster("scene.tif", make_test_image(1), transform=transform), "uncut.tif")
    hemisphere = [(-180, 60), (180, 60), (180, -90), (-180, -90)]
    rssr.upscale("scene.tif", "out.tif", cutline={"type": "Polygon", "coordinates": [hemisphere]})
    ring = [(longitude, 60) for longitude in np.linspace(12, 18, 2000)] + [(18, 59), (12, 59), (12, 60)]
    inside = transform_geom("EPSG:4326", UTM, {"type": "Polygon", "coordinates": [ring]})
    with rasterio.open("out.tif") as result:
        expected = geometry_mask([inside], result.shape, result.transform, invert=True)
    errors_per_column = (read_valid_mask("out.tif")[0] != expected).sum(axis=0)
    assert np.ptp(expected.sum(axis=0)) > 20 and errors_per_column.max() <= 1


def test_python_objects_are_accepted(scene):
    geographic = [transform_geom(UTM, "EPSG:4326", field) for field in FIELDS]
    mercator = {"type": "GeometryCollection", "geometries": transform_geom(UTM, "EPSG:3857", FIELDS)}
    for cutline in (
        geographic,
        [SimpleNamespace(__geo_interface__=field) for field in FIELDS],
        SimpleNamespace(__geo_interface__=mercator, crs="EPSG:3857"),
    ):
        rssr.upscale(scene, "out.tif", cutline=cutline, overwrite=True)
        assert_is_cut("out.tif", "uncut.tif", FIELDS)


def test_raster_with_gcps_is_cut():
    write_raster("scene.tif", make_test_image(1), georeference={"gcps": GCPS, "crs": "EPSG:4326"})
    ring = [(15 + column / 1000 + row / 9000, 45 - row / 1000) for column, row in [(8, 8), (40, 8), (8, 24)]]
    rssr.upscale("scene.tif", "out.tif", cutline={"type": "Polygon", "coordinates": [ring]})
    valid = read_valid_mask("out.tif")
    assert (valid.shape, valid.sum()) == ((1, 32, 64), 32 * 32)


def write_ogr_layer(path, layer, geometries):
    pyogrio, shapely = pytest.importorskip("pyogrio"), pytest.importorskip("shapely")
    shapes = [shapely.geometry.shape(transform_geom(UTM, "EPSG:3035", geometry)) for geometry in geometries]
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), [], [], layer=layer, geometry_type="Polygon", crs="EPSG:3035"
    )


def test_geopackage_and_shapefile_are_read(scene):
    write_ogr_layer("fields.shp", None, FIELDS)
    write_ogr_layer("farm.gpkg", "barns", [make_box(0, 0, 5, 5)])
    write_ogr_layer("farm.gpkg", "fields", FIELDS)
    for cutline in (Path("fields.shp"), "farm.gpkg|layername=fields"):
        rssr.upscale(scene, "out.tif", cutline=cutline, overwrite=True)
        assert_is_cut("out.tif", "uncut.tif", FIELDS)
    Path("fields.prj").unlink()
    Path("damaged.gpkg").write_bytes(Path("farm.gpkg").read_bytes()[:3000])
    for cutline, message in {
        "farm.gpkg": "several polygon layers .barns, fields",
        "farm.gpkg|layername=roads": "cannot be read.*roads",
        "fields.shp": "declares no CRS",
        "damaged.gpkg": "cannot be read",
    }.items():
        with pytest.raises(rssr.RssrError, match=message):
            rssr.upscale(scene, "refused.tif", cutline=cutline)


def test_missing_pyogrio_is_named(scene, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    Path("fields.gpkg").touch()
    with pytest.raises(rssr.RssrError, match=r'needs pyogrio.*"vector" extra'):
        rssr.upscale(scene, "out.tif", cutline="fields.gpkg")


def test_area_is_the_intersection_with_the_window(scene):
    result = rssr.upscale(scene, "out.tif", cutline=[make_box(-20, 10, 30, 99)], window=(10, 0, 40, 40))
    assert (result.width, result.height) == (40, 60)
    assert read_valid_mask("out.tif").all()


def test_tiles_outside_are_not_read(monkeypatch):
    write_raster("scene.tif", np.tile(make_test_image(1, 128, 128), (1, 12, 12)), tiled=True)
    windows, read, fractions = [], FileSource.read, []
    monkeypatch.setattr(FileSource, "read", lambda self, window: windows.append(window) or read(self, window))

    def record_progress(fraction):
        fractions.append(fraction)

    fields = [make_box(0, 0, 20, 20), make_box(1500, 0, 1520, 20), make_box(1500, 1500, 1520, 1520)]
    rssr.upscale("scene.tif", "out.tif", cutline=fields, tile=64, on_progress=record_progress)
    assert sum(window.pixel_count for window in windows) < 0.25 * 1520**2
    assert read_valid_mask("out.tif").sum() == 3 * 40 * 40
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_partitions_are_cut_and_belong_to_one_cutline(scene, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_PX", 16)
    fields = [make_box(40, 0, 56, 10), make_box(0, 30.2, 20.1, 48)]  # The first partition lies outside.
    rssr.upscale(scene, "out.vrt", cutline=fields)
    assert_is_cut("out.vrt", "uncut.tif", fields)
    Path("out.vrt").unlink()
    for cutline in (None, [make_box(0, 0, 56, 48)]):
        with pytest.raises(rssr.RssrError, match="partitions made from another"):
            rssr.upscale(scene, "out.vrt", cutline=cutline)


@pytest.mark.slow
def test_dask_workers_apply_the_cutline(scene, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(partitions, "PARTITION_PX", 32)
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster:
        rssr.upscale(scene, "out.vrt", cutline=FIELDS, scheduler=cluster.scheduler_address)
    assert_is_cut("out.vrt", "uncut.tif", FIELDS)


@pytest.mark.parametrize("scale", [1, 2])
def test_fused_stack_is_cut(scale):
    pixels = make_test_image(3, 48, 56, "uint16", 300, 4000)
    coarse_transform = Affine(20, 0, 500_000, 0, -20, 4_000_000)
    stack = [
        write_raster("fine.tif", pixels[:2]),
        write_raster("coarse.tif", pixels[2:, ::2, ::2], transform=coarse_transform),
    ]
    rssr.upscale(stack, "uncut.tif", scale=scale)
    rssr.upscale(stack, "out.tif", scale=scale, cutline=FIELDS, tile=16)
    assert_is_cut("out.tif", "uncut.tif", FIELDS)


@pytest.mark.slow
def test_uncertainty_is_cut(scene, stochastic_model):
    options = {"model": stochastic_model, "samples": 2, "steps": 1, "uncertainty": "deviation.tif"}
    rssr.upscale(scene, "out.tif", cutline=make_polygon([(4, 4), (20, 4), (4, 12)]), **options)
    np.testing.assert_array_equal(read_valid_mask("deviation.tif"), read_valid_mask("out.tif"))


@pytest.mark.parametrize(
    ("cutline", "message"),
    [
        ("missing.geojson", "cannot be read .(No such file|File not found).*missing.geojson"),
        ({"type": "Point", "coordinates": [15, 36]}, "has no polygon"),
        ({"type": "Polygon"}, "no member 'coordinates'"),
        (3, "type int is not a geometry"),
        (make_box(100, 100, 120, 120), "lies outside"),
        ({"type": "Polygon", "coordinates": [[(-100, 0), (-90, 0), (-90, 9)]]}, "lies outside"),
        ({**FIELDS[0], "crs": {"type": "name", "properties": {"name": "nonsense"}}}, "cannot be read"),
    ],
)
def test_unusable_cutline_is_refused(cutline, message):
    with pytest.raises(rssr.RssrError, match=message):
        rssr.upscale(write_raster("scene.tif", make_test_image()), "out.tif", cutline=cutline)
    assert list_file_names() == ["scene.tif"]


def test_cutline_and_raster_need_a_crs(scene):
    with pytest.raises(rssr.RssrError, match="declares no CRS"):
        rssr.upscale(scene, "out.tif", cutline=write_geojson(FIELDS, crs=None))
    with pytest.raises(rssr.RssrError, match="has no CRS"):
        rssr.upscale(
            write_raster("plain.tif", make_test_image(), crs=None), "out.tif", cutline=write_geojson(FIELDS)
        )
