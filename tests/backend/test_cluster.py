"""Failures on a Dask cluster, whose workers are threads of the test process."""

import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import rssr
from rssr.pipeline import cluster_worker, partitions

from ..rasters import make_test_image, read_pixels, write_raster
from .support import assert_pixels_close, upscale_and_read

distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("rssr.pipeline.cluster")


@pytest.fixture
def local_cluster(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_PX", 32)
    monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0.05)
    write_raster("in.tif", make_test_image(1, 32, 128))
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as instance:
        yield instance


def upscale_on_cluster(local_cluster, **options):
    rssr.upscale("in.tif", "out.vrt", scheduler=local_cluster.scheduler_address, device="cpu", **options)


def fail_first_partition(monkeypatch, failure_count):
    attempt_counts, write_geotiff = Counter(), cluster_worker.write_geotiff

    def write_or_fail(job, source, window, *arguments):
        attempt_counts[window.left] += 1
        if window.left == 0 and attempt_counts[0] <= failure_count:
            raise rssr.RssrError("The share is unavailable.")
        write_geotiff(job, source, window, *arguments)

    monkeypatch.setattr(cluster_worker, "write_geotiff", write_or_fail)


@pytest.mark.slow
def test_failed_task_is_retried(local_cluster, monkeypatch):
    fail_first_partition(monkeypatch, 2)
    upscale_on_cluster(local_cluster)
    assert_pixels_close(read_pixels("out.vrt"), upscale_and_read("in.tif", device="cpu"))


@pytest.mark.slow
def test_other_partitions_finish_before_a_failure_is_raised(local_cluster, monkeypatch):
    fail_first_partition(monkeypatch, 3)
    with pytest.raises(rssr.RssrError, match="share is unavailable"):
        upscale_on_cluster(local_cluster)
    assert len(list(Path("out.parts").glob("*.tif"))) == 3


@pytest.mark.slow
def test_job_times_out_once_all_workers_are_gone(local_cluster, monkeypatch):
    monkeypatch.setattr(cluster, "_NO_WORKER_TIMEOUT_SECONDS", 0.5)
    messages = []

    def stop_workers(_):
        local_cluster.scale(0)
        local_cluster.sync(local_cluster._correct_state)

    with pytest.raises(rssr.RssrError, match=r"no worker for 0\.5 s.*resume"):
        upscale_on_cluster(local_cluster, on_progress=stop_workers, on_message=messages.append)
    assert "no worker" in messages[-1]


@pytest.mark.slow
def test_job_fails_once_the_scheduler_is_gone(local_cluster, monkeypatch):
    def close_cluster(fraction):
        if fraction > 0:
            local_cluster.close()

    monkeypatch.setattr(cluster_worker, "write_geotiff", lambda *_: time.sleep(0.5))
    with pytest.raises(rssr.RssrError, match=r"Dask cluster .* failed"):
        upscale_on_cluster(local_cluster, on_progress=close_cluster)


@pytest.mark.slow
def test_client_waits_until_partitions_are_visible(local_cluster, monkeypatch):
    is_complete, hidden_counts = partitions.Partition.is_complete, Counter()

    def is_complete_with_stale_cache(partition):
        if threading.current_thread() is threading.main_thread():
            hidden_counts[partition.window] += 1
        return hidden_counts[partition.window] > 3 and is_complete(partition)

    monkeypatch.setattr(partitions.Partition, "is_complete", is_complete_with_stale_cache)
    upscale_on_cluster(local_cluster)
    assert set(hidden_counts.values()) == {4}


def test_other_version_is_rejected_before_unpickling():
    with pytest.raises(rssr.RssrError, match="another version"):
        cluster_worker.run_task("other digest", b"not a pickle")


def test_task_holds_no_platform_specific_path_class():
    serialized_task = cluster_worker.serialize_task(Path("a/b").as_posix)
    assert b"pathlib" not in serialized_task
    assert cluster_worker.run_task(cluster_worker.compute_code_digest(), serialized_task) == "a/b"


@pytest.mark.parametrize(
    ("memory_gib", "thread_count", "expected"), [(0, 1, 4), (1, 1, 1), (8, 1, 6), (8, 2, 3), (2, 8, 1)]
)
def test_stochastic_tasks_fit_in_worker_memory(memory_gib, thread_count, expected):
    assert cluster_worker.count_stochastic_tasks(memory_gib * 2**30, thread_count) == expected
