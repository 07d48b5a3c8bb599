"""The button that adds a satellite product to the project as one true-color layer."""

from __future__ import annotations

from qgis.core import QgsApplication, QgsProject
from qgis.PyQt.QtCore import QFileInfo, Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QFileDialog, QInputDialog, QMenu, QToolButton

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.tasks import Worker
from ..jobs import inspection
from ..layers import layer_info, styles
from ..runtime.installation import Runtime


class ProductOpener(QToolButton):
    """Asks for a product's file, directory or URL. `layer_added` passes its new layer."""

    opening = pyqtSignal(str)
    layer_added = pyqtSignal(object)

    runtime: Runtime

    def __init__(self, project: QgsProject) -> None:
        super().__init__()
        self.project = project
        self.worker = Worker(self, tr("RSSR: opening a product"))
        self.setText(tr("Open product…"))
        self.setIcon(QgsApplication.getThemeIcon("mActionAddRasterLayer.svg"))
        self.setToolTip(tr("A Sentinel-2 or Landsat product as downloaded, or a STAC item"))
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        menu = QMenu(self)
        menu.addAction(tr("A file (zip, tar, MTD, MTL, STAC item)…"), self._browse_file)
        menu.addAction(tr("A directory (.SAFE, Landsat)…"), self._browse_directory)
        menu.addAction(tr("The URL of a STAC item…"), self._ask_for_url)
        self.setMenu(menu)
        self.setPopupMode(QToolButton.ToolButtonPopupMode.MenuButtonPopup)
        self.clicked.connect(self._browse_file)

    def open_product(self, name: str) -> None:
        """Read the product at the path or URL `name` in the background, then add its layer."""
        if not name:
            return
        if QFileInfo(name).exists():
            settings.save_settings(product_directory=QFileInfo(name).path())
        runtime = self.runtime
        self.opening.emit(inspection.get_product_name(name))
        self.worker.start(
            lambda feedback: inspection.write_product_view(name, runtime, feedback),
            lambda view: self._add_layer(name, *view),
        )

    def _add_layer(self, name: str, uri: str, style: str) -> None:
        layer = layer_info.open_layer(uri)
        if not layer.isValid():
            raise PluginError(tr("QGIS cannot draw this file. Upscale {} in Processing.").format(name))
        layer.setName(inspection.get_product_name(name))
        if uri != name:
            styles.apply_style(layer, style)
            layer.setCustomProperty(layer_info.PRODUCT_PROPERTY, name)
        self.project.addMapLayer(layer)
        self.layer_added.emit(layer)

    def _browse_file(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in inspection.PRODUCT_SUFFIXES)
        filters = tr("Products ({});;All files (*)").format(patterns)
        directory = settings.read_setting("product_directory", "")
        self.open_product(QFileDialog.getOpenFileName(self, tr("A satellite product"), directory, filters)[0])

    def _browse_directory(self) -> None:
        directory = settings.read_setting("product_directory", "")
        self.open_product(QFileDialog.getExistingDirectory(self, tr("A satellite product"), directory))

    def _ask_for_url(self) -> None:
        url, is_accepted = QInputDialog.getText(self, tr("A STAC item"), tr("URL"))
        self.open_product(url.strip() if is_accepted else "")
