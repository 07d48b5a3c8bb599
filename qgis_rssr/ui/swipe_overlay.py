"""A swipe between two layers, drawn over the map canvas. The canvas's own tools keep working."""

from __future__ import annotations

from collections.abc import Sequence

from qgis.core import QgsMapRendererSequentialJob, QgsMapSettings, QgsPointXY, QgsRasterLayer
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import QEvent, QObject, QPointF, QRectF, Qt
from qgis.PyQt.QtGui import QColor, QImage, QMouseEvent, QPainter, QTransform
from qgis.PyQt.QtWidgets import QWidget

from . import swipe


class Divider(swipe.SwipeSlider):
    """The invisible strip over the divider, which alone receives mouse events."""

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Drag the divider."""
        self.setValue(round(self.maximum() * (self.x() + event.pos().x()) / self.parentWidget().width()))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Accept the event, so that dragging starts."""
        event.accept()


class SwipeOverlay(QWidget):
    """Renders a left and a right layer in the background, and draws each on its side of the divider."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self.canvas = canvas
        self.images = [QImage(), QImage()]
        self.captions = ["", ""]
        self.status_text = ""
        self._corners: list[QgsPointXY] = []
        self._jobs: list[QgsMapRendererSequentialJob] = []
        self._layers: Sequence[QgsRasterLayer | None] = ()
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.divider = Divider(canvas)
        self.divider.valueChanged.connect(self._update_geometry)
        canvas.viewport().installEventFilter(self)
        self.clear()

    @property
    def is_rendering(self) -> bool:
        """Whether a side is being rendered."""
        return any(job.isActive() for job in self._jobs)

    def show_layers(self, layers: Sequence[QgsRasterLayer | None], captions: Sequence[str]) -> None:
        """Render the left and right `layers` for the current map view. None leaves a side transparent."""
        self._cancel_jobs()
        self._layers, self.captions = layers, list(captions)
        for layer in layers:
            map_settings = QgsMapSettings(self.canvas.mapSettings())
            map_settings.setLayers([] if layer is None else [layer])
            map_settings.setBackgroundColor(QColor(Qt.GlobalColor.transparent))
            self._jobs.append(QgsMapRendererSequentialJob(map_settings))
        for job in self._jobs:
            job.start()
            job.finished.connect(self._on_job_finished)
        self._on_job_finished()
        self.show()
        self.divider.show()
        self._update_geometry()

    def set_status_text(self, status_text: str) -> None:
        """Show `status_text` at the bottom of the map."""
        self.status_text = status_text
        self.update()

    def clear(self) -> None:
        """Hide the swipe, and release its layers."""
        self._cancel_jobs()
        self._layers, self.images = (), [QImage(), QImage()]
        self.hide()
        self.divider.hide()

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        """Follow the size of the canvas."""
        if event.type() == QEvent.Type.Resize:
            self._update_geometry()
        return False

    def paintEvent(self, _: object) -> None:
        """Draw both images where their view now lies, then the captions and the divider."""
        painter = QPainter(self)
        rect = QRectF(self.rect())
        x = rect.width() * self.divider.value() / self.divider.maximum()
        sides = QRectF(0, 0, x, rect.height()), QRectF(x, 0, rect.width() - x, rect.height())
        for side, image in zip(sides, self.images):
            if not image.isNull():
                painter.save()
                painter.setClipRect(side)
                painter.setTransform(self._get_image_transform())
                painter.drawImage(QRectF(0, 0, 1, 1), image)
                painter.restore()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        flags = Qt.AlignmentFlag
        for side, caption, alignment in zip(sides, self.captions, (flags.AlignRight, flags.AlignLeft)):
            # Below the message bar, which covers the top of the canvas.
            caption_rect = side.adjusted(0, 3 * self.fontMetrics().height(), 0, 0)
            swipe.draw_caption(painter, caption_rect, caption, alignment | flags.AlignTop)
        swipe.draw_handle(painter, QPointF(x, rect.center().y()), rect, self.divider)
        if self.status_text:
            alignment = flags.AlignHCenter | flags.AlignBottom | Qt.TextFlag.TextWordWrap
            swipe.draw_caption(painter, rect, self.status_text, alignment)

    def _get_image_transform(self) -> QTransform:
        """Return the transform from an image's unit square to the widget, also during a pan."""
        to_scene, to_widget = self.canvas.getCoordinateTransform(), self.canvas.viewportTransform()
        origin, right, bottom = (to_widget.map(to_scene.transform(p).toQPointF()) for p in self._corners)
        x_axis, y_axis = right - origin, bottom - origin
        return QTransform(x_axis.x(), x_axis.y(), y_axis.x(), y_axis.y(), origin.x(), origin.y())

    def _update_geometry(self) -> None:
        rect = self.canvas.viewport().geometry()
        self.setGeometry(rect)
        x = rect.left() + rect.width() * self.divider.value() // self.divider.maximum()
        self.divider.setGeometry(x - swipe.HANDLE_PX, rect.top(), 2 * swipe.HANDLE_PX, rect.height())
        self.update()

    def _on_job_finished(self) -> None:
        if self._jobs and not self.is_rendering:
            map_settings = self._jobs[0].mapSettings()
            size, to_map = map_settings.outputSize(), map_settings.mapToPixel().toMapCoordinates
            self._corners = [to_map(0, 0), to_map(size.width(), 0), to_map(0, size.height())]
            self.images = [job.renderedImage() for job in self._jobs]
            self.update()

    def _cancel_jobs(self) -> None:
        jobs, self._jobs = self._jobs, []
        for job in jobs:
            job.cancel()
