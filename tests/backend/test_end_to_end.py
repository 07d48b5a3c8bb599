"""The life cycle of a job in a real process. Files, locks and pipes differ between operating systems."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rssr

from ..rasters import make_test_image, read_pixels, write_raster
from .support import TIMEOUT_SECONDS, assert_pixels_close, list_file_names

pytestmark = pytest.mark.slow

# The partition size is reduced so that a small raster has several partitions.
LAUNCH_CODE = """
import sys
from rssr.cli import main
from rssr.pipeline import partitions
partitions.PARTITION_PX = 128
sys.exit(main())
"""
SOURCE = "scène 1.tif"


@pytest.fixture(autouse=True)
def pixels(change_to_tmp_path):
    image = make_test_image(height=130, width=900)
    write_raster(SOURCE, image)
    return image


def start_upscale(*arguments):
    command = [sys.executable, "-c", LAUNCH_CODE, "upscale", SOURCE, "--json", "--threads", "1", *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_upscale(*arguments):
    with start_upscale(*arguments) as process:
        process.stdout.read()
        return process.wait()


def wait_for_progress(process, fraction):
    assert any(json.loads(line).get("fraction", 0) > fraction for line in process.stdout)


def test_overwrite_replaces_the_result_and_cancellation_keeps_it(pixels):
    assert run_upscale("-o", "résultat.tif", "--watch-stdin") == 0
    assert run_upscale("-o", "résultat.tif", "--scale", "3") == 1
    assert run_upscale("-o", "résultat.tif", "--scale", "3", "--overwrite") == 0
    with start_upscale("-o", "résultat.tif", "--overwrite", "--model", "gdrnet", "--watch-stdin") as process:
        wait_for_progress(process, 0)
        process.stdin.close()
        assert process.wait() == 130
    assert_pixels_close(read_pixels("résultat.tif"), rssr.upscale_array(pixels, scale=3))
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while len(list_file_names()) > 2 and time.monotonic() < deadline:  # On Windows, removal follows the exit.
        time.sleep(0.1)
    assert list_file_names() == ["résultat.tif", SOURCE]


def test_killed_job_resumes(pixels):
    with start_upscale("-o", "result.vrt") as process:
        assert any(any(Path("result.parts").glob("[!.]*.tif")) for _ in process.stdout)
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in Path("result.parts").glob("[!.]*.tif")}
    assert finished and not Path("result.vrt").exists()
    assert run_upscale("-o", "result.vrt") == 0
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert_pixels_close(read_pixels("result.vrt"), rssr.upscale_array(pixels))
