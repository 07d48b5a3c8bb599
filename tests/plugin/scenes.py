"""Small synthetic rasters, and the command-line runs that provide expected results."""

from __future__ import annotations

import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
from osgeo import gdal, gdal_array, osr

from qgis_rssr.runtime import installation

LEFT, TOP, PIXEL = 500_000.0, 5_000_000.0, 10.0
UTM = (LEFT, PIXEL, 0.0, TOP, 0.0, -PIXEL)


def make_test_image(bands: int = 3, rows: int = 48, columns: int = 64, seed: int = 0) -> np.ndarray:
    """Return a piecewise-constant image with soft edges and noise, with values from 30 to 220."""
    generator = np.random.default_rng(seed)
    fields = generator.uniform(40, 210, (bands, rows // 5 + 2, columns // 7 + 2)).repeat(5, 1).repeat(7, 2)
    blurred = (fields[:, :rows, :columns] + fields[:, 1 : rows + 1, 1 : columns + 1]) / 2
    return blurred + generator.uniform(-3, 3, blurred.shape)


def get_wkt(epsg: int) -> str:
    crs = osr.SpatialReference()
    crs.ImportFromEPSG(epsg)
    return crs.ExportToWkt()


def write_raster(
    path,
    pixels=None,
    dtype="uint8",
    transform=UTM,
    epsg=32632,
    nodata=None,
    driver="GTiff",
    edit=None,
    options=(),
):
    pixels = (make_test_image() if pixels is None else pixels).astype(dtype)
    bands, rows, columns = pixels.shape
    data_type = gdal_array.NumericTypeCodeToGDALTypeCode(pixels.dtype.type)
    dataset = gdal.GetDriverByName("MEM").Create("", columns, rows, bands, data_type)
    dataset.WriteRaster(0, 0, columns, rows, pixels.tobytes())
    if transform:
        dataset.SetGeoTransform(transform)
    if transform and epsg:
        dataset.SetProjection(get_wkt(epsg))
    for bidx in range(1, bands + 1) if nodata is not None else ():
        dataset.GetRasterBand(bidx).SetNoDataValue(nodata)
    if edit:
        edit(dataset)
    gdal.GetDriverByName(driver).CreateCopy(str(path), dataset, 0, list(options)).FlushCache()
    return path


def write_large_vrt(path: Path) -> Path:
    """Write an 8192 px VRT that repeats one tile, so that a job outlasts any test."""
    tile = write_raster(path.with_suffix(".tif"), make_test_image(3, 512, 512))
    offsets = [(x, y) for x in range(0, 8192, 512) for y in range(0, 8192, 512)]
    size = 'xSize="512" ySize="512"'
    bands = [
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f"<SimpleSource><SourceFilename>{tile}</SourceFilename><SourceBand>{band}</SourceBand>"
            f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{x}" yOff="{y}" {size}/></SimpleSource>'
            for x, y in offsets
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    ]
    georeference = f"<SRS>EPSG:32632</SRS><GeoTransform>{str(UTM)[1:-1]}</GeoTransform>"
    path.write_text(
        f'<VRTDataset rasterXSize="8192" rasterYSize="8192">{georeference}{"".join(bands)}</VRTDataset>'
    )
    return path


def add_gcps(dataset: gdal.Dataset) -> None:
    corners = [(x, y) for x in (0, dataset.RasterXSize) for y in (0, dataset.RasterYSize)]
    dataset.SetGCPs(
        [gdal.GCP(LEFT + PIXEL * x, TOP - PIXEL * y, 0, x, y) for x, y in corners], get_wkt(32632)
    )


def add_mask(dataset: gdal.Dataset) -> None:
    """Mask the pixels above the diagonal."""
    dataset.CreateMaskBand(gdal.GMF_PER_DATASET)
    dataset.GetRasterBand(1).GetMaskBand().WriteArray(255 * np.tri(dataset.RasterYSize, dataset.RasterXSize))


def add_palette(dataset: gdal.Dataset) -> None:
    table = gdal.ColorTable()
    table.CreateColorRamp(0, (0, 0, 255, 255), 255, (255, 128, 0, 255))
    dataset.GetRasterBand(1).SetColorTable(table)


def write_two_tables(path: Path) -> Path:
    for seed, table in enumerate(("north", "south")):
        options = [f"RASTER_TABLE={table}", "APPEND_SUBDATASET=YES", "TILE_FORMAT=PNG"]
        write_raster(path, make_test_image(seed=seed), driver="GPKG", options=options)
    return path


def write_sentinel2(directory: Path) -> Path:
    """Write a zipped Level-1C product with four 10 m bands, and nodata in the top-left corner."""
    name, granule = (
        "S2A_MSIL1C_20200101T000000_N0208_R001_T32TNR_20200101T000000",
        "GRANULE/L1C_T32TNR_A000001_20200101T000000",
    )
    images = [f"{granule}/IMG_DATA/T32TNR_20200101T000000_{band}" for band in ("B02", "B03", "B04", "B08")]
    product = f"""<n1:Level-1C_User_Product xmlns:n1="PSD/User_Product_Level-1C.xsd">
      <n1:General_Info><Product_Info>
      <Query_Options><PRODUCT_FORMAT>SAFE_COMPACT</PRODUCT_FORMAT></Query_Options>
      <Product_Organisation><Granule_List><Granule granuleIdentifier="one" imageFormat="JPEG2000">
      {"".join(f"<IMAGE_FILE>{image}</IMAGE_FILE>" for image in images)}
      </Granule></Granule_List></Product_Organisation></Product_Info>
      <Product_Image_Characteristics><Special_Values><SPECIAL_VALUE_TEXT>NODATA</SPECIAL_VALUE_TEXT>
      <SPECIAL_VALUE_INDEX>0</SPECIAL_VALUE_INDEX></Special_Values></Product_Image_Characteristics>
      </n1:General_Info></n1:Level-1C_User_Product>"""
    grids = "".join(
        f'<Size resolution="{size}"><NROWS>{600 // size}</NROWS><NCOLS>{600 // size}</NCOLS></Size>'
        f'<Geoposition resolution="{size}"><ULX>{LEFT}</ULX><ULY>{TOP}</ULY></Geoposition>'
        for size in (10, 20, 60)
    )
    tile = f"""<n1:Level-1C_Tile_ID xmlns:n1="PSD/S2_PDI_Level-1C_Tile_Metadata.xsd"><n1:Geometric_Info>
      <Tile_Geocoding><HORIZONTAL_CS_CODE>EPSG:32632</HORIZONTAL_CS_CODE>{grids}</Tile_Geocoding>
      </n1:Geometric_Info></n1:Level-1C_Tile_ID>"""
    with zipfile.ZipFile(directory / f"{name}.zip", "w") as archive:
        archive.writestr(f"{name}.SAFE/MTD_MSIL1C.xml", product)
        archive.writestr(f"{name}.SAFE/{granule}/MTD_TL.xml", tile)
        for seed, image in enumerate(images):
            pixels = 20 * make_test_image(1, 60, 60, seed)
            pixels[:, :10, :10] = 0
            lossless_options = ["REVERSIBLE=YES", "QUALITY=100"]
            band = write_raster(
                directory / "band.jp2", pixels, "uint16", driver="JP2OpenJPEG", options=lossless_options
            )
            archive.write(band, f"{name}.SAFE/{image}.jp2")
    return directory / f"{name}.zip"


def read_pixels(path: object) -> np.ndarray:
    dataset = gdal.Open(str(path))
    return dataset.ReadAsArray().reshape(dataset.RasterCount, dataset.RasterYSize, dataset.RasterXSize)


def assert_same_raster(actual: object, expected: object) -> None:
    def read_profile(path: object) -> tuple:
        dataset = gdal.Open(str(path))
        bands = [dataset.GetRasterBand(bidx + 1) for bidx in range(dataset.RasterCount)]
        return (
            dataset.GetGeoTransform(can_return_null=True),
            [(gcp.GCPPixel, gcp.GCPLine, gcp.GCPX, gcp.GCPY) for gcp in dataset.GetGCPs()],
            dataset.GetSpatialRef() and dataset.GetSpatialRef().ExportToProj4(),
            [(band.DataType, str(band.GetNoDataValue()), band.GetMaskBand().Checksum()) for band in bands],
        )

    np.testing.assert_array_equal(read_pixels(actual), read_pixels(expected))
    assert read_profile(actual) == read_profile(expected)


def run_cli(command: str, *arguments: object) -> list[dict]:
    """Run the command line, and return its JSON events."""
    runtime = installation.get_current_runtime()
    command_line = [str(runtime.python), "-m", "rssr", command, "--json", *map(str, arguments)]
    process = subprocess.run(
        command_line, env=runtime.get_environment(), capture_output=True, text=True, check=False
    )
    return [json.loads(line) for line in process.stdout.splitlines()]


def run_cli_upscale(source: object, output: Path, *options: object) -> Path:
    events = run_cli("upscale", *options, "-o", output, "--", source)
    assert events[-1]["event"] == "result", events[-1]
    return output


def assert_samples_match_cli(
    scene_path: Path, model: str, actual_mean: object, actual_uncertainty: object
) -> None:
    """Assert that the outputs equal the command line's for 2 samples of 2 steps with seed 7."""
    uncertainty = scene_path.with_name("expected spread.tif")
    options = ("--model", model, "--steps", 2, "--seed", 7, "--samples", 2, "--uncertainty", uncertainty)
    assert_same_raster(
        actual_mean, run_cli_upscale(scene_path, scene_path.with_name("expected mean.tif"), *options)
    )
    assert_same_raster(actual_uncertainty, uncertainty)
