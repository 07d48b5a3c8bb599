"""A run never replaces a file that its source reads, nor removes a sidecar of another raster."""

import gzip
import json
import tarfile
import zipfile
from pathlib import Path

import pytest
import rasterio
import rasterio.shutil

import rssr

from ..rasters import UTM_GEOREFERENCE, make_test_image, write_raster, write_vrt
from .support import list_file_names

WORLD_FILE = "2\n0\n0\n-2\n101\n199\n"
STATISTICS_PAM = (
    '<PAMDataset><PAMRasterBand band="1"><Metadata><MDI key="STATISTICS_MEAN">3</MDI></Metadata>'
    "</PAMRasterBand></PAMDataset>"
)


def read_files():
    return {
        path: path.read_bytes()
        for path in Path().rglob("*")
        if path.is_file() and path.suffix != ".properties"
    }


def assert_rejected(source, destination, message):
    original_files = read_files()
    with pytest.raises(rssr.RssrError, match=message):
        rssr.upscale(source, destination, overwrite=True)
    assert read_files() == original_files


def skip_without_symlinks():
    if not Path("link.tif").is_symlink():
        pytest.skip("Wine reports success without creating a symbolic link")


@pytest.fixture
def nested_sources():
    """Write in.tif and containers of it. Archives end in .tif, so that they are valid output names."""
    content = Path(write_raster("in.tif", make_test_image(1))).read_bytes()
    Path("sub").mkdir()
    Path("link.tif").symlink_to("in.tif")
    Path("gzip.tif").write_bytes(gzip.compress(content))
    with zipfile.ZipFile("zip.tif", "w") as archive:
        archive.write("in.tif")
    with tarfile.open("tar.tif", "w") as archive:
        archive.add("gzip.tif")
    Path("link.zip").symlink_to("zip.tif")
    for name, member in {
        "inner.vrt": "in.tif",
        "outer.vrt": "inner.vrt",
        "vrt.tif": "in.tif",
        "over_renamed.vrt": "vrt.tif",
        "over_subdataset.vrt": "GTIFF_DIR:1:in.tif",
        "over_url.vrt": "vrt://inner.vrt?bands=1",
        "over_archive.vrt": "/vsigzip/gzip.tif",
    }.items():
        write_vrt(name, 56, 48, ("Byte", member, ""))
    Path("sparse.xml").write_text(
        f'<VSISparseFile><Length>{len(content)}</Length><SubfileRegion><Filename relative="1">in.tif'
        "</Filename><DestinationOffset>0</DestinationOffset><SourceOffset>0</SourceOffset>"
        f"<RegionLength>{len(content)}</RegionLength></SubfileRegion></VSISparseFile>"
    )
    left, top = UTM_GEOREFERENCE["transform"].c, UTM_GEOREFERENCE["transform"].f
    ring = [(left + x, top - y) for x, y in [(0, 0), (560, 0), (560, 480), (0, 480), (0, 0)]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "properties": {"location": "in.tif"}, "geometry": geometry}
    crs = {"type": "name", "properties": {"name": UTM_GEOREFERENCE["crs"]}}
    Path("index.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": [feature]})
    )
    rasterio.shutil.copy("in.tif", "array.zarr", driver="Zarr")
    Path("array.zarr/array/member.tif").write_bytes(content)


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("in.tif", "sub/../in.tif"),
        ("link.tif", "in.tif"),
        ("in.tif", "link.tif"),
        ("GTIFF_DIR:1:in.tif", "in.tif"),
        ("DERIVED_SUBDATASET:AMPLITUDE:outer.vrt", "in.tif"),
        ("outer.vrt", "in.tif"),
        ("outer.vrt", "inner.vrt"),
        ("over_renamed.vrt", "in.tif"),
        ("over_subdataset.vrt", "in.tif"),
        ("over_url.vrt", "in.tif"),
        ("over_archive.vrt", "gzip.tif"),
        ("vrt://outer.vrt?bands=1", "in.tif"),
        ("/vsisubfile/0_0,in.tif", "in.tif"),
        ("/vsicached?file=in.tif", "in.tif"),
        ("/vsisparse/sparse.xml", "in.tif"),
        ("/vsigzip/gzip.tif", "gzip.tif"),
        ("/vsizip/{zip.tif}/in.tif", "zip.tif"),
        ("zip://./link.zip!in.tif", "zip.tif"),
        ("/vsigzip//vsitar/{tar.tif}/gzip.tif", "tar.tif"),
        ("GTIFF_DIR:1:/vsizip/{/vsisubfile/0_0,zip.tif}/in.tif", "zip.tif"),
        ("GTI:index.geojson", "in.tif"),
        ("array.zarr", "array.zarr/array/member.tif"),
        ('ZARR:"array.zarr":/array', "array.zarr/array/member.tif"),
    ],
)
def test_file_read_by_source_is_never_replaced(nested_sources, source, destination):
    if "link." in source + destination:
        skip_without_symlinks()
    assert_rejected(source, destination, "is an input")


def test_file_named_like_an_archive_member_can_be_replaced(nested_sources):
    skip_without_symlinks()
    assert rssr.upscale("/vsizip/link.zip/in.tif", "in.tif", overwrite=True).width == 112


def test_sidecars_of_replaced_output_are_removed_only_at_commit():
    old_names = ["out.tfw", "out.tif", "out.tif.aux.xml", "out.tif.msk", "out.tif.ovr", "out.RPB"]
    for name in old_names:
        Path(name).write_text("old")
    listings = []
    source = write_raster("in.tif", make_test_image())
    rssr.upscale(source, "out.tif", overwrite=True, on_progress=lambda _: listings.append(list_file_names()))
    assert set(old_names) < set(listings[0])
    assert list_file_names() == ["in.tif", "out.tif"]


@pytest.mark.parametrize("output_exists", [False, True])
@pytest.mark.parametrize("source", ["map.tiff", "in.tif"])
def test_world_file_of_raster_with_same_stem_is_preserved(source, output_exists):
    for name in ["map.tiff", "in.tif"] + ["map.tif"] * output_exists:
        write_raster(name, make_test_image())
    Path("map.tfw").write_text(WORLD_FILE)
    rssr.upscale(source, "map.tif", overwrite=output_exists)
    assert Path("map.tfw").read_text() == WORLD_FILE
    with rasterio.open("map.tif") as output:
        assert output.res == (5, 5)


def test_source_georeferenced_by_world_file_keeps_it():
    write_raster("map.tiff", make_test_image(), georeference={})
    Path("map.tfw").write_text(WORLD_FILE)
    rssr.upscale("map.tiff", "map.tif")
    with rasterio.open("map.tiff") as source, rasterio.open("map.tif") as output:
        assert (source.res, output.res) == ((2, 2), (1, 1))


@pytest.mark.parametrize("name", ["out.tfw", "out.tif.aux.xml"])
def test_harmless_sidecar_without_an_output_is_preserved(name):
    content = WORLD_FILE if name == "out.tfw" else STATISTICS_PAM
    Path(name).write_text(content)
    rssr.upscale(write_raster("in.tif", make_test_image()), "out.tif", overwrite=True)
    assert Path(name).read_text() == content


@pytest.mark.parametrize("name", ["out.RPB", "out_rpc.txt", "out.tif.aux.xml", "out.tif.ovr", "out.tif.msk"])
def test_sidecar_that_would_override_a_new_output_is_rejected(name):
    Path(name).write_text("<PAMDataset><GeoTransform>0,1,0,0,0,-1</GeoTransform></PAMDataset>")
    assert_rejected(write_raster("in.tif", make_test_image()), "out.tif", f"(?i)would override.*{name}")


@pytest.mark.parametrize("name", ["out.RPB", "out.tfw", "out.wld"])
def test_shared_sidecar_that_would_georeference_the_output_is_rejected(name):
    for raster_name in ("in.tif", "out.tif", "out.tiff"):
        write_raster(raster_name, make_test_image(), georeference={})
    Path(name).write_text(WORLD_FILE)
    assert_rejected("in.tif", "out.tif", f"(?i)would override the georeference.*{name}")
