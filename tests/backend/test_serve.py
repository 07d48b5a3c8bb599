"""`rssr serve`, and the analyses and networks that a process keeps for repeated previews."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import rssr
from rssr.inference.feedforward import FeedForwardModel
from rssr.pipeline import preparation

from ..rasters import make_test_image, read_pixels, write_raster, write_vrt
from .support import TIMEOUT_SECONDS, assert_pixels_close, list_file_names, start_cli

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")


def send_request(process, request):
    """Send `request`, and return the events up to and including `done`."""
    print(json.dumps(request), file=process.stdin, flush=True)
    events = []
    while not events or events[-1]["event"] != "done":
        events.append(json.loads(process.stdout.readline()))
    return events


def test_server_survives_errors_reads_changed_sources_and_exits_when_stdin_closes():
    with start_cli("serve") as process:
        for request, status in (({"a": 1}, 2), (["serve"], 2), (["info", "-x"], 2), (["info", "no.tif"], 1)):
            error, done = send_request(process, request)
            assert (error["event"], done["status"]) == ("error", status)
        for name in ("in.tif", "/vsigzip/in.tif.gz"):
            for pixels in (make_test_image(2), make_test_image(2, 300, 280)[::-1] // 3):
                Path("in.tif.gz").write_bytes(
                    gzip.compress(Path(write_raster("in.tif", pixels)).read_bytes())
                )
                request = ["upscale", name, "-o", "out.tif", "--overwrite", "--survey", "cache"]
                *_, result, done = send_request(process, request)
                assert (result["event"], done["status"]) == ("result", 0), result
                assert_pixels_close(read_pixels("out.tif"), rssr.upscale_array(pixels))
        process.stdin.close()
        assert process.wait(TIMEOUT_SECONDS) == 0


def test_closing_stdin_cancels_the_running_request():
    write_raster("small.tif", make_test_image(1, 300, 300))
    write_vrt("in.vrt", 20_000, 20_000, ("Byte", "small.tif", ""))
    with start_cli("serve") as process:
        print(json.dumps(["upscale", "in.vrt", "-o", "out.tif"]), file=process.stdin, flush=True)
        while not list(Path().glob(".out.tif.*")):
            assert "progress" in process.stdout.readline()
        process.stdin.close()
        assert process.wait(TIMEOUT_SECONDS) == 130
    assert list_file_names() == ["in.vrt", "small.tif"]


def test_idle_server_exits():
    with start_cli("serve", "--idle-timeout", 0.01) as process:
        assert (process.wait(TIMEOUT_SECONDS), process.stderr.read()) == (0, "")


def test_only_a_change_of_area_reuses_the_analysis_and_the_network(monkeypatch):
    calls = []

    def record_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or function(*arguments))

    def upscale_window(column, **options):
        calls.clear()
        rssr.upscale(
            "in.tif", "out.tif", window=(column, 0, 16, 16), survey="cache", overwrite=True, **options
        )
        return read_pixels("out.tif")

    pixels = make_test_image(3, 41, 43)
    write_raster("in.tif", pixels)
    expected = rssr.upscale_array(pixels)
    record_calls(preparation, "analyze_for_model")
    record_calls(FeedForwardModel, "create_predictor")
    upscale_window(0)
    assert calls == ["analyze_for_model", "create_predictor"]
    np.testing.assert_allclose(upscale_window(16), expected[:, :32, 32:64], atol=1)
    assert calls == []
    upscale_window(16, sharpness=0.5)
    assert calls == ["analyze_for_model", "create_predictor"]
