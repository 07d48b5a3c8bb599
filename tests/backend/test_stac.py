"""STAC items as inputs: files, objects, and URLs on a loopback server."""

import json
import multiprocessing
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
import rasterio

import rssr

from ..products import average_blocks, make_scene, write_grid
from .support import upscale_and_read

COG_TYPE = "image/tiff; application=geotiff; profile=cloud-optimized"


def write_item(side_px=72, **properties):
    """Write a Sentinel-2 item in the style of Earth Search, and return it."""
    scene = make_scene(3, side_px)
    assets = {"visual": {"href": "TCI.tif", "type": COG_TYPE, "roles": ["visual"]}}
    for band, (key, name, ratio) in zip(scene, [("swir16", "B11", 2), ("red", "B04", 1), ("nir", "B08", 1)]):
        pixels = average_blocks(band[None], ratio)
        write_grid(f"item/{name}.tif", pixels, 10 * ratio, tiled=True, blockxsize=128, blockysize=128)
        raster_bands = [{"nodata": 0, "scale": 0.0001, "offset": -0.1}]
        assets[f"{key}-jp2"] = {"href": f"{name}.jp2", "type": "image/jp2"}
        assets[key] = {"href": f"./{name}.tif", "type": COG_TYPE, "raster:bands": raster_bands}
    item = {"type": "Feature", "id": "test", "assets": assets}
    item["properties"] = {"constellation": "sentinel-2", **properties}
    Path("item/item.json").write_text(json.dumps(item))
    return item


def serve_directory(directory, ports, sent_bytes):
    class RangeHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = Path(directory, urlsplit(self.path).path[1:])
            if not path.is_file():
                self.send_error(404)
                return
            content = path.read_bytes()
            match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            body = content[int(match[1]) : int(match[2]) + 1] if match else content
            self.send_response(206 if match else 200)
            if match:
                self.send_header(
                    "Content-Range", f"bytes {match[1]}-{int(match[1]) + len(body) - 1}/{len(content)}"
                )
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                sent_bytes.value += len(body)
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        ports.put(server.server_port)
        server.serve_forever()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve the working directory from another process, since GDAL may hold the GIL during a request."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = multiprocessing.get_context("spawn")
    ports, sent_bytes = context.Queue(), context.Value("q")
    process = context.Process(target=serve_directory, args=(tmp_path, ports, sent_bytes))
    process.start()
    yield SimpleNamespace(url=f"http://127.0.0.1:{ports.get(timeout=120)}", sent_bytes=sent_bytes)
    process.terminate()
    process.join()


@pytest.mark.parametrize(("is_applied", "offset"), [(False, -0.1), (True, 0)])
def test_item_file_and_object_equal_the_stack_of_their_assets(is_applied, offset):
    item = write_item(**{"earthsearch:boa_offset_applied": is_applied})
    expected = upscale_and_read([f"item/{name}.tif" for name in ("B04", "B08", "B11")], scale=1, nodata=0)
    item["links"] = [{"rel": "self", "href": str(Path("item/item.json").absolute())}]
    for source in ("item/item.json", SimpleNamespace(to_dict=lambda: item)):
        np.testing.assert_array_equal(upscale_and_read(source, scale=1), expected)
        with rasterio.open("out.tif") as dataset:
            assert (dataset.descriptions, dataset.offsets) == (("B04", "B08", "B11"), (offset,) * 3)


def test_item_of_another_sensor_takes_its_bands_from_the_assets():
    scene = make_scene(3)
    bands = [{"name": "b", "eo:common_name": "blue", "raster:scale": 0.5}, {"name": "r"}]
    assets = {
        "pan": {"href": write_grid("pan.tif", scene[:1], 1)},
        "ms": {"href": write_grid("ms.tif", average_blocks(scene[1:], 4), 4), "bands": bands},
        "thumbnail": {"href": "thumbnail.tif", "roles": ["thumbnail"]},
    }
    rssr.upscale({"id": "test", "assets": assets}, "out.tif", scale=1, bands=["r", "blue"])
    with rasterio.open("out.tif") as dataset:
        assert (dataset.descriptions, dataset.scales, dataset.res) == (("r", "b"), (1, 0.5), (1, 1))


@pytest.mark.slow
def test_remote_item_is_read_by_windows(server):
    write_item(3072)
    settings = {"scale": 1, "window": (1000, 1000, 64, 64), "bands": ["swir16"]}
    output = upscale_and_read(f"{server.url}/item/item.json", **settings)
    np.testing.assert_array_equal(output, upscale_and_read("item/item.json", **settings))
    assert 0 < server.sent_bytes.value < 0.6 * sum(path.stat().st_size for path in Path("item").iterdir())


@pytest.mark.slow
def test_remote_item_errors_name_the_cause(server):
    item = write_item()
    item["assets"]["red"]["href"] = Path("item/B04.tif").absolute().as_uri()
    Path("item/item.json").write_text(json.dumps(item))
    for name, cause in [("item/item.json", "the item is remote, but its asset"), ("absent.json", "404")]:
        with pytest.raises(rssr.RssrError, match=cause):
            rssr.upscale(f"{server.url}/{name}", "out.tif")
