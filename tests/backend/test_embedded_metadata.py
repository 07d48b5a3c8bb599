"""Embedded metadata of any format and encoding, and Sentinel-2 products, which embed ESA's XML."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio

import rssr

from ..rasters import make_test_image, write_raster, write_vrt
from .support import assert_downsamples_to, upscale_and_read

XML_DOMAIN = b'<Metadata domain="xml:product" format="xml">%s</Metadata>'
METADATA_ELEMENTS = {
    "declaration": XML_DOMAIN % b'<?xml version="1.0" encoding="UTF-8"?><product/>',
    "doctype": XML_DOMAIN % b'<!DOCTYPE product [<!ENTITY name "<Metadata>">]><product/>',
    "undeclared prefix": XML_DOMAIN % b'<n1:product a="1" a="2"/>',
    "nested element": XML_DOMAIN % b"<Metadata><Metadata/><x:y/></Metadata><!--</Metadata>--><x:y/>",
    "latin-1 xml": XML_DOMAIN % b'<?xml version="1.0" encoding="ISO-8859-1"?><a>caf\xe9</a>',
    "json": b'<Metadata domain="json:label" format="json">{"a": "&lt;?xml caf\xe9 \x01"}</Metadata>',
    "control characters": b'<Metadata domain="a"><MDI key="a">&#1;\x02\xef\xbf\xbf</MDI></Metadata>',
    "latin-1 tag": b'<Metadata domain="a"><MDI key="caf\xe9">1</MDI><MDI key="b">caf\xe9</MDI></Metadata>',
    "latin-1 domain": b'<Metadata domain="caf\xe9"><MDI key="a">1</MDI></Metadata>',
    "superscript digit": '<Metadata><MDI key="SPECIAL_VALUE_NODATA">²</MDI></Metadata>'.encode(),
}
SENSOR_DOMAIN = b'<Metadata domain="sensor"><MDI key="gain">2</MDI></Metadata>'


@pytest.mark.parametrize("container", ["pam", "vrt"])
@pytest.mark.parametrize("element", METADATA_ELEMENTS.values(), ids=METADATA_ELEMENTS)
def test_embedded_metadata_does_not_affect_pixels_or_other_tags(element, container):
    pixels = make_test_image(1, 24, 24)
    source = write_raster("in.tif", pixels)
    if container == "pam":
        band = b'<PAMRasterBand band="1">%s</PAMRasterBand>' % element
        Path("in.tif.aux.xml").write_bytes(b"<PAMDataset>%s</PAMDataset>" % (element + SENSOR_DOMAIN + band))
    else:
        source = write_vrt("in.vrt", 24, 24, ("Byte", "in.tif", "BAND"))
        content = Path(source).read_bytes().replace(b"BAND", element)
        Path(source).write_bytes(
            content.replace(b"<VRTRasterBand", element + SENSOR_DOMAIN + b"<VRTRasterBand")
        )
    np.testing.assert_array_equal(upscale_and_read(source, cog=True), rssr.upscale_array(pixels))
    with rasterio.open("out.tif") as output:
        assert output.tags(ns="sensor") == {"gain": "2"}


def write_sentinel2_product(pixels):
    """Write a minimal Level-2A product with four 10 m bands, and return its subdataset name."""
    granule_directory = Path("product.SAFE/GRANULE/L2A_T32TQR_A042640_20230821T221944")
    (granule_directory / "IMG_DATA/R10m").mkdir(parents=True)
    image_files = ""
    for band_name, band in zip(("B04", "B03", "B02", "B08"), pixels):
        stem = (
            f"GRANULE/L2A_T32TQR_A042640_20230821T221944/IMG_DATA/R10m/T32TQR_20230821T221941_{band_name}_10m"
        )
        write_raster(
            f"product.SAFE/{stem}.jp2", band[None], driver="JP2OpenJPEG", quality=100, reversible=True
        )
        image_files += f"<IMAGE_FILE>{stem}</IMAGE_FILE>"
    declaration = '<?xml version="1.0" encoding="UTF-8" standalone="no"?>\n'
    Path("product.SAFE/MTD_MSIL2A.xml").write_text(
        f'{declaration}<n1:Level-2A_User_Product xmlns:n1="User_Product_Level-2A.xsd"><n1:General_Info>'
        "<Product_Info><PRODUCT_URI>S2A_MSIL2A_20230821T221941_N0509_R029_T32TQR_20230822T021825.SAFE"
        "</PRODUCT_URI><Query_Options><PRODUCT_FORMAT>SAFE_COMPACT</PRODUCT_FORMAT></Query_Options>"
        f"<Product_Organisation><Granule_List><Granule>{image_files}</Granule></Granule_List>"
        "</Product_Organisation></Product_Info></n1:General_Info></n1:Level-2A_User_Product>"
    )
    (granule_directory / "MTD_TL.xml").write_text(
        f'{declaration}<n1:Level-2A_Tile_ID xmlns:n1="Tile.xsd"><n1:Geometric_Info><Tile_Geocoding>'
        "<HORIZONTAL_CS_CODE>EPSG:32632</HORIZONTAL_CS_CODE>"
        f'<Size resolution="10"><NROWS>{pixels.shape[1]}</NROWS><NCOLS>{pixels.shape[2]}</NCOLS></Size>'
        '<Geoposition resolution="10"><ULX>600000</ULX><ULY>5000000</ULY></Geoposition>'
        "</Tile_Geocoding></n1:Geometric_Info></n1:Level-2A_Tile_ID>"
    )
    return "SENTINEL2_L2A:product.SAFE/MTD_MSIL2A.xml:10m:EPSG_32632"


def test_sentinel2_product_with_xml_declaration_upscales():
    pixels = make_test_image(4, 48, 48, "uint16", 1100, 5000)
    source = write_sentinel2_product(pixels)
    with rasterio.open(source) as dataset:
        assert dataset.tags(ns="xml:SENTINEL2")["xml:SENTINEL2"].startswith("<?xml")
    assert_downsamples_to(upscale_and_read(source, bands=(1, 2, 3, 4)), pixels)


@pytest.mark.parametrize(("resolution_m", "is_zipped"), [(10, False), (20, False), (10, True), (20, True)])
def test_real_sentinel2_subdataset_upscales(shared_data, resolution_m, is_zipped):
    (archive_path,) = shared_data.glob("products/S2A_MSIL2A_*.zip")
    if not is_zipped:
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall()
    prefix = f"/vsizip/{archive_path}/" if is_zipped else ""
    source = f"SENTINEL2_L2A:{prefix}{archive_path.stem}.SAFE/MTD_MSIL2A.xml:{resolution_m}m:EPSG_32648"
    output_pixels = upscale_and_read(source, window=(0, 0, 96, 96))
    with rasterio.open(source) as dataset, rasterio.open("out.tif") as output:
        assert (output.res, output.crs) == ((resolution_m / 2,) * 2, dataset.crs)
        assert output.descriptions == dataset.descriptions
        assert_downsamples_to(output_pixels[:4], dataset.read((1, 2, 3, 4), window=((0, 96), (0, 96))))
