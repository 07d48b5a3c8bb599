"""A window for reports, whose tables are wider than the dock."""

from __future__ import annotations

from dataclasses import replace

from qgis.PyQt.QtCore import QBuffer, Qt
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtWidgets import QDialog, QDialogButtonBox, QTextBrowser, QVBoxLayout, QWidget

from ..common.formatting import tr
from ..jobs.reports import Report

SIZE_EM = (52, 47)
MARGINS_PX = 64
SCREEN_FRACTION = 0.95


class ReportWindow(QDialog):
    """A non-modal dialog that shows one or more reports."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, windowTitle=tr("RSSR report"))
        self.reports: list[Report] = []
        self.browser = QTextBrowser()
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.addWidget(self.browser)
        layout.addWidget(buttons)
        self.resize(*(side * self.fontMetrics().height() for side in SIZE_EM))

    def add_report(self, report: Report) -> None:
        """Append `report`. The window grows to fit its image, which shrinks only to fit the screen."""
        if report.image_png:  # QTextBrowser scales images without smoothing.
            image, png = QImage.fromData(report.image_png), QBuffer()
            max_width_px = round(self.screen().availableSize().width() * SCREEN_FRACTION)
            width_px = min(image.width(), max_width_px - MARGINS_PX)
            image.scaledToWidth(width_px, Qt.TransformationMode.SmoothTransformation).save(png, "PNG")
            report = replace(report, image_png=bytes(png.data()))
            self.resize(max(self.width(), width_px + MARGINS_PX), self.height())
        self.reports.append(report)
        self.browser.setHtml("".join(item.to_html() for item in self.reports))

    def clear(self) -> None:
        """Remove all reports."""
        self.reports.clear()
        self.browser.clear()

    def show_in_front(self) -> None:
        """Show the window in front."""
        self.show()
        self.raise_()
