"""The command line: arguments, console output, JSON events and batches."""

import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rssr
from rssr.cli import run_command
from rssr.cli.output_paths import get_output_paths
from rssr.inference.bundle import list_bundles

from ..rasters import make_test_image, read_pixels, write_raster, write_vrt
from .support import COMMAND, assert_pixels_close, list_file_names, parse_events, run_cli


@pytest.fixture(autouse=True)
def write_input(change_to_tmp_path):
    write_raster("in.tif", make_test_image(4))


def test_summary_line_reports_output_model_and_device():
    process = run_cli("upscale", "in.tif", "-o", "new/out.tif", "--device", "cpu")
    assert (process.returncode, process.stderr) == (0, "")
    for expected_text in (str(Path("new/out.tif")), "112 x 96", "fast", "cpu", "blur", "noise"):
        assert expected_text in process.stdout.splitlines()[-1]
    np.testing.assert_array_equal(read_pixels("new/out.tif"), rssr.upscale_array(make_test_image(4)))


def test_json_events_report_progress_and_result_in_ascii_locale():
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    process = run_cli("upscale", "in.tif", "-o", "é.tif", "--json", "--tile", 16, env=environment)
    fractions = [event["fraction"] for event in parse_events(process.stdout, "progress")]
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < fractions[-1] == 1
    (result,) = parse_events(process.stdout, "result")
    expected = {"source": "in.tif", "destination": str(Path("é.tif").absolute()), "uncertainty": None}
    assert result.items() >= {**expected, "model": "fast", "scale": 2, "width": 112, "height": 96}.items()
    assert [band["band"] for band in result["measurements"]] == [1, 2, 3, 4]
    assert len(result["noise"]) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_terminal_shows_progress_bar_with_remaining_time():
    import fcntl
    import termios

    primary_fd, secondary_fd = os.openpty()
    fcntl.ioctl(secondary_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run([*COMMAND, "upscale", "in.tif", "-o", "out.tif"], stderr=secondary_fd, check=True)
    terminal_output = os.read(primary_fd, 10_000).decode()
    assert "%|" in terminal_output
    assert " left" in terminal_output


@pytest.mark.parametrize("scale", ["4x", "X4"])
def test_option_values_accept_common_spellings(scale):
    bounds = ["5.002e5", "1e7", "-1e5", "-.5"]
    arguments = [
        "--scale",
        scale,
        "--model",
        "FAST",
        "--bands",
        "4, 3, 2",
        "--sharpness",
        "-0.5",
        "--bounds",
        *bounds,
    ]
    assert run_cli("upscale", "in.tif", "-o", "out.TIF", *arguments).returncode == 0
    assert_pixels_close(
        read_pixels("out.TIF"),
        rssr.upscale_array(make_test_image(4)[:0:-1], scale=4, sharpness=-0.5)[:, :, :80],
    )


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("--scale 5", 1, "2, 3 or 4"),
        ("--scale big", 2, "2, 3 or 4"),
        ("--bands 0", 1, "no band 0"),
        ("--bands red", 1, "has no band red"),
        ("--bounds 1 2 3 nan", 1, "finite"),
        ("--window 0 0 0 5", 1, "WIDTH HEIGHT"),
        ("--tile 0", 1, "tile"),
        ("--threads -1", 1, "threads"),
        ("--sharpness 2", 1, "-1 to 1"),
        ("--precision int3", 1, "int8"),
        ("--model nonesuch", 1, "nonesuch"),
        ("--device abacus", 1, "abacus"),
        ("--samples 4", 1, "is deterministic"),
        ("--uncertainty out.tif", 1, "uncertainty"),
        ("--scheduler tcp://127.0.0.1:1", 1, ".vrt"),
        ("--unknown", 2, "--unknown"),
    ],
)
def test_invalid_option_prints_one_line_with_the_cause(capsys, arguments, status, cause):
    assert run_command(["upscale", "in.tif", "-o", "out.tif", "--json", *arguments.split()]) == status
    stdout, stderr = capsys.readouterr()
    (error,) = parse_events(stdout, "error")
    assert stderr == f"rssr: {error['text']}\n"
    assert cause in error["text"]
    assert list_file_names() == ["in.tif"]


def test_batch_reports_each_invalid_input_and_continues():
    Path("empty.tif").touch()
    Path("text.tif").write_text("not a raster")
    write_raster("-last.png", make_test_image(1), driver="PNG")
    invalid_names = ["missing.tif", "empty.tif", "text.tif"]
    process = run_cli("upscale", "-o", "results", "--", "in.tif", *invalid_names, "-last.png")
    assert process.returncode == 1
    assert re.findall(r"\): (\S+)\. Check", process.stderr) == invalid_names
    assert list_file_names("results") == ["-last.tif", "in.tif"]
    assert_pixels_close(read_pixels("results/-last.tif"), rssr.upscale_array(make_test_image(1)))


def test_small_inputs_run_concurrently_and_report_in_order(capsys):
    images = {"a": make_test_image(3, 90, 80), "b": make_test_image(1), "c": make_test_image(2, 4, 4)}
    names = [f"{name}.tif" for name in images]
    for name, pixels in zip(names, images.values()):
        write_raster(name, pixels)
    Path("out").mkdir()
    Path("out/b.tif").write_text("user data")
    assert run_command(["upscale", *names, "-o", "out/", "--threads", "3", "--json"]) == 1
    output = capsys.readouterr().out
    assert [(event["source"], event["event"]) for event in map(json.loads, output.splitlines())] == [
        *(("a.tif", event) for event in ("progress", "result")),
        ("b.tif", "error"),
        *(("c.tif", event) for event in ("message", "progress", "result")),
    ]
    for name in "ac":
        np.testing.assert_array_equal(read_pixels(f"out/{name}.tif"), rssr.upscale_array(images[name]))


def test_batch_with_colliding_output_names_is_rejected():
    process = run_cli(
        "upscale", "in.tif", write_raster("IN.png", make_test_image(), driver="PNG"), "-o", "results"
    )
    assert (process.returncode, Path("results").exists()) == (1, False)
    assert "in.tif and IN.png" in process.stderr


def test_batch_output_never_replaces_source_of_another_input():
    write_vrt("mosaic.vrt", 56, 48, ("Byte", "in.tif", ""))
    process = run_cli(
        "upscale",
        write_raster("in.png", make_test_image(), driver="PNG"),
        "mosaic.vrt",
        "-o",
        ".",
        "--overwrite",
    )
    assert (process.returncode, Path("mosaic.tif").exists()) == (1, True)
    np.testing.assert_array_equal(read_pixels("in.tif"), make_test_image(4))


def test_batch_output_names_derive_from_input_names():
    sources = ["a/b.c.jp2", 'NETCDF:"d/sea.nc":sst', "GPKG:C:/maps.gpkg:north", "/vsizip/x.zip/e.tif"]
    assert [path.name for path in get_output_paths(sources, "out")] == [
        "b.c.tif",
        "sea_sst.tif",
        "maps_north.tif",
        "e.tif",
    ]
    assert get_output_paths(["a.png"], "new/") == [Path("new/a.tif")]
    with pytest.raises(rssr.RssrError, match="Use a directory"):
        get_output_paths(sources, "out.tif")


def test_models_command_lists_bundles_and_reports_invalid_path():
    model_events = parse_events(run_cli("models", "--json").stdout, "model")
    assert [model["name"] for model in model_events] == [bundle.manifest.name for bundle in list_bundles()]
    (default,) = [model for model in model_events if model["default"]]
    assert (default["name"], default["scales"], default["samples"]) == ("fast", [2, 3, 4], False)

    process = run_cli("models", "--json", "--measure", "nonesuch", default["path"])
    assert parse_events(process.stdout, "speed")[0]["cost_factor"] > 0
    assert process.returncode == 1
    assert [event["source"] for event in parse_events(process.stdout, "error")] == ["nonesuch"]
    assert [model["name"] for model in parse_events(process.stdout, "model")] == ["fast"]


def test_doctor_command_reports_no_problems():
    (report,) = parse_events(run_cli("doctor", "--json").stdout, "doctor")
    assert (report["problems"], report["rssr"]) == ([], rssr.__version__)
    assert "fast" in report["models"]
    assert "GTiff" in report["drivers"]
    assert f"device: {report['device']}" in run_cli("doctor").stdout
