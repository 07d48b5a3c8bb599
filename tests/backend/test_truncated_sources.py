"""Sources that are truncated, or that change during a run."""

import gzip
import json
import os
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil

import rssr
from rssr.io.file_headers import read_netcdf_size
from rssr.pipeline import partitions

from ..rasters import make_test_image, write_raster, write_vrt
from .support import assert_downsamples_to, upscale_and_read

PIXELS = make_test_image(1, 96, 96)


def convert_raster(name, driver, **options):
    source = write_raster("original.tif", PIXELS.astype("int32") if driver == "PCRaster" else PIXELS)
    rasterio.shutil.copy(source, name, driver=driver, **options)
    return name


def truncate_file(name, share=0.6):
    os.truncate(name, int(share * Path(name).stat().st_size))


def assert_rejected(source, pattern="truncated"):
    with pytest.raises(rssr.RssrError, match=pattern):
        rssr.upscale(source, "rejected.tif")
    assert not Path("rejected.tif").exists()


@pytest.mark.parametrize(
    ("driver", "name", "data_name", "options", "share"),
    [
        ("netCDF", "in.nc", "in.nc", {"format": "NC"}, 0.99),
        ("netCDF", "in.nc", "in.nc", {"format": "NC2"}, 0.7),
        ("ENVI", "in.dat", "in.dat", {}, 0.999),
        ("PCRaster", "in.map", "in.map", {}, 0.999),
        ("ILWIS", "in.mpr", "in.mp#", {}, 0.999),
        ("PCIDSK", "in.pix", "in.pix", {}, 0.1),
        ("HFA", "in.img", "in.img", {"compressed": "yes"}, 0.7),
        ("HFA", "in.img", "in.ige", {"use_spill": "yes"}, 0.999),
        ("GPKG", "in.gpkg", "in.gpkg", {}, 0.99),
        ("EHdr", "in.bil", "in.bil", {}, 0.99),
    ],
)
def test_source_is_accepted_only_while_complete(driver, name, data_name, options, share, monkeypatch):
    monkeypatch.setenv("GDAL_ONE_BIG_READ", "YES")  # As for very wide rasters: raw drivers then read zeros.
    assert_downsamples_to(upscale_and_read(convert_raster(name, driver, **options))[:1], PIXELS)
    truncate_file(data_name, share)
    assert_rejected(name, "cannot be read")


def test_complete_tiled_pcidsk_is_accepted():
    assert_downsamples_to(upscale_and_read(convert_raster("in.pix", "PCIDSK", interleaving="tiled")), PIXELS)


@pytest.mark.parametrize(("variable_count", "data_bytes"), [(1, 30), (2, 78)])
def test_netcdf_size_includes_all_records(variable_count, data_bytes):
    """Five records of three shorts, which are padded to 8 bytes only if there are several variables."""
    header = struct.pack(
        ">4sI II I4sI I4sI II II", b"CDF\x01", 5, 10, 2, 1, b"t", 0, 1, b"x", 3, 0, 0, 11, variable_count
    )
    for index in range(variable_count):
        header += struct.pack(">I4s III II III", 1, b"v", 2, 0, 1, 0, 0, 3, 8, 200 + 8 * index)
    Path("header.nc").write_bytes(header)
    with Path("header.nc").open("rb") as file:
        assert read_netcdf_size(file) == 200 + data_bytes


@pytest.mark.parametrize("source", ['NETCDF:"in.nc":Band1', "inner.vrt", "outer.vrt", "vrt://in.nc?bands=1"])
def test_truncated_file_behind_source_is_rejected(source):
    truncate_file(convert_raster("in.nc", "netCDF", format="NC"))
    write_vrt("outer.vrt", 96, 96, ("Byte", write_vrt("inner.vrt", 96, 96, ("Byte", "in.nc", "")), ""))
    assert_rejected(source)


def test_truncated_envi_in_zip_is_rejected():
    truncate_file(convert_raster("in.dat", "ENVI"))
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.write("in.dat")
        archive.write("in.hdr")
    assert_rejected("/vsizip/in.zip/in.dat")


def test_gzipped_envi_is_accepted_only_while_complete():
    data_path = Path(convert_raster("in.dat", "ENVI"))
    data_path.write_bytes(gzip.compress(data_path.read_bytes()))
    Path("in.hdr").write_text(Path("in.hdr").read_text() + "file compression = 1\n")
    assert_downsamples_to(upscale_and_read("in.dat"), PIXELS)
    truncate_file("in.dat")
    assert_rejected("in.dat")


def test_raw_vrt_band_is_accepted_only_while_complete():
    Path("data").mkdir()
    PIXELS.tofile("data/in.raw")
    Path("data/in.vrt").write_text(
        '<VRTDataset rasterXSize="96" rasterYSize="96">'
        '<VRTRasterBand dataType="Byte" band="1" subClass="VRTRawRasterBand">'
        '<SourceFilename relativeToVRT="1">in.raw</SourceFilename></VRTRasterBand></VRTDataset>'
    )
    assert_downsamples_to(upscale_and_read("data/in.vrt"), PIXELS)
    truncate_file("data/in.raw", 0.999)
    assert_rejected("data/in.vrt")


@pytest.mark.parametrize("is_internal", [True, False])
@pytest.mark.parametrize("bigtiff", ["no", "yes"])
def test_tiff_with_truncated_mask_is_rejected(is_internal, bigtiff):
    pixel_bytes = Path(write_raster("in.tif", PIXELS, bigtiff=bigtiff)).stat().st_size
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), rasterio.open("in.tif", "r+") as dataset:
        dataset.write_mask(PIXELS[0] > 100)
    rssr.upscale("in.tif", "out.tif")
    os.truncate(*("in.tif", pixel_bytes + 20) if is_internal else ("in.tif.msk", 20))
    assert_rejected("in.tif")


def test_tiff_with_truncated_georeference_is_rejected():
    with rasterio.open(write_raster("in.tif", PIXELS, georeference={}), "r+") as dataset:
        dataset.crs = "EPSG:32633"  # Moves the tags to the end of the file.
    os.truncate("in.tif", Path("in.tif").stat().st_size - 40)
    assert_rejected("in.tif")


@pytest.mark.skipif(not rasterio.env.GDALVersion.runtime().at_least("3.9"), reason="needs the GTI driver")
def test_truncated_tile_of_tile_index_is_rejected():
    ring = [[0, 0], [96, 0], [96, 96], [0, 96], [0, 0]]
    write_raster(
        "tile.dat", PIXELS, driver="ENVI", crs="EPSG:4326", transform=rasterio.Affine(0.5, 0, 0, 0, -0.5, 48)
    )
    geometry = {"type": "Polygon", "coordinates": [(np.array(ring) / 2).tolist()]}
    feature = {"type": "Feature", "properties": {"location": "tile.dat"}, "geometry": geometry}
    Path("index.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    assert_downsamples_to(upscale_and_read("GTI:index.geojson"), PIXELS)
    truncate_file("tile.dat")
    assert_rejected("GTI:index.geojson")


@pytest.mark.slow
def test_sentinel2_subdataset_with_missing_band_file_is_rejected(shared_data):
    shutil.unpack_archive(next((shared_data / "products").glob("S2*.zip")))
    next(Path().rglob("*_B03_10m.jp2")).unlink()
    with rasterio.open(next(Path().rglob("MTD_MSIL2A.xml"))) as dataset:
        name = dataset.subdatasets[0]
    assert_rejected(name, r"band 2 \(B3\) is missing")
    assert rssr.upscale(name, "out.tif", bands=[1], window=(0, 0, 32, 32)).width == 64


def rewrite_keeping_mtime(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace_with_copy(path):
    Path(shutil.copy2(path, "copy")).replace(path)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no status change time, and locks open files")
@pytest.mark.parametrize("modify", [rewrite_keeping_mtime, replace_with_copy, Path.unlink])
@pytest.mark.parametrize("source", ["in.tif", "in.vrt"])
def test_change_during_run_is_rejected_and_preserves_old_output(source, modify):
    write_vrt("in.vrt", 96, 96, ("Byte", write_raster("in.tif", PIXELS), ""))
    Path("out.tif").write_text("old")
    pending_paths = [Path("in.tif")]
    with pytest.raises(rssr.RssrError, match=r"changed during the job.*in\.tif"):
        rssr.upscale(
            source,
            "out.tif",
            overwrite=True,
            on_progress=lambda _: pending_paths and modify(pending_paths.pop()),
        )
    assert Path("out.tif").read_text() == "old"


def test_statistics_or_permissions_changed_during_run_are_accepted():
    def update_without_changing_pixels(_):
        Path("in.tif.aux.xml").write_text("<PAMDataset></PAMDataset>")
        Path("in.tif").chmod(0o444)

    write_raster("in.tif", PIXELS)
    Path("in.tif.aux.xml").write_text("<PAMDataset/>")
    assert_downsamples_to(upscale_and_read("in.tif", on_progress=update_without_changing_pixels), PIXELS)


def test_changed_zarr_chunk_is_detected_during_and_between_runs(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_PX", 48)
    convert_raster("in.zarr", "Zarr", blocksize="48,48")
    chunk_path = next(Path("in.zarr").rglob("0.0"))
    with pytest.raises(rssr.RssrError, match="changed during the job"):
        rssr.upscale(
            "in.zarr", "out.vrt", on_progress=lambda _: np.full(48 * 48, 7, "uint8").tofile(chunk_path)
        )
    with pytest.raises(rssr.RssrError, match="another source"):
        rssr.upscale("in.zarr", "out.vrt")
