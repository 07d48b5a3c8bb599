"""Run the commands and the script of docs/tutorial.md, as they are written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform_geom

import rssr
from rssr.cli import run_command

from ..products import LOSSLESS_JP2, write_grid, write_sentinel2

TUTORIAL_PATH = Path(__file__).parents[2] / "docs" / "tutorial.md"


def write_fields(crs, bounds_by_name):
    features = []
    for name, (west, south, east, north) in bounds_by_name.items():
        ring = [(west, south), (east, south), (east, north), (west, north), (west, south)]
        geometry = transform_geom(crs, "EPSG:4326", {"type": "Polygon", "coordinates": [ring]})
        features.append({"type": "Feature", "properties": {"name": name}, "geometry": geometry})
    Path("fields.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def run_tutorial(capsys):
    """Run each code block, and return what the last one prints, by field name."""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL_PATH.read_text("utf-8"), re.DOTALL):
        capsys.readouterr()
        if language == "python":
            exec(code, {})
        else:
            program, *arguments = shlex.split(code)
            assert (program, run_command(arguments)) == ("rssr", 0)
    return dict(line.split(",") for line in capsys.readouterr().out.splitlines())


def test_tutorial_gives_the_true_ndvi_and_skips_clouds(capsys):
    truth = write_sentinel2()
    classes = np.full((1, 36, 36), 4, "uint8")
    classes[:, 20:] = 9
    write_grid(next(Path().rglob("*_SCL_20m.jp2")), classes, 20, **LOSSLESS_JP2)
    shutil.make_archive("product", "zip", ".", "S2A_test.SAFE")
    fields = {
        "north": (500_200, 3_999_700, 500_500, 3_999_900),
        "south": (500_300, 3_999_300, 500_600, 3_999_500),
    }
    write_fields("EPSG:32633", fields)
    printed = run_tutorial(capsys)
    red, nir = (truth[name][0, 10:30, 20:50] - 1000.0 for name in ("B04", "B08"))
    assert float(printed["north"]) == pytest.approx(((nir - red) / (nir + red)).mean(), abs=0.002)
    assert printed["south"] == "cloudy"


def test_tutorial_on_a_real_product_keeps_the_mean_of_a_large_field(shared_data, capsys):
    shutil.copy(next(shared_data.glob("products/S2A_MSIL2A_*.zip")), "product.zip")
    rssr.upscale("product.zip", "native.tif", bands=["B04", "B08", "SCL"], scale=1, window=(100, 100, 60, 60))
    with rasterio.open("native.tif") as native:
        write_fields(native.crs, {"farm": native.bounds})
        red, nir, classes = native.read() - np.array([1000.0, 1000, 0])[:, None, None]
    expected = ((nir - red) / (nir + red))[np.isin(classes, (4, 5, 6))].mean()
    assert float(run_tutorial(capsys)["farm"]) == pytest.approx(expected, abs=0.01)
