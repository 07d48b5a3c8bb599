"""Small widgets that the dock's pages share."""

from __future__ import annotations

import html

from qgis.core import QgsApplication
from qgis.gui import QgsScrollArea
from qgis.PyQt.QtCore import QElapsedTimer, Qt, QTimer
from qgis.PyQt.QtGui import QPalette
from qgis.PyQt.QtWidgets import (
    QComboBox,
    QFormLayout,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QToolButton,
    QWidget,
)

from ..common.formatting import format_duration, tr
from ..common.tasks import Worker

PLACEHOLDER_OPACITY = 0.7
CLOCK_INTERVAL_MS = 1000


class TextLabel(QLabel):
    """A word-wrapped plain-text label that never widens the dock."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        policy = self.sizePolicy()
        policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
        self.setSizePolicy(policy)

    def show_text(self, text: str) -> None:
        """Set `text`, and hide the label if it is empty."""
        self.setText(text)
        self.setVisible(bool(text))


class ProgressPanel(QWidget):
    """The progress bar, status text and Cancel button of a worker. It is hidden while the worker is idle.

    Until the first tile is done, the bar is a busy indicator. The status includes the elapsed time.
    """

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.heading, self.status, self.bar = TextLabel(), TextLabel(), QProgressBar()
        self.cancel_button = QPushButton(tr("Cancel"))
        self._status_text = ""
        self._clock = QElapsedTimer()
        self._clock_timer = QTimer(self, interval=CLOCK_INTERVAL_MS, timeout=self._show_status)
        layout = QGridLayout(self)
        layout.setVerticalSpacing(2)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.heading, 0, 0, 1, 2)
        layout.addWidget(self.bar, 1, 0)
        layout.addWidget(self.cancel_button, 1, 1)
        layout.addWidget(self.status, 2, 0, 1, 2)
        self.cancel_button.clicked.connect(worker.cancel)
        worker.progress_changed.connect(self._show_percent)
        worker.text_changed.connect(self._set_status_text)
        worker.idle.connect(self._clock_timer.stop)
        worker.idle.connect(self.hide)
        self.hide()

    def start_progress(self, heading: str) -> None:
        """Reset the progress bar, and show it under `heading`."""
        self.heading.setText(heading)
        self._clock.start()
        self._clock_timer.start()
        self._set_status_text(tr("Starting…"))
        self._show_percent(0)
        self.show()

    def _set_status_text(self, text: str) -> None:
        self._status_text = text
        self._show_status()

    def _show_status(self) -> None:
        seconds = self._clock.elapsed() / 1000 if self._clock.isValid() else 0
        elapsed = tr(" ({} so far)").format(format_duration(seconds)) if seconds >= 0.5 else ""
        self.status.setText(self._status_text + elapsed)

    def _show_percent(self, percent: float) -> None:
        self.bar.setMaximum(100 if percent > 0 else 0)
        self.bar.setValue(round(percent))


def set_disabled_reason(widget: QWidget, reason: str, tooltip: str = "") -> None:
    """Disable `widget` with `reason` as its tooltip, or enable it with `tooltip` if `reason` is empty."""
    widget.setEnabled(not reason)
    widget.setToolTip(f"<p>{html.escape(text)}</p>" if (text := reason or tooltip) else "")
    widget.setAccessibleDescription(reason)


def make_bold(widget: QWidget) -> QWidget:
    """Make the font of `widget` bold, and return `widget`."""
    font = widget.font()
    font.setBold(True)
    widget.setFont(font)
    return widget


def set_placeholder(field: QLineEdit, placeholder: str) -> QLineEdit:
    """Set the placeholder of `field` in a faded text color, as Qt's is black even in dark themes."""
    field.ensurePolished()
    palette = field.palette()
    faded_color = palette.text().color()
    faded_color.setAlphaF(PLACEHOLDER_OPACITY)
    palette.setColor(QPalette.ColorRole.PlaceholderText, faded_color)
    field.setPalette(palette)
    field.setPlaceholderText(placeholder)
    return field


def make_shrinkable(combo: QComboBox) -> QComboBox:
    """Let `combo` be narrower than its longest item, and return it."""
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(4)
    combo.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return combo


def create_tool_button(theme_icon: str, tooltip: str) -> QToolButton:
    """Create a tool button with the QGIS icon `theme_icon` and `tooltip`."""
    button = QToolButton()
    button.setIcon(QgsApplication.getThemeIcon(theme_icon))
    button.setToolTip(tooltip)
    button.setAccessibleName(tooltip)
    return button


def create_row(*widgets: QWidget) -> QWidget:
    """Create a container that lays out `widgets` horizontally."""
    container = QWidget()
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return container


def create_form_layout(container: QWidget, margin_px: int = 0) -> QFormLayout:
    """Create the form layout of `container`."""
    layout = QFormLayout(container)
    layout.setContentsMargins(margin_px, margin_px, margin_px, margin_px)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return layout


def create_scroll_area(content: QWidget) -> QgsScrollArea:
    """Create a vertical scroll area around `content`."""
    scroll_area = QgsScrollArea()
    scroll_area.setFrameShape(QFrame.Shape.NoFrame)
    scroll_area.setWidgetResizable(True)
    scroll_area.setWidget(content)
    scroll_area.setVerticalOnly(True)
    return scroll_area
