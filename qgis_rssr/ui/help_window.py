"""A window that shows the manual from the plugin's zip."""

from __future__ import annotations

from qgis.PyQt.QtCore import Qt, QUrl
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtWidgets import QDialog, QDialogButtonBox, QTextBrowser, QVBoxLayout, QWidget

from ..common.formatting import tr
from ..common.resources import MANUAL_PATH

SIZE_EM = (56, 44)
MARGINS_PX = 64


class ManualBrowser(QTextBrowser):
    """A Markdown viewer that fits images to its window."""

    def loadResource(self, resource_type: int, name: QUrl) -> object:
        """Return the resource `name`, with an image scaled down to the window's width."""
        if not name.path().endswith(".png"):
            return super().loadResource(resource_type, name)
        image = QImage(self.source().resolved(name).toLocalFile())
        width_px = min(image.width(), self.window().width() - MARGINS_PX)
        return image.scaledToWidth(width_px, Qt.TransformationMode.SmoothTransformation)


class HelpWindow(QDialog):
    """A non-modal dialog for the manual, which needs no network."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, windowTitle=tr("RSSR manual"))
        self.browser = ManualBrowser(openExternalLinks=True)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        back_button = buttons.addButton(tr("Back"), QDialogButtonBox.ButtonRole.ActionRole)
        back_button.setEnabled(False)
        back_button.clicked.connect(self.browser.backward)
        self.browser.backwardAvailable.connect(back_button.setEnabled)
        layout = QVBoxLayout(self)
        layout.addWidget(self.browser)
        layout.addWidget(buttons)
        self.resize(*(side * self.fontMetrics().height() for side in SIZE_EM))

    def show_manual(self) -> None:
        """Show the plugin's page of the manual in front."""
        self.browser.setSource(QUrl.fromLocalFile(str(MANUAL_PATH)))
        self.show()
        self.raise_()
