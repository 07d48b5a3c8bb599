"""The dock: the Runtime page until a runtime is installed, and the main page afterwards."""

from __future__ import annotations

from collections.abc import Sequence

from qgis.core import QgsMapLayer, QgsProject
from qgis.gui import QgisInterface, QgsDockWidget
from qgis.PyQt.QtCore import QEvent
from qgis.PyQt.QtWidgets import QStackedWidget

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.tasks import Worker
from ..runtime import installation
from .messages import MessageBar
from .run_page import RunPage
from .runtime_page import RuntimePage

WIDTH_EM = 19


class PageStack(QStackedWidget):
    """A page stack whose preferred width follows the font size."""

    def sizeHint(self) -> object:
        """Return the default size hint, with a width of `WIDTH_EM`."""
        hint = super().sizeHint()
        hint.setWidth(WIDTH_EM * self.fontMetrics().height())
        return hint


class Dock(QgsDockWidget):
    """The dock widget, which switches between the main page and the Runtime page."""

    def __init__(self, iface: QgisInterface) -> None:
        super().__init__(tr("RSSR super-resolution"), iface.mainWindow())
        self.setObjectName("rssrDock")
        self.message_bar = MessageBar(iface, self)
        self.run_page = RunPage(iface.mapCanvas(), QgsProject.instance(), self.message_bar)
        self.runtime_page = RuntimePage(self.message_bar)
        self.pages = PageStack()
        self.pages.addWidget(self.run_page)
        self.pages.addWidget(self.runtime_page)
        self.setWidget(self.pages)
        self.runtime_page.done.connect(self._use_runtime)
        self.run_page.runtime_page_requested.connect(self._show_runtime_page)
        self.run_page.model_loading_failed.connect(self._on_model_loading_failed)

    def open_with_layers(self, layers: Sequence[QgsMapLayer]) -> None:
        """Show the dock with `layers` checked."""
        self.run_page.set_checked_layers(layers)
        if not self.runtime_page.worker.is_busy and not self.run_page.has_models:
            self._use_runtime()
        self.setUserVisible(True)

    def shut_down(self) -> None:
        """Cancel all tasks, and remove the dock's temporary files and canvas items."""
        self.hide()
        workers = self.findChildren(Worker)
        for worker in workers:
            worker.discard_task()
        for worker in workers:
            worker.shut_down()
        self.run_page.shut_down()

    def showEvent(self, event: QEvent) -> None:
        """Record that the dock is open, so that it reopens after a restart."""
        settings.save_settings(dock_open=True)
        super().showEvent(event)

    def closeEvent(self, event: QEvent) -> None:
        """Record that the user closed the dock."""
        settings.save_settings(dock_open=False)
        super().closeEvent(event)

    def _use_runtime(self) -> None:
        try:
            self.run_page.set_runtime(installation.get_current_runtime())
        except PluginError:
            self._show_runtime_page()
        else:
            self.pages.setCurrentWidget(self.run_page)

    def _show_runtime_page(self) -> None:
        if self.run_page.is_running_jobs:
            self.message_bar.show_warning(
                tr("The runtime is in use. Wait for the queue to finish, or cancel it.")
            )
        else:
            self.pages.setCurrentWidget(self.runtime_page)
            self.runtime_page.refresh()

    def _on_model_loading_failed(self, error: PluginError) -> None:
        """Treat `error` as a runtime error if no model is listed, and otherwise as a custom model error."""
        if not self.run_page.has_models:
            self._show_runtime_page()
            self.runtime_page.show_failure(error)
        else:
            self.message_bar.show_error(error)
