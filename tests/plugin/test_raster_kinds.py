"""Each kind of raster gives the same pixels or error through Processing as on the command line."""

import csv
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import processing
import pytest
import scenes
from osgeo import gdal
from qgis.core import QgsProcessingException
from scenes import LEFT, TOP, make_test_image, write_raster

from qgis_rssr.common.errors import CancelledError
from qgis_rssr.runtime import client


def make_image_with_nodata(value, bands=3, factor=1):
    pixels = factor * make_test_image(bands)
    pixels[:, :9, :20] = value
    return pixels


def tag_alpha(dataset):
    dataset.GetRasterBand(4).SetColorInterpretation(gdal.GCI_AlphaBand)


def tag_class_band(dataset):
    dataset.GetRasterBand(3).SetDescription("SCL")


def set_scale_and_offset(dataset):
    dataset.GetRasterBand(1).SetScale(1e-4)
    dataset.GetRasterBand(1).SetOffset(-0.1)


def write_zipped(path):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.write(write_raster(path), path.name)
    return f"/vsizip/{path.with_suffix('.zip')}/{path.name}"


def write_truncated(path):
    os.truncate(write_raster(path, make_test_image(3, 300, 300)), 100_000)
    return path


def write_text(path, content):
    path.write_text(content)
    return path


VALID_RASTERS = {
    "one pixel": lambda path: write_raster(path, make_test_image(1, 1, 1)),
    "13 bands of uint16": lambda path: write_raster(path, 50 * make_test_image(13), "uint16"),
    "packed int16": lambda path: write_raster(
        path, make_image_with_nodata(-9999, 2, 9), "int16", nodata=-9999, edit=set_scale_and_offset
    ),
    "untagged NaN": lambda path: write_raster(path, make_image_with_nodata(np.nan), "float32"),
    "float64 with a huge nodata": lambda path: write_raster(
        path, make_image_with_nodata(-3.4e38, 1), "float64", nodata=-3.4e38
    ),
    "all nodata": lambda path: write_raster(path, 0 * make_test_image(), nodata=0),
    "mask": lambda path: write_raster(path, edit=scenes.add_mask),
    "alpha": lambda path: write_raster(
        path, np.vstack([make_test_image(), 255 * (make_image_with_nodata(0, 1) > 0)]), edit=tag_alpha
    ),
    "infrared tagged as alpha": lambda path: write_raster(path, make_test_image(4), edit=tag_alpha),
    "class band": lambda path: write_raster(path, edit=tag_class_band),
    "palette": lambda path: write_raster(path, make_test_image(1), edit=scenes.add_palette),
    "rotated": lambda path: write_raster(path, transform=(LEFT, 8, 6, TOP, 6, -8)),
    "south up in degrees": lambda path: write_raster(path, transform=(9, 1e-4, 0, 45, 0, 2e-4), epsg=4326),
    "GCPs": lambda path: write_raster(path, transform=None, edit=scenes.add_gcps),
    "no georeference": lambda path: write_raster(path, transform=None),
    '-it\'s "odd" é': lambda path: write_raster(path.with_suffix(".TIF")),
    "in a zip": write_zipped,
}
INVALID_RASTERS = {
    "complex": lambda path: write_raster(path, dtype="complex64"),
    "two tables": lambda path: scenes.write_two_tables(path.with_suffix(".gpkg")),
    "truncated": write_truncated,
    "empty": lambda path: write_text(path, ""),
    "not a raster": lambda path: write_text(path, "hello"),
    "missing": lambda path: path,
}


def list_real_rasters():
    """Return the paths of the real rasters in RSSR_TEST_DATA, if it is set."""
    index_path = Path(os.environ.get("RSSR_TEST_DATA", os.devnull), "rasters", "index.tsv")
    rows = csv.DictReader(index_path.read_text().splitlines() if index_path.is_file() else [], delimiter="\t")
    return [index_path.with_name(row["file"]) for row in rows]


def assert_processing_matches_cli(name, cli_event, output_directory):
    parameters = {"INPUT": name, "OUTPUT": str(output_directory / "result.tif")}
    if cli_event["event"] == "result":
        scenes.assert_same_raster(
            processing.run("rssr:upscale", parameters)["OUTPUT"], cli_event["destination"]
        )
    else:
        with pytest.raises(QgsProcessingException) as error:
            processing.run("rssr:upscale", parameters)
        # The plugin names the layer instead of its path.
        assert all(part in str(error.value) for part in cli_event["text"].split(name))
        assert not list(output_directory.iterdir())


@pytest.fixture(scope="module")
def cli_events(tmp_path_factory):
    """The command line's last event for each synthetic raster, from one batch run."""
    directory = tmp_path_factory.mktemp("kinds")
    names = {
        kind: str(create(directory / f"{kind}.tif"))
        for kind, create in (VALID_RASTERS | INVALID_RASTERS).items()
    }
    events = scenes.run_cli("upscale", "-o", f"{directory}/results/", "--", *names.values())
    last_events = {event["source"]: event for event in events}
    return {kind: last_events[name] for kind, name in names.items()}


@pytest.fixture(scope="module")
def real_raster_directory(tmp_path_factory):
    """A copy of the real rasters, because QGIS writes statistics next to the files that it opens."""
    return shutil.copytree(list_real_rasters()[0].parent, tmp_path_factory.mktemp("real") / "rasters")


@pytest.mark.parametrize("kind", [*VALID_RASTERS, *INVALID_RASTERS])
def test_processing_matches_cli_on_synthetic_raster(kind, cli_events, output_directory):
    cli_event = cli_events[kind]
    assert cli_event["event"] == ("result" if kind in VALID_RASTERS else "error")
    assert_processing_matches_cli(cli_event["source"], cli_event, output_directory)


@pytest.mark.parametrize("file_name", [path.name for path in list_real_rasters()])
def test_processing_matches_cli_on_real_raster(
    file_name, real_raster_directory, output_directory, tmp_path, monkeypatch
):
    """If the backend gets the file itself with default options, the results are equal without running it."""
    name, output = str(real_raster_directory / file_name), str(output_directory / "result.tif")
    backend_arguments = []

    def record_arguments(runtime, arguments, *_):
        backend_arguments.extend(arguments)
        raise CancelledError

    context = processing.tools.dataobjects.createContext()
    with monkeypatch.context() as patch, pytest.raises(QgsProcessingException):
        patch.setattr(client, "run_upscale", record_arguments)
        processing.run("rssr:upscale", {"INPUT": name, "OUTPUT": output}, context=context)
    # A failed run's context outlives the test, and GDAL crashes at exit if a nested VRT is still open.
    context.temporaryLayerStore().removeAllMapLayers()
    if backend_arguments != ["--external-overviews", "--model=fast", "-o", output, "--", name]:
        cli_event = scenes.run_cli("upscale", "-o", tmp_path / "expected.tif", "--", name)[-1]
        assert_processing_matches_cli(name, cli_event, output_directory)
