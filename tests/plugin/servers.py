"""Loopback test servers: map tiles, WMS, static files, a package index and a proxy."""

from __future__ import annotations

import base64
import contextlib
import re
import select
import socket
import ssl
import subprocess
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

HALF_WORLD = 20037508.342789244
CAPABILITIES = """<WMT_MS_Capabilities version="1.1.1"><Service><Name>OGC:WMS</Name><Title>t</Title></Service>
<Capability><Request><GetMap><Format>image/png</Format><DCPType><HTTP><Get>
<OnlineResource xmlns:xlink="http://www.w3.org/1999/xlink" xlink:href="http://127.0.0.1:{port}/wms?"/>
</Get></HTTP></DCPType></GetMap></Request><Layer><Name>scene</Name><Title>scene</Title><SRS>EPSG:32632</SRS>
<LatLonBoundingBox minx="9" miny="45.1" maxx="9.1" maxy="45.2"/>
<BoundingBox SRS="EPSG:32632" minx="500000" miny="4999520" maxx="500640" maxy="5000000"/>
</Layer></Capability></WMT_MS_Capabilities>"""


def format_wmts_capabilities(port: int, zoom: int) -> str:
    """Return WMTS capabilities that expose the served XYZ tiles of level `zoom`."""
    return f"""<Capabilities xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows/1.1"
version="1.0.0"><Contents><Layer><ows:Identifier>tiles</ows:Identifier>
<Style isDefault="true"><ows:Identifier>plain</ows:Identifier></Style><Format>image/png</Format>
<TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink>
<ResourceURL format="image/png" resourceType="tile"
template="http://127.0.0.1:{port}/{{TileMatrix}}/{{TileCol}}/{{TileRow}}.png"/></Layer>
<TileMatrixSet><ows:Identifier>web</ows:Identifier><ows:SupportedCRS>EPSG:3857</ows:SupportedCRS>
<TileMatrix><ows:Identifier>{zoom}</ows:Identifier>
<ScaleDenominator>{2 * HALF_WORLD / 2**zoom / 256 / 0.00028}</ScaleDenominator>
<TopLeftCorner>{-HALF_WORLD} {HALF_WORLD}</TopLeftCorner>
<TileWidth>256</TileWidth><TileHeight>256</TileHeight>
<MatrixWidth>{2**zoom}</MatrixWidth><MatrixHeight>{2**zoom}</MatrixHeight></TileMatrix>
</TileMatrixSet></Contents></Capabilities>"""


@contextlib.contextmanager
def run_server(server_type: str, directory: Path) -> Iterator[int]:
    """Yield the port of a server for `directory`. It is a subprocess, as QGIS may block holding the GIL."""
    command = [sys.prefix + "/bin/python3", __file__, server_type, str(directory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


class FileHandler(SimpleHTTPRequestHandler):
    """Serves a directory, with range requests. Marker files in the directory inject errors.

    `broken` fails all requests, `NAME.broken` fails `NAME.png`, and `silent` never responds. `headers` lists
    required request headers, and `cut` holds the byte count at which WMS images are truncated.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments, directory=sys.argv[2])

    def log_message(self, *_):
        with Path(self.directory, "requests.log").open("a") as log:
            print(self.path, file=log)

    def do_GET(self):
        directory = Path(self.directory)
        query = {key.upper(): value for key, value in parse_qsl(urlsplit(self.path).query)}
        if query.get("REQUEST") == "GetCapabilities":
            self.send_body(
                CAPABILITIES.format(port=self.server.server_port).encode(), "application/vnd.ogc.wms_xml"
            )
        elif (directory / "headers").exists() and not self.has_headers((directory / "headers").read_text()):
            self.send_error(403)
        elif (directory / "silent").exists():
            self.log_message()
            self.rfile.read()
        elif (directory / "broken").exists() or (directory / f"{self.path[1:-4]}.broken").exists():
            self.send_error(500)
        elif query.get("REQUEST") == "GetMap":
            byte_count = int((directory / "cut").read_text()) if (directory / "cut").exists() else None
            self.send_body(self.render_map(query)[:byte_count], "image/png")
        elif (range_match := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")) and (
            directory / self.path[1:]
        ).is_file():
            data = (directory / self.path[1:]).read_bytes()
            chunk = data[int(range_match[1]) : int(range_match[2]) + 1]
            content_range = f"bytes {range_match[1]}-{int(range_match[1]) + len(chunk) - 1}/{len(data)}"
            self.send_body(chunk, "image/tiff", 206, {"Content-Range": content_range})
        else:
            super().do_GET()

    def has_headers(self, headers):
        return all(self.headers[name] == value for name, value in re.findall("(.*): (.*)", headers))

    def render_map(self, query):
        from osgeo import gdal

        gdal.UseExceptions()
        left, bottom, right, top = map(float, query["BBOX"].split(","))
        size = {"width": int(query["WIDTH"]), "height": int(query["HEIGHT"])}
        # One file per connection, because the map canvas sends requests concurrently.
        image_path = Path(self.directory, f"map{self.client_address[1]}.png")
        gdal.Translate(
            str(image_path), f"{self.directory}/scene.tif", projWin=(left, top, right, bottom), **size
        )
        return image_path.read_bytes()

    def send_body(self, body, content_type, status=200, headers=None):
        self.send_response(status)
        for name, value in {
            "Content-Type": content_type,
            "Content-Length": len(body),
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class ProxyHandler(BaseHTTPRequestHandler):
    """Tunnels every request to a loopback port, for the credentials in the directory's file `login`."""

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        login = base64.b64encode(Path(sys.argv[2], "login").read_bytes()).decode()
        if self.headers["Proxy-Authorization"] != f"Basic {login}":
            self.send_error(407)
            return
        with Path(sys.argv[2], "tunnelled").open("a") as log:
            print(self.path, file=log)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
            self.send_response(200)
            self.end_headers()
            peers = {upstream: self.connection, self.connection: upstream}
            with contextlib.suppress(OSError):
                while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                    peers[ready].sendall(data)


def write_certificate(directory: Path) -> Path:
    """Write the certificate that the `https` server of `directory` presents, and return that of its CA."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    authority = ["-subj", "/CN=RSSR test CA", "-keyout", "ca-key.pem", "-out", "ca.pem"]
    authority += ["-addext", "keyUsage=keyCertSign,digitalSignature"]
    server = ["-subj", "/CN=RSSR test", "-keyout", "key.pem", "-out", "certificate.pem"]
    server += ["-CA", "ca.pem", "-CAkey", "ca-key.pem", "-addext", "basicConstraints=CA:FALSE"]
    server += ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    for arguments in (authority, server):
        subprocess.run([*command, *arguments], cwd=directory, check=True, capture_output=True)
    return directory / "ca.pem"


if __name__ == "__main__":
    httpd = ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler if sys.argv[1] == "proxy" else FileHandler)
    httpd.handle_error = lambda *_: None
    if sys.argv[1] == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(Path(sys.argv[2], "certificate.pem"), Path(sys.argv[2], "key.pem"))
        httpd.socket = context.wrap_socket(httpd.socket, server_side=True)
    print(httpd.server_port, flush=True)
    httpd.serve_forever()
