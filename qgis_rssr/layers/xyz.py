"""Export of XYZ tiles to a GeoTIFF without resampling, using QGIS's proxy, cache and authentication.

Newer QGIS stretches each rendered tile by one or two pixels, which would blur and shift the source.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator
from http import HTTPStatus
from itertools import product
from pathlib import Path

from osgeo import gdal
from qgis.core import QgsApplication, QgsDataSourceUri, QgsNetworkAccessManager, QgsRectangle
from qgis.PyQt.QtCore import QEventLoop, QRect, Qt, QTimer, QUrl, QUrlQuery
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtNetwork import QNetworkReply, QNetworkRequest

from ..common.feedback import Feedback, raise_if_cancelled
from . import extents, gdal_io
from .layer_info import DataSource, LayerInfo

_DEFAULT_ZOOM = 18
_MAX_CONCURRENT_REQUESTS = 12
_MAX_ATTEMPTS = 3
_POLL_INTERVAL_MS = 10
_MISSING_TILE_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.NO_CONTENT)

Tile = tuple[int, int]
"""Column and row."""


def is_xyz_layer(source: LayerInfo, data_source: DataSource) -> bool:
    """Return whether `data_source` is an XYZ layer of rendered images."""
    return (
        data_source.provider == "wms"
        and source.expands_to_rgb
        and _parse_uri(data_source).param("type") == "xyz"
    )


def _parse_uri(data_source: DataSource) -> QgsDataSourceUri:
    uri = QgsDataSourceUri()
    uri.setEncodedUri(data_source.uri)
    return uri


def format_tile_url(template: str, zoom: int, column: int, row: int) -> str:
    """Fill the placeholders of the URL `template` for one tile."""
    quadkey = "".join(str((column >> bit & 1) + 2 * (row >> bit & 1)) for bit in reversed(range(zoom)))
    values = {"x": column, "y": row, "-y": 2**zoom - 1 - row, "z": zoom, "q": quadkey, "usage": "export"}
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", str(value))
    return template


def fetch_tiles(
    source: LayerInfo, data_source: DataSource, bounds: QgsRectangle, path: Path, feedback: Feedback
) -> None:
    """Write the tiles that cover the pixel-aligned `bounds` to the GeoTIFF `path`.

    A tile that the server does not have stays transparent.

    Raises:
        PluginError: A request failed, or all tiles are missing.
    """
    size, world_extent = extents.get_pixel_size(source)[0], source.extent
    zoom = int(_parse_uri(data_source).param("zmax") or _DEFAULT_ZOOM) - sum(
        size > level for level in source.zoom_levels
    )
    tile_px = round(world_extent.width() / 2**zoom / size)
    distances = (
        bounds.xMinimum() - world_extent.xMinimum(),
        world_extent.yMaximum() - bounds.yMaximum(),
        bounds.width(),
        bounds.height(),
    )
    left, top, width, height = (round(distance / size) for distance in distances)
    columns, rows = (
        range(offset // tile_px, -(-(offset + count) // tile_px))
        for offset, count in ((left, width), (top, height))
    )
    tiles = [(column, row) for row, column in product(rows, columns)]

    options = [*gdal_io.COPY_OPTIONS, "PHOTOMETRIC=RGB", "ALPHA=YES"]
    dataset = gdal_io.call_gdal(
        data_source,
        lambda: gdal.GetDriverByName("GTiff").Create(str(path), width, height, 4, options=options),
    )
    try:
        dataset.SetGeoTransform((bounds.xMinimum(), size, 0, bounds.yMaximum(), 0, -size))
        dataset.SetProjection(source.crs.toWkt())
        is_empty = True
        for (column, row), image in _fetch_images(data_source, zoom, tiles, feedback):
            tile_rect = QRect(column * tile_px - left, row * tile_px - top, tile_px, tile_px)
            overlap = tile_rect.intersected(QRect(0, 0, width, height))
            image = image.scaled(tile_rect.size(), transformMode=Qt.TransformationMode.SmoothTransformation)
            image = image.copy(overlap.translated(-tile_rect.topLeft())).convertToFormat(
                QImage.Format.Format_RGBA8888
            )
            pixels, is_empty = image.constBits().asstring(image.sizeInBytes()), False
            layout = {"buf_pixel_space": 4, "buf_line_space": image.bytesPerLine(), "buf_band_space": 1}
            if dataset.WriteRaster(*overlap.getRect(), pixels, **layout):
                raise gdal_io.create_read_error(data_source, gdal.GetLastErrorMsg())
        if is_empty or dataset.FlushCache():
            raise gdal_io.create_read_error(
                data_source, "No tile was found." if is_empty else gdal.GetLastErrorMsg()
            )
    finally:
        del dataset  # A traceback would keep the file open, and Windows could not delete it.


def _fetch_images(
    data_source: DataSource, zoom: int, tiles: list[Tile], feedback: Feedback
) -> Iterator[tuple[Tile, QImage]]:
    for start in range(0, len(tiles), _MAX_CONCURRENT_REQUESTS):
        feedback.setProgress(100 * start / len(tiles))
        pending, failure = tiles[start : start + _MAX_CONCURRENT_REQUESTS], ""
        for _ in range(_MAX_ATTEMPTS):
            replies = _send_requests([_create_request(data_source, zoom, tile) for tile in pending], feedback)
            requested, pending = pending, []
            for tile, (status, error, body) in zip(requested, replies):
                image = QImage.fromData(body)
                if error == QNetworkReply.NetworkError.NoError and not image.isNull():
                    yield tile, image
                elif (
                    status not in _MISSING_TILE_STATUSES
                    and error != QNetworkReply.NetworkError.ContentNotFoundError
                ):
                    pending.append(tile)
                    failure = f"HTTP status {status}, network error {error}"
        if pending:
            raise gdal_io.create_read_error(data_source, failure)


def _create_request(data_source: DataSource, zoom: int, tile: Tile) -> QNetworkRequest:
    uri = _parse_uri(data_source)
    request = QNetworkRequest(QUrl(format_tile_url(uri.param("url"), zoom, *tile)))
    attribute = QNetworkRequest.Attribute
    request.setAttribute(attribute.CacheLoadControlAttribute, QNetworkRequest.CacheLoadControl.PreferCache)
    for key, value in QUrlQuery(data_source.uri).queryItems(QUrl.ComponentFormattingOption.FullyDecoded):
        if value and (key == "referer" or key.startswith("http-header:")):
            request.setRawHeader(key.removeprefix("http-header:").encode(), value.encode())
    if uri.authConfigId():
        _, request = QgsApplication.authManager().updateNetworkRequest(request, uri.authConfigId())
    elif uri.username():
        credentials = base64.b64encode(f"{uri.username()}:{uri.password()}".encode())
        request.setRawHeader(b"Authorization", b"Basic " + credentials)
    # A cross-origin redirect would send the credentials to another host.
    policy, has_credentials = QNetworkRequest.RedirectPolicy, uri.authConfigId() or uri.username()
    allowed = policy.SameOriginRedirectPolicy if has_credentials else policy.NoLessSafeRedirectPolicy
    request.setAttribute(attribute.RedirectPolicyAttribute, allowed)
    return request


def _send_requests(requests: list[QNetworkRequest], feedback: Feedback) -> list[tuple[object, object, bytes]]:
    """Send `requests` concurrently, and return the HTTP status, network error and body of each reply."""
    manager = QgsNetworkAccessManager.instance()  # Its Python wrapper owns those of the replies.
    replies = [manager.get(request) for request in requests]
    loop, poll_timer = QEventLoop(), QTimer()
    poll_timer.timeout.connect(loop.quit)
    poll_timer.start(_POLL_INTERVAL_MS)
    try:
        while not all(reply.isFinished() for reply in replies):
            raise_if_cancelled(feedback)
            loop.exec(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
        status = QNetworkRequest.Attribute.HttpStatusCodeAttribute
        return [(reply.attribute(status), reply.error(), bytes(reply.readAll())) for reply in replies]
    finally:
        for reply in replies:
            reply.abort()
            reply.deleteLater()
