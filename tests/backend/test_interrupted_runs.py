"""Signals, full disks and concurrent runs, with real processes."""

import signal
from pathlib import Path

import numpy as np
import pytest

import rssr

from ..rasters import make_test_image, read_pixels, write_raster, write_vrt
from .support import TIMEOUT_SECONDS, list_file_names, run_cli, start_cli, upscale_and_read

resource = pytest.importorskip("resource")


@pytest.fixture
def running_process():
    """A long CLI run that is replacing out.tif, and has reported progress."""
    write_raster("small.tif", make_test_image(1, 300, 300))
    write_vrt("in.vrt", 20_000, 20_000, ("Byte", "small.tif", ""))
    Path("out.tif").write_text("old")
    with start_cli(
        "upscale", "in.vrt", "-o", "out.tif", "--overwrite", "--watch-stdin", "--threads", 1
    ) as process:
        while not list(Path().glob(".out.tif.*/*.part")):
            assert "progress" in process.stdout.readline()
        yield process
        process.kill()


@pytest.mark.parametrize(
    "request_stop",
    [
        lambda process: process.send_signal(signal.SIGINT),
        lambda process: process.terminate(),
        lambda process: print(file=process.stdin, flush=True),
        lambda process: process.stdin.close(),
    ],
    ids=["ctrl-c", "sigterm", "line", "closed"],
)
def test_stopped_run_exits_130_and_removes_temp_files(running_process, request_stop):
    request_stop(running_process)
    assert running_process.wait(TIMEOUT_SECONDS) == 130
    assert running_process.stderr.read() == "rssr: Stopped.\n"
    assert (list_file_names(), Path("out.tif").read_text()) == (["in.vrt", "out.tif", "small.tif"], "old")


def test_next_run_removes_temp_directory_of_killed_run(running_process):
    running_process.kill()
    running_process.wait()
    assert len(list(Path().glob(".out.tif.*.rssr-tmp"))) == 1
    assert Path("out.tif").read_text() == "old"
    upscale_and_read("small.tif")
    assert list_file_names() == ["in.vrt", "out.tif", "small.tif"]


def test_concurrent_runs_to_one_output_do_not_interfere(running_process):
    concurrent_run_files = list(Path().glob(".out.tif.*.rssr-tmp/*"))
    np.testing.assert_array_equal(
        upscale_and_read("small.tif"), rssr.upscale_array(make_test_image(1, 300, 300))
    )
    assert concurrent_run_files
    assert all(file.exists() for file in concurrent_run_files)
    assert running_process.poll() is None


@pytest.mark.slow
@pytest.mark.parametrize("extra_arguments", [[], ["--cog"], ["--threads", 4]])
def test_full_disk_prints_one_line_and_preserves_old_output(extra_arguments):
    write_raster("in.tif", make_test_image(3, 150, 300), mask=make_test_image(1, 150, 300)[0] > 90)
    run_cli("upscale", "in.tif", "-o", "out.tif", *extra_arguments)
    old_content = Path("out.tif").read_bytes()
    for max_file_bytes in (100, len(old_content) // 2, len(old_content) - 3000, len(old_content) - 40):

        def limit_file_size(max_file_bytes=max_file_bytes):
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

        process = run_cli(
            "upscale", "in.tif", "-o", "out.tif", "--overwrite", *extra_arguments, preexec_fn=limit_file_size
        )
        assert process.returncode == 1
        (line,) = process.stderr.splitlines()
        assert "cannot be written (File too large)" in line
        assert "out.tif" in line
        assert (list_file_names(), Path("out.tif").read_bytes()) == (["in.tif", "out.tif"], old_content)
    assert read_pixels("out.tif").shape == (3, 300, 600)
