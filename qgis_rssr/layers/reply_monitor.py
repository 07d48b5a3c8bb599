"""Detection of failed network requests during a layer export, which QGIS leaves transparent without error."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from http import HTTPStatus

from qgis.core import (
    QgsApplication,
    QgsNetworkAccessManager,
    QgsNetworkReplyContent,
    QgsNetworkRequestParameters,
)
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QCoreApplication, QEvent, QObject, Qt, pyqtSignal
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtNetwork import QNetworkAccessManager, QNetworkReply, QNetworkRequest

from ..common.feedback import Feedback, raise_if_cancelled

_NOT_FOUND, _CORRUPT = "not found", "corrupt image"
_NO_ERROR = QNetworkReply.NetworkError.NoError


class _MainThreadBridge(QObject):
    """Created on the main thread, whose network manager re-emits the signals of all other threads."""

    flush_requested = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self.network_manager = QgsNetworkAccessManager.instance()
        self.flush_requested.connect(threading.Event.set, Qt.ConnectionType.QueuedConnection)


@functools.cache
def _get_bridge() -> _MainThreadBridge:
    return _MainThreadBridge()


def initialize_monitoring() -> None:
    """Create the Qt objects that the monitors need. Call this on the main thread, before any export."""
    _get_bridge()


class NetworkReplyMonitor:
    """Records the last reply for each URL, since QGIS retries requests. The URLs may contain passwords."""

    def __init__(self) -> None:
        self._failure_by_url: dict[str, str] = {}
        self._log_messages: list[str] = []

    def record_reply(self, reply: QgsNetworkReplyContent) -> None:
        """Record the status of `reply`."""
        status = reply.attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute)
        is_exception = b"xml" in bytes(reply.rawHeader(b"Content-Type"))
        is_empty = status == HTTPStatus.NO_CONTENT or bytes(reply.rawHeader(b"Content-Length")) == b"0"
        if status == HTTPStatus.NOT_FOUND or (is_empty and reply.error() == _NO_ERROR):
            self.record_result(reply.request(), _NOT_FOUND)
        elif reply.error() != _NO_ERROR or is_exception:
            self.record_result(reply.request(), f"HTTP status {status}, network error {reply.error()}")
        else:
            self.record_result(reply.request(), "")

    def record_unread_reply(self, reply: QNetworkReply) -> None:
        """Record an unread `reply`, and treat an image that cannot be decoded as a failure."""
        self.record_reply(QgsNetworkReplyContent(reply))
        is_image = bytes(reply.rawHeader(b"Content-Type")).startswith((b"image/png", b"image/jpeg"))
        if is_image and reply.error() == _NO_ERROR:
            content = reply.peek(reply.bytesAvailable())
            if QImage.fromData(content).isNull():
                self.record_result(reply.request(), _CORRUPT if content else _NOT_FOUND)

    def record_log_message(self, message: str, *_: object) -> None:
        """Record a QGIS log message: the only evidence of a corrupt image read on another thread."""
        self._log_messages.append(message)

    def record_result(self, request: QNetworkRequest, failure: str) -> None:
        """Record the `failure` text of `request`, which is empty on success."""
        self._failure_by_url[request.url().toString()] = failure

    def get_failures(self, has_pixels: bool) -> set[str]:
        """Return the distinct failures. A missing tile counts only if `has_pixels` is false."""
        logged = "\n".join(self._log_messages)
        failures = {
            failure or _CORRUPT * (f"{url}]" in logged) for url, failure in self._failure_by_url.items()
        }
        return failures - ({"", _NOT_FOUND} if has_pixels else {""})


@contextlib.contextmanager
def monitor_current_thread() -> Iterator[NetworkReplyMonitor]:
    """Yield a monitor of the replies that the current thread receives."""
    monitor = NetworkReplyMonitor()
    manager = sip.cast(QgsNetworkAccessManager.instance(), QNetworkAccessManager)
    with _connect_temporarily(manager.finished, monitor.record_unread_reply):
        yield monitor


@contextlib.contextmanager
def monitor_tile_requests() -> Iterator[NetworkReplyMonitor]:
    """Yield a monitor of the tile replies of all layers, which newer QGIS fetches on a shared thread.

    Call `flush_queued_signals` before reading the monitor.
    """
    monitor = NetworkReplyMonitor()

    def is_tile(request: QNetworkRequest) -> bool:
        initiator_attribute = QNetworkRequest.Attribute(
            QgsNetworkRequestParameters.RequestAttributes.AttributeInitiatorClass
        )
        return "Tile" in str(request.attribute(initiator_attribute))

    def on_finished(reply: QgsNetworkReplyContent) -> None:
        # The map canvas cancels its requests when the user pans.
        if is_tile(reply.request()) and reply.error() != QNetworkReply.NetworkError.OperationCanceledError:
            monitor.record_reply(reply)

    def on_timeout(parameters: QgsNetworkRequestParameters) -> None:
        if is_tile(parameters.request()):
            monitor.record_result(parameters.request(), "timed out")

    manager = _get_bridge().network_manager
    timeouts = manager.requestTimedOut[QgsNetworkRequestParameters]
    log = QgsApplication.messageLog()
    # QGIS 4 emits only `messageReceivedWithFormat`.
    log_signal = getattr(log, "messageReceivedWithFormat", None) or log.messageReceived
    with (
        _connect_temporarily(manager.finished, on_finished),
        _connect_temporarily(timeouts, on_timeout),
        _connect_temporarily(log_signal, monitor.record_log_message),
    ):
        yield monitor


def flush_queued_signals(feedback: Feedback) -> None:
    """Block until the main thread has delivered all queued network signals.

    Raises:
        CancelledError: `feedback` is canceled.
    """
    flushed = threading.Event()
    _get_bridge().flush_requested.emit(flushed)
    while not flushed.wait(0.01):
        raise_if_cancelled(feedback)
        QCoreApplication.sendPostedEvents(None, QEvent.Type.MetaCall)  # This may be the main thread.


@contextlib.contextmanager
def _connect_temporarily(signal: pyqtSignal, slot: object) -> Iterator[None]:
    signal.connect(slot, Qt.ConnectionType.DirectConnection)
    try:
        yield
    finally:
        signal.disconnect(slot)
