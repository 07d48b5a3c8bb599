"""Windows file locking, network shares, and settings that threads share."""

import errno
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from rasterio.env import get_gdal_config

import rssr
from rssr.io import atomic
from rssr.io.reader import open_dataset

from ..rasters import make_test_image, read_pixels, write_raster
from .support import TIMEOUT_SECONDS, assert_downsamples_to, list_file_names, upscale_and_read

STDIN_WATCHER = """
import os, threading
from rssr.cli.signals import exit_on_stdin
exit_on_stdin(130)
print(os.read(0, 1), flush=True)
threading.Event().wait()
"""


def deny_renames(monkeypatch, is_denied):
    original_replace = Path.replace

    def replace(path, target):
        if is_denied(path, Path(target)):
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        return original_replace(path, target)

    monkeypatch.setattr(Path, "replace", replace)


def test_rename_is_retried(monkeypatch):
    denials = [True, True]
    deny_renames(monkeypatch, lambda *_: denials and denials.pop())
    assert_downsamples_to(upscale_and_read(write_raster("in.tif", make_test_image(1))), make_test_image(1))
    assert (denials, list_file_names()) == ([], ["in.tif", "out.tif"])


@pytest.mark.parametrize("open_name", ["out.tif", "result.part"])
def test_result_is_kept_if_it_cannot_be_renamed(monkeypatch, open_name):
    monkeypatch.setattr(atomic, "_RENAME_TIMEOUT_SECONDS", 0)
    deny_renames(monkeypatch, lambda path, target: open_name in (path.name, target.name))
    for name in ("out.tif", "out.tif.ovr"):
        Path(name).write_text("old")
    with pytest.raises(rssr.RssrError, match="another process") as error_info:
        upscale_and_read(write_raster("in.tif", make_test_image(1)))
    (recovered_path,) = Path.cwd().glob("out.recovered-*.tif")
    assert str(recovered_path) in str(error_info.value)
    assert_downsamples_to(read_pixels(recovered_path), make_test_image(1))
    assert Path("out.tif").read_text() == Path("out.tif.ovr").read_text() == "old"


@pytest.mark.parametrize("name", ["out.tif", "a" * 120 + ".tif"])
def test_staging_directory_is_short_and_has_default_permissions(name):
    Path("plain").mkdir()
    with atomic.stage_output(Path(name).absolute()) as path:
        assert path.parent.stat().st_mode == Path("plain").stat().st_mode
        assert len(path.parent.name) < 40


@pytest.mark.parametrize("name", ["out.tif", "out.vrt"])
@pytest.mark.parametrize("error", [OSError(errno.ENOLCK, "No locks available"), Timeout("lock")])
def test_job_runs_without_lock_support_and_keeps_other_runs(monkeypatch, name, error):
    def fail_to_lock(*_, **__):
        raise error

    monkeypatch.setattr(FileLock, "acquire", fail_to_lock)
    other_run_path = Path(f".{name}.12345678.rssr-tmp/result.part")
    other_run_path.parent.mkdir()
    other_run_path.touch()
    assert_downsamples_to(
        upscale_and_read(write_raster("in.tif", make_test_image(1)), name), make_test_image(1)
    )
    assert other_run_path.exists()


@pytest.mark.parametrize(
    "code", [errno.ENOSPC, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG, errno.EFBIG, None]
)
def test_only_a_full_disk_is_reported_as_one(code):
    with pytest.raises(rssr.RssrError) as error_info, atomic.translate_write_errors(Path("out.tif")):
        raise OSError(code, os.strerror(code or 0))
    assert ("Free some space" in str(error_info.value)) == (code == errno.ENOSPC)


def test_threads_add_to_the_cache_limit_and_restore_settings_in_any_order():
    write_raster("in.tif", make_test_image(1))
    original_settings = get_gdal_config("GDAL_CACHEMAX"), list(warnings.filters)
    first_stack, second_stack = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        first_thread.submit(first_stack.enter_context, open_dataset("in.tif")).result()
        single_bytes = get_gdal_config("GDAL_CACHEMAX")
        second_thread.submit(second_stack.enter_context, open_dataset("in.tif")).result()
        assert get_gdal_config("GDAL_CACHEMAX") == 2 * single_bytes
        first_thread.submit(first_stack.close).result()
        assert get_gdal_config("GDAL_CACHEMAX") == single_bytes
        second_thread.submit(second_stack.close).result()
    assert (get_gdal_config("GDAL_CACHEMAX"), warnings.filters) == original_settings


def test_watched_stdin_leaves_descriptor_zero_free():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STDIN_WATCHER], text=True, **pipes) as process:
        assert process.stdout.readline() == "b''\n"
        process.stdin.close()
        assert process.wait(TIMEOUT_SECONDS) == 130
