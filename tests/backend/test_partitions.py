"""Partitioned output: equivalence to one file, resuming, and Dask clusters."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import rasterio

import rssr
from rssr.pipeline import partitions

from ..rasters import make_test_image, read_pixels, read_valid_mask, write_raster
from .support import GCPS, RPCS, TIMEOUT_SECONDS, assert_pixels_close, upscale_and_read

# A job that blocks in the middle of a partition, until it is killed.
BLOCKING_JOB = """
import rssr.pipeline.partitions
rssr.pipeline.partitions.PARTITION_PX = 32
block_halfway = lambda fraction: fraction > 0.5 and input("blocked\\n")
rssr.upscale("in.tif", "out.vrt", tile=16, on_progress=block_halfway)
"""


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_PX", 32)


def get_partition_mtimes():
    return {file.name: file.stat().st_mtime_ns for file in Path("out.parts").glob("*.tif")}


def interrupt_halfway(**options):
    def raise_after_half(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rssr.upscale("in.tif", "out.vrt", on_progress=raise_after_half, **options)
    return get_partition_mtimes()


def set_metadata(dataset):
    dataset.descriptions, dataset.scales = ("a", "b & c", "SCL"), (1, 2, 3)
    dataset.update_tags(SENSOR="é")


@pytest.mark.parametrize(
    "profile",
    [
        {"nodata": 100},
        {"mask": make_test_image(1, 70, 90)[0] > 90, "georeference": {"rpcs": RPCS}},
        {"georeference": {"gcps": GCPS, "crs": "EPSG:4326"}},
    ],
)
def test_partitioned_output_equals_single_file_after_move(small_partitions, profile):
    write_raster("in.tif", make_test_image(3, 70, 90), on_open=set_metadata, **profile)
    options = {"scale": 3, "window": (7, 3, 80, 66)}
    single, mosaic = (rssr.upscale("in.tif", name, **options) for name in ("one.tif", "a/out.vrt"))
    Path("a").rename("b")
    assert len(list(Path("b/out.parts").glob("*.tif"))) == 9
    assert_pixels_close(read_pixels("b/out.vrt"), read_pixels("one.tif"))
    np.testing.assert_array_equal(read_valid_mask("b/out.vrt"), read_valid_mask("one.tif"))
    assert mosaic.measurements[1].shrink_rmse == pytest.approx(single.measurements[1].shrink_rmse, rel=1e-3)
    with rasterio.open("one.tif") as single_file, rasterio.open("b/out.vrt") as output:
        for name in ("crs", "transform", "nodata", "descriptions", "scales", "colorinterp", "rpcs"):
            assert getattr(output, name) == getattr(single_file, name)
        assert [(p.row, p.col, p.x) for p in output.gcps[0]] == [
            (p.row, p.col, pytest.approx(p.x)) for p in single_file.gcps[0]
        ]
        assert (
            output.tags().items()
            >= {key: single_file.tags()[key] for key in ("SENSOR", "RSSR_SURVEY")}.items()
        )


def test_interrupted_job_resumes_without_recomputing(small_partitions, monkeypatch):
    expected = upscale_and_read(write_raster("in.tif", make_test_image(1, 70, 90)))
    finished = interrupt_halfway()
    assert 0 < len(finished) < 9
    assert not Path("out.vrt").exists()
    monkeypatch.setattr("rssr.pipeline.preparation.sample_patches", None)
    fractions = []
    rssr.upscale("in.tif", "out.vrt", threads=1, on_progress=fractions.append)
    assert finished.items() < get_partition_mtimes().items()
    assert fractions[0] > 0.3
    assert_pixels_close(read_pixels("out.vrt"), expected)


@pytest.mark.parametrize(
    "change", [{"scale": 3}, {"sharpness": 0.5}, {"bands": (2, 1)}, {"precision": "int8"}, {}]
)
def test_changed_job_never_reuses_old_partitions(small_partitions, change):
    write_raster("in.tif", make_test_image(2, 70, 90))
    old = interrupt_halfway()
    if not change:
        write_raster("in.tif", make_test_image(2, 70, 90, seed=1))
    with pytest.raises(rssr.RssrError, match=r"another source, model, options.*--overwrite"):
        rssr.upscale("in.tif", "out.vrt", **change)
    assert get_partition_mtimes() == old
    Path("out.parts/notes.txt").touch()
    assert_pixels_close(upscale_and_read("in.tif", "out.vrt", **change), upscale_and_read("in.tif", **change))
    assert not old.keys() & get_partition_mtimes().keys()
    assert Path("out.parts/notes.txt").exists()


def test_old_vrt_is_readable_until_replacement_is_complete(small_partitions):
    old = upscale_and_read(write_raster("in.tif", make_test_image(1, 70, 90)), "out.vrt")
    interrupt_halfway(scale=3, overwrite=True)
    np.testing.assert_array_equal(read_pixels("out.vrt"), old)


def test_job_in_newer_format_is_rejected(small_partitions):
    write_raster("in.tif", make_test_image(1, 70, 90))
    interrupt_halfway()
    (job_file,) = Path("out.parts").glob("*.json")
    job_file.write_text(json.dumps({**json.loads(job_file.read_text()), "format": 99}))
    with pytest.raises(rssr.RssrError, match="newer format"):
        rssr.upscale("in.tif", "out.vrt")


def test_source_modified_during_job_is_rejected(small_partitions):
    write_raster("in.tif", make_test_image(1, 70, 90))
    with pytest.raises(rssr.RssrError, match="changed during"):
        rssr.upscale("in.tif", "out.vrt", on_progress=lambda _: os.utime("in.tif", (0, 0)))
    assert not Path("out.vrt").exists()


def test_killed_job_resumes_and_concurrent_run_is_rejected(small_partitions):
    expected = upscale_and_read(write_raster("in.tif", make_test_image(1, 70, 90)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BLOCKING_JOB], text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            with pytest.raises(rssr.RssrError, match="another run"):
                rssr.upscale("in.tif", "out.vrt")
        finally:
            process.kill()
    finished = get_partition_mtimes()
    assert len(list(Path("out.parts").glob(".*.rssr-tmp"))) == 1
    assert {file.name for file in Path("out.parts").rglob("*.tif")} == finished.keys() != set()
    rssr.upscale("in.tif", "out.vrt")
    assert finished.items() < get_partition_mtimes().items()
    assert not list(Path("out.parts").glob(".*.rssr-tmp"))
    assert_pixels_close(read_pixels("out.vrt"), expected)


@pytest.mark.slow
def test_cluster_job_completes_after_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    write_raster("in.tif", make_test_image(1, 48, 12 * partitions.PARTITION_PX), tiled=True)
    Path("cluster").mkdir()
    with ExitStack() as exit_stack:

        def start_dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "cluster.json"]
            process = exit_stack.enter_context(subprocess.Popen(command, cwd="cluster"))
            exit_stack.callback(process.kill)
            return process

        def kill_worker_after_first_partition(fraction):
            if 0 < fraction < 1:
                workers[0].kill()

        start_dask("scheduler", "--port", "0")
        workers = [
            start_dask("worker", "--nthreads", "1", "--no-nanny", "--local-directory", ".") for _ in range(2)
        ]
        with distributed.Client(scheduler_file="cluster/cluster.json", timeout=TIMEOUT_SECONDS) as client:
            client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)
            options = {"scheduler": client.scheduler.address, "device": "cpu"}
        result = rssr.upscale("in.tif", "out.vrt", on_progress=kill_worker_after_first_partition, **options)
        assert workers[0].wait(TIMEOUT_SECONDS) != 0
    assert (result.device, len(get_partition_mtimes())) == ("cpu", 12)
    assert_pixels_close(read_pixels("out.vrt"), upscale_and_read("in.tif", device="cpu"))
