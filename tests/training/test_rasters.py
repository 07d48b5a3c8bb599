import numpy as np
import pytest
from rasterio.enums import ColorInterp

from rssr import RssrError
from rssr_training.data.dataset import read_training_images
from rssr_training.data.rasters import find_valid_windows, read_chips

from ..rasters import write_raster


def make_noise_image(*shape):
    return np.random.default_rng(0).integers(1, 250, shape).astype(np.uint8)


def test_directory_search_skips_sidecars_hidden_files_and_non_rasters(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("a.tif", "a.tif.ovr", "a.tif.msk", ".hidden.tif", "more/b.gtif"):
        write_raster(tmp_path / name, make_noise_image(7, 40, 50))
    for name in ("a.tfw", "notes.md", "a.tif.aux.xml"):
        (tmp_path / name).write_text("not a raster")
    chips = list(read_chips(tmp_path, 256))
    assert [chip.name for chip in chips] == ["a.tif", "more/b.gtif"]
    assert np.array_equal(chips[0].pixels, make_noise_image(7, 40, 50))


def test_class_bands_alpha_and_transparent_pixels_are_excluded(tmp_path):
    def set_band_roles(file):
        file.set_band_description(2, "SCL")
        file.colorinterp = [ColorInterp.gray, *[ColorInterp.undefined] * 2, ColorInterp.alpha]

    pixels = make_noise_image(4, 80, 90)
    pixels[3], pixels[3, :30] = 255, 0
    (image,) = read_training_images(write_raster(tmp_path / "a.tif", pixels, on_open=set_band_roles))
    assert np.array_equal(image.pixels, pixels[[0, 2], 30:])


def test_valid_windows_are_disjoint_and_cover_most_valid_pixels():
    rows, columns = np.indices((300, 400))
    valid = rows + columns > 150
    valid[200, 250] = False
    coverage = np.zeros(valid.shape, int)
    for window in find_valid_windows(valid):
        coverage[window.slices[1:]] += 1
    assert (coverage <= valid).all()
    assert coverage.sum() > 0.85 * valid.sum()


def test_large_raster_gives_bounded_evenly_distributed_sample(tmp_path):
    write_raster(tmp_path / "cell.tif", make_noise_image(1, 1000, 1000))
    # Nearest-neighbor blocks of 200 px would be a class map.
    (tmp_path / "huge.vrt").write_text(
        '<VRTDataset rasterXSize="200000" rasterYSize="200000"><VRTRasterBand dataType="Byte" band="1">'
        '<SimpleSource resampling="bilinear"><SourceFilename relativeToVRT="1">cell.tif</SourceFilename>'
        '<SrcRect xOff="0" yOff="0" xSize="1000" ySize="1000"/>'
        '<DstRect xOff="0" yOff="0" xSize="200000" ySize="200000"/>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    chips = list(read_chips(tmp_path / "huge.vrt", 400))
    assert [chip.pixels.shape for chip in chips] == [(1, 400, 400)] * 64
    corners = np.array([chip.name.partition("@")[2].split(",") for chip in chips], int)
    assert np.unique(corners // 100_000, axis=0, return_counts=True)[1].min() >= 14


def test_read_errors_name_file_and_cause(tmp_path):
    with pytest.raises(RssrError, match="contains no rasters"):
        read_training_images(tmp_path)
    with pytest.raises(RssrError, match=r"cannot be read .*absent\.tif"):
        read_training_images(tmp_path / "absent.tif")
    write_raster(tmp_path / "empty.tif", np.zeros((1, 64, 64), np.uint8), nodata=0)
    with pytest.raises(RssrError, match="no 32 x 32 pixel window without nodata"):
        read_training_images(tmp_path)
    (tmp_path / "broken.tif").write_text("not a raster")
    with pytest.raises(RssrError, match=r"cannot be read .*broken\.tif"):
        read_training_images(tmp_path)
