"""Background runs of `rssr info` for the dock, and their cached results."""

from __future__ import annotations

from collections import deque

from qgis.PyQt.QtCore import QObject

from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.options import Options
from ..common.tasks import Worker
from ..jobs import inspection
from ..layers.layer_info import LayerInfo
from ..runtime.installation import Runtime

Request = tuple[LayerInfo, Options, Runtime]


class SourceInspector(QObject):
    """Inspects one source at a time. `worker.idle` is emitted when a result is ready."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.worker = Worker(self, tr("RSSR: reading bands"), is_hidden=True)
        self.worker.failed.connect(self._store_result)
        self._pending_request: Request | None = None
        self._results: deque[tuple[Request, LayerInfo | PluginError]] = deque(maxlen=256)

    def get_inspected_source(self, source: LayerInfo, options: Options, runtime: Runtime) -> LayerInfo:
        """Return `source` with its band layout for `options`, if it needs one.

        Raises:
            PluginError: The backend rejects the source, or the inspection has only just started.
        """
        if not inspection.needs_inspection(source, options):
            return source
        request = source, Options(options.scale, bands=options.bands), runtime
        result = next((result for key, result in self._results if key == request), None)
        if isinstance(result, PluginError):
            raise PluginError(str(result), result.details)
        if result:
            return result
        if request != self._pending_request or not self.worker.is_busy:
            self._pending_request = request
            self.worker.start(
                lambda feedback: inspection.inspect_source(*request, feedback), self._store_result
            )
        raise PluginError(tr("Reading the bands…"))

    def clear(self) -> None:
        """Discard all results, since the files may have changed."""
        self._results.clear()

    def _store_result(self, result: LayerInfo | PluginError) -> None:
        if self._pending_request:
            self._results.append((self._pending_request, result))
