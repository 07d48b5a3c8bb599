"""User messages: a summary in the message bar, and details in the log."""

from __future__ import annotations

import html

from qgis.core import Qgis, QgsMessageLog
from qgis.gui import QgisInterface, QgsMessageBarItem
from qgis.PyQt.QtCore import QObject
from qgis.PyQt.QtWidgets import QPushButton

from ..common.errors import PluginError
from ..common.formatting import tr

TITLE = "RSSR"
SUCCESS_DURATION_SECONDS = 8
# Some QGIS versions render the log as HTML and others as text, so neither `<` nor `&lt;` works in all.
BRACKET_REPLACEMENTS = str.maketrans(
    "<>", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
)


def log_message(text: str, level: Qgis.MessageLevel = Qgis.MessageLevel.Info) -> None:
    """Write `text` to the RSSR tab of the QGIS log."""
    QgsMessageLog.logMessage(text.translate(BRACKET_REPLACEMENTS), TITLE, level, notifyUser=False)


class MessageBar(QObject):
    """Shows plain-text messages in the QGIS message bar."""

    def __init__(self, iface: QgisInterface, parent: QObject) -> None:
        super().__init__(parent)
        self.iface = iface
        self.last_error: PluginError | None = None

    def show_error(self, error: PluginError) -> None:
        """Show and log `error`, with a button that opens the log if it has details."""
        self.last_error = error
        log_message(f"{error}\n{error.details}".strip(), Qgis.MessageLevel.Critical)
        item = self._create_item(str(error), Qgis.MessageLevel.Critical, 0)
        if error.details:
            button = QPushButton(tr("Show log"))
            button.clicked.connect(self.iface.openMessageLog)
            item.layout().addWidget(button)
        self.iface.messageBar().pushItem(item)

    def show_warning(self, text: str) -> None:
        """Show and log the warning `text`."""
        log_message(text, Qgis.MessageLevel.Warning)
        self.iface.messageBar().pushItem(self._create_item(text, Qgis.MessageLevel.Warning, 0))

    def show_success(self, text: str, button: QPushButton | None = None) -> None:
        """Show `text` and `button` for `SUCCESS_DURATION_SECONDS`."""
        item = self._create_item(text, Qgis.MessageLevel.Success, SUCCESS_DURATION_SECONDS)
        if button:
            item.layout().addWidget(button)
        self.iface.messageBar().pushItem(item)

    def _create_item(self, text: str, level: Qgis.MessageLevel, duration_seconds: int) -> QgsMessageBarItem:
        return QgsMessageBarItem(TITLE, html.escape(text, quote=False), level, duration_seconds)
