"""A bundle, an unfinished partitioned job and a patch cache in format 1 remain usable."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil

import rssr

from ..rasters import make_test_image, read_pixels
from .support import assert_downsamples_to, assert_pixels_close, upscale_and_read

STORED_SOURCE_NAME = "/vsimem/format1/source.tif"


@pytest.fixture
def job_options(format1_directory):
    return {"model": format1_directory / "bundle", "device": "cpu", "precision": "float32"}


@pytest.fixture(params=["memory", "disk"])
def source(request, format1_directory):
    """Copy the job and the patch cache to the working directory, and return the name of their source."""
    shutil.copytree(format1_directory / "job.parts", "job.parts")
    shutil.copy(format1_directory / "patch_cache.npz", ".")
    if request.param == "disk":
        path = Path(shutil.copy(format1_directory / "source.tif", ".")).resolve()
        relocate_fixtures(path)
        yield str(path)
    else:
        rasterio.shutil.copyfiles(format1_directory / "source.tif", STORED_SOURCE_NAME)
        yield STORED_SOURCE_NAME
        rasterio.shutil.delete(STORED_SOURCE_NAME)


def relocate_fixtures(source_path):
    """Replace the source fingerprint with the one that format 1 stores for a file at `source_path`."""
    (job_path,) = Path("job.parts").glob("*.json")
    job, stat = json.loads(job_path.read_text()), source_path.stat()
    job["source"][:2] = str(source_path), [[str(source_path), stat.st_size, stat.st_mtime_ns]]
    job_path.write_text(json.dumps(job))
    identity = {name: value for name, value in job.items() if name != "survey"}
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
    for path in list(Path("job.parts").glob(f"{job_path.stem}*")):
        path.rename(path.with_name(path.name.replace(job_path.stem, key)))
    with np.load("patch_cache.npz") as cache:
        patches = cache["patches"]
    np.savez("patch_cache.npz", rssr_survey=json.dumps([1, job["source"]]), patches=patches)


def get_file_identity(path):
    return path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_bundle_upscales(format1_directory, scale, precision):
    pixels = make_test_image()
    output = rssr.upscale_array(pixels, model=format1_directory / "bundle", scale=scale, precision=precision)
    assert_downsamples_to(output, pixels, scale)


def test_job_resumes_without_rewriting_finished_partition(source, job_options, monkeypatch):
    monkeypatch.setattr("rssr.pipeline.partitions.__version__", "99.0.0")
    (partition_path,) = Path("job.parts").glob("*.tif")
    original_identity, fractions = get_file_identity(partition_path), []
    result = rssr.upscale(source, "job.vrt", on_progress=fractions.append, **job_options)
    assert fractions[0] == pytest.approx(2048 / 2080)
    assert get_file_identity(partition_path) == original_identity
    with rasterio.open("job.vrt") as output, rasterio.open(source) as dataset:
        output_pixels, source_pixels = output.read(), dataset.read()
    np.testing.assert_array_equal(output_pixels[..., :4096], read_pixels(partition_path))
    assert_downsamples_to(output_pixels[..., 4096:], source_pixels[..., 2048:])
    # The statistics include those stored in the finished partition.
    mean_shift = output_pixels.mean() - source_pixels.mean()
    assert result.measurements[0].mean_shift == pytest.approx(mean_shift, abs=1e-9)


def test_patch_cache_is_used_and_not_rewritten(source, job_options):
    options = {"window": (0, 0, 64, 16), **job_options}
    original_identity = get_file_identity(Path("patch_cache.npz"))
    cached_output = upscale_and_read(source, survey="patch_cache.npz", **options)
    assert get_file_identity(Path("patch_cache.npz")) == original_identity
    assert_pixels_close(cached_output, upscale_and_read(source, **options))
