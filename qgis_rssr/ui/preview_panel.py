"""The live preview of the center of the map view, and the sharpness slider."""

from __future__ import annotations

from qgis.core import QgsPointXY, QgsReferencedRectangle
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import Qt, QTimer, pyqtSignal
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtWidgets import QCheckBox, QLabel, QSlider, QVBoxLayout, QWidget

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import format_number, tr
from ..common.tasks import Worker
from ..jobs import preview
from ..jobs.upscale import Job
from ..runtime.installation import Runtime
from . import messages, widgets
from .map_outline import MapOutline
from .swipe import Swipe

DEBOUNCE_MS = 30
SLIDER_STEPS = 10


class PreviewPanel(QWidget):
    """Runs previews in the background, and shows the latest one."""

    changed = pyqtSignal()

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self.worker = Worker(self, tr("RSSR: preview"), is_hidden=True)
        self.session = preview.PreviewSession()
        self.outline = MapOutline(canvas, Qt.PenStyle.DotLine)
        self._pending_request: tuple[Job, QgsPointXY, Runtime] | None = None
        self._debounce_timer = QTimer(
            self, singleShot=True, interval=DEBOUNCE_MS, timeout=self._start_preview
        )
        self.checkbox = QCheckBox(tr("Preview the map center"))
        self.checkbox.setChecked(settings.load_preferences().preview)
        self.swipe = Swipe()
        self.swipe.setVisible(self.checkbox.isChecked())
        self.slider = QSlider(
            Qt.Orientation.Horizontal, minimum=-SLIDER_STEPS, maximum=SLIDER_STEPS, pageStep=2
        )
        self.slider.setTickPosition(QSlider.TickPosition.TicksBelow)
        self.slider.setTickInterval(SLIDER_STEPS)
        self.slider.setAccessibleName(tr("Sharpness"))
        self.slider.setValue(round(SLIDER_STEPS * settings.read_setting("sharpness", 0.0)))
        self.sharpness_label = QLabel()
        self.sharpness_label.setMinimumWidth(self.fontMetrics().horizontalAdvance(tr("auto") + " "))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.checkbox)
        layout.addWidget(self.swipe)
        layout.addWidget(widgets.create_row(QLabel(tr("Sharpness")), self.slider, self.sharpness_label))

        self._show_sharpness()
        self.slider.valueChanged.connect(self._show_sharpness)
        self.checkbox.toggled.connect(self._on_toggled)
        self.worker.failed.connect(self._show_failure)

    @property
    def is_busy(self) -> bool:
        """Whether a preview is scheduled or running."""
        return self._debounce_timer.isActive() or self.worker.is_busy

    def get_sharpness(self) -> float:
        """Return the slider's value, from -1 to 1."""
        return self.slider.value() / SLIDER_STEPS

    def set_sharpness_disabled_reason(self, reason: str) -> None:
        """Disable the slider with `reason`, or enable it if `reason` is empty."""
        tooltip = tr("Softer or sharper, relative to the estimated blur. The center uses the estimate.")
        widgets.set_disabled_reason(self.slider, reason, tooltip)

    def request_preview(self, job: Job, center: QgsPointXY, runtime: Runtime) -> None:
        """Schedule a debounced preview of `job` at `center`, unless it was already requested."""
        if not (self.checkbox.isChecked() and self.isVisible()):
            self.stop_backend()
        elif self._pending_request is None or _get_cache_key(*self._pending_request) != _get_cache_key(
            job, center, runtime
        ):
            self._pending_request = job, center, runtime
            self.worker.discard_task()
            self.swipe.set_status_text(tr("Updating…"))
            self.outline.set_area(
                QgsReferencedRectangle(preview.get_crop_bounds(job, center), job.source.crs)
            )
            self._debounce_timer.start()

    def clear(self, status_text: str = "") -> None:
        """Cancel any preview, and show `status_text` instead."""
        self._pending_request = None
        self._debounce_timer.stop()
        self.worker.discard_task()
        self.outline.set_area(None)
        self.swipe.set_images(QImage(), QImage(), status_text)

    def stop_backend(self) -> None:
        """Like `clear`, and also end the backend process, which holds the model in memory."""
        self.clear()
        self.session.server.stop()

    def shut_down(self) -> None:
        """Remove the outline and the temporary files."""
        self.outline.remove()
        self.session.close()

    def _start_preview(self) -> None:
        if request := self._pending_request:
            self.worker.start(
                lambda feedback: preview.create_preview(*request, self.session, feedback), self._show_preview
            )

    def _show_preview(self, result: preview.Preview) -> None:
        self.swipe.set_images(
            result.before, result.after, "" if result.is_exact else tr("Approximate: large area")
        )

    def _show_failure(self, error: PluginError) -> None:
        messages.log_message(f"{error}\n{error.details}")
        self.swipe.set_images(QImage(), QImage(), str(error))

    def _show_sharpness(self) -> None:
        value = self.get_sharpness()
        self.sharpness_label.setText(
            ("+" if value > 0 else "") + format_number(value) if value else tr("auto")
        )
        settings.save_settings(sharpness=value)
        self.changed.emit()

    def _on_toggled(self, is_checked: bool) -> None:
        settings.save_settings(preview=is_checked)
        self.swipe.setVisible(is_checked)
        self.changed.emit()


def _get_cache_key(job: Job, center: QgsPointXY, runtime: Runtime) -> tuple[object, ...]:
    """Return all values that a preview depends on."""
    bounds = None if job.bounds is None else job.bounds.toString(17)
    return job.source, bounds, job.options, preview.get_crop_bounds(job, center).toString(17), runtime
