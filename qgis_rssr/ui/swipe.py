"""A before-and-after comparison of two images, with a draggable divider."""

from __future__ import annotations

from qgis.PyQt.QtCore import QPointF, QRectF, QSize, QSizeF, Qt
from qgis.PyQt.QtGui import QColor, QImage, QMouseEvent, QPainter, QPen, QPolygonF
from qgis.PyQt.QtWidgets import QAbstractSlider, QSizePolicy, QWidget

from ..common.formatting import tr
from ..jobs.preview import CROP_PX

SLIDER_STEPS = 1000
HANDLE_PX = 11
PADDING_PX = 4
FOREGROUND_COLOR = QColor("white")
BACKGROUND_COLOR = QColor(0, 0, 0, 160)


class SwipeSlider(QAbstractSlider):
    """The position of a divider. It is a slider, so it supports arrow keys and screen readers."""

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setOrientation(Qt.Orientation.Horizontal)
        self.setRange(0, SLIDER_STEPS)
        self.setValue(SLIDER_STEPS // 2)
        self.setSingleStep(SLIDER_STEPS // 20)
        self.setAccessibleName(tr("Before and after"))
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setCursor(Qt.CursorShape.SplitHCursor)

    def wheelEvent(self, event: QMouseEvent) -> None:
        """Pass the event on, so that the wheel scrolls the dock or zooms the map."""
        event.ignore()


class Swipe(SwipeSlider):
    """A swipe view of two images."""

    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = QImage(), QImage()
        self.status_text = ""
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def set_images(self, before: QImage, after: QImage, status_text: str = "") -> None:
        """Show `before` left of the divider and `after` right of it, with `status_text` as a caption."""
        self.before, self.after = before, after
        self.set_status_text(status_text)

    def set_status_text(self, status_text: str) -> None:
        """Show `status_text` over the images, or alone if there are none."""
        self.status_text = status_text
        self.update()

    def sizeHint(self) -> QSize:
        """Return the size of the preview crop."""
        return QSize(*CROP_PX)

    def resizeEvent(self, _: object) -> None:
        """Keep the aspect ratio of the preview crop."""
        # Ignore small changes; otherwise the scroll bar would appear and disappear in a loop.
        height = self.width() * CROP_PX[1] // CROP_PX[0]
        if not 0 <= self.height() - height < 2 * HANDLE_PX:
            self.setFixedHeight(height)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Move the divider to the pointer."""
        image_rect = self._get_image_rect()
        self.setValue(round(SLIDER_STEPS * (event.pos().x() - image_rect.left()) / image_rect.width()))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Drag the divider."""
        self.mousePressEvent(event)

    def paintEvent(self, _: object) -> None:
        """Draw both images, their captions and the divider."""
        painter = QPainter(self)
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        image_rect = self._get_image_rect()
        painter.fillRect(image_rect, self.palette().base())
        if self.after.isNull():
            painter.setPen(self.palette().text().color())
            text_rect = image_rect.adjusted(HANDLE_PX, 0, -HANDLE_PX, 0)
            painter.drawText(
                text_rect, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.status_text
            )
            return
        x = image_rect.left() + image_rect.width() * self.value() / SLIDER_STEPS
        left, right = QRectF(image_rect), QRectF(image_rect)
        left.setRight(x)
        right.setLeft(x)
        for clip_rect, image, caption, alignment in (
            (left, self.before, tr("Before"), Qt.AlignmentFlag.AlignLeft),
            (right, self.after, tr("After"), Qt.AlignmentFlag.AlignRight),
        ):
            painter.setClipRect(clip_rect)
            painter.drawImage(image_rect, image)
            draw_caption(painter, image_rect, caption, alignment | Qt.AlignmentFlag.AlignTop)
        painter.setClipping(False)
        draw_handle(painter, QPointF(x, image_rect.center().y()), image_rect, self)
        if self.status_text:
            draw_caption(
                painter,
                image_rect,
                self.status_text,
                Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignBottom,
            )

    def _get_image_rect(self) -> QRectF:
        widget_rect = QRectF(self.rect())
        if self.after.isNull():
            return widget_rect
        image_rect = QRectF(
            QPointF(),
            QSizeF(self.after.size()).scaled(widget_rect.size(), Qt.AspectRatioMode.KeepAspectRatio),
        )
        image_rect.moveCenter(widget_rect.center())
        return image_rect


def draw_caption(painter: QPainter, image_rect: QRectF, text: str, alignment: Qt.AlignmentFlag) -> None:
    """Draw `text` on a dark label inside `image_rect`."""
    margin = 2 * PADDING_PX
    text_rect = painter.boundingRect(image_rect.adjusted(margin, margin, -margin, -margin), alignment, text)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(BACKGROUND_COLOR)
    painter.drawRoundedRect(text_rect.adjusted(-PADDING_PX, -1, PADDING_PX, 1), 3, 3)
    painter.setPen(FOREGROUND_COLOR)
    painter.drawText(text_rect, alignment, text)


def draw_handle(painter: QPainter, center: QPointF, image_rect: QRectF, slider: SwipeSlider) -> None:
    """Draw the divider through `center`, with a handle that shows the focus of `slider`."""
    painter.setPen(QPen(FOREGROUND_COLOR, 1.5))
    for start, end in (
        (image_rect.top(), center.y() - HANDLE_PX),
        (center.y() + HANDLE_PX, image_rect.bottom()),
    ):
        painter.drawLine(QPointF(center.x(), start), QPointF(center.x(), end))
    painter.setBrush(slider.palette().highlight() if slider.hasFocus() else BACKGROUND_COLOR)
    painter.drawEllipse(center, HANDLE_PX, HANDLE_PX)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(FOREGROUND_COLOR)
    for direction in (-1, 1):
        painter.drawPolygon(
            QPolygonF([center + QPointF(direction * x, y) for x, y in ((2, -4), (2, 4), (7, 0))])
        )
