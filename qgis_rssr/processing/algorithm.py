"""The base class of RSSR's algorithms: error conversion, and cancellation when the plugin is unloaded."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterDefinition,
)
from qgis.PyQt import sip
from qgis.PyQt.QtGui import QIcon

from ..common.errors import CancelledError, PluginError
from ..common.formatting import tr
from ..common.resources import ICON_PATH
from ..common.tasks import SHUTDOWN_TIMEOUT_SECONDS
from ..runtime.installation import MissingRuntimeError

ParameterValues = dict[str, Any]

_running_algorithms: dict[threading.Event, QgsProcessingFeedback] = {}
_instances: weakref.WeakSet[Algorithm] = weakref.WeakSet()


def cancel_running_algorithms() -> None:
    """Cancel all running algorithms, and wait until they have stopped."""
    for finished_event, feedback in list(_running_algorithms.items()):
        feedback.cancel()
        finished_event.wait(SHUTDOWN_TIMEOUT_SECONDS)


def detach_algorithms() -> None:
    """Clear the provider of every instance. Dialogs and models outlive it, and hold only a raw pointer."""
    for instance in list(_instances):
        if not sip.isdeleted(instance):
            instance.setProvider(None)


class Algorithm(QgsProcessingAlgorithm):
    """An algorithm whose subclasses implement `read_parameters` and `execute`."""

    def read_parameters(self, values: ParameterValues, context: QgsProcessingContext) -> None:
        """Read parameters, layers and settings. This runs on the main thread."""
        raise NotImplementedError

    def execute(
        self, values: ParameterValues, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> ParameterValues:
        """Run the algorithm on a worker thread, and return its outputs."""
        raise NotImplementedError

    def createInstance(self) -> Algorithm:
        """Return a new instance, as Processing needs for each run."""
        instance = type(self)()
        _instances.add(instance)
        return instance

    def icon(self) -> QIcon:
        """Return the plugin's icon."""
        return QIcon(str(ICON_PATH))

    def add_parameter(
        self, parameter: QgsProcessingParameterDefinition, help_text: str, advanced: bool = False
    ) -> None:
        """Add `parameter` with `help_text`, in the advanced section if `advanced` is true."""
        parameter.setHelp(help_text)
        if advanced:
            parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
        self.addParameter(parameter)

    def prepareAlgorithm(
        self, values: ParameterValues, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        """Call `read_parameters`, and keep its error for `processAlgorithm`."""
        # Deferred: QGIS replaces the message of an exception raised here with "Error prepare algorithm".
        self._parameter_error: PluginError | None = None
        try:
            self.read_parameters(values, context)
        except PluginError as error:
            self._parameter_error = error
        return True

    def processAlgorithm(
        self, values: ParameterValues, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> ParameterValues:
        """Call `execute`, and convert its errors to `QgsProcessingException`."""
        with _register_running(feedback):
            try:
                if self._parameter_error:
                    raise self._parameter_error
                return self.execute(values, context, feedback)
            except CancelledError:
                message = tr("Cancelled. Nothing was written.")
            except MissingRuntimeError as error:
                message = tr(
                    '{} In QGIS, open Raster > RSSR and press "Install". Without the desktop, run '
                    "`qgis_process run rssr:installruntime`, or set RSSR_PYTHON to a Python that has "
                    "the packages."
                ).format(error)
            except PluginError as error:
                message = str(error)
                if error.details:
                    feedback.pushDebugInfo(error.details)
        raise QgsProcessingException(message)


@contextlib.contextmanager
def _register_running(feedback: QgsProcessingFeedback) -> Iterator[None]:
    finished_event = threading.Event()
    _running_algorithms[finished_event] = feedback
    try:
        yield
    finally:
        del _running_algorithms[finished_event]
        finished_event.set()
