"""The list of the project's raster layers."""

from __future__ import annotations

import html
from collections.abc import Iterable

from qgis.core import QgsIconUtils, QgsMapLayer, QgsProject, QgsRasterLayer
from qgis.PyQt.QtCore import Qt, QTimer, pyqtSignal
from qgis.PyQt.QtWidgets import QListWidget, QListWidgetItem

from ..common.formatting import tr

MAX_VISIBLE_ROWS = 5
LAYER_ID_ROLE = Qt.ItemDataRole.UserRole


class LayerList(QListWidget):
    """A checkable list that follows the layer tree. `changed` is emitted when the checked layers change."""

    changed = pyqtSignal()
    items_changed = pyqtSignal()

    def __init__(self, project: QgsProject) -> None:
        super().__init__()
        self.project = project
        self.setAccessibleName(tr("Layers to upscale"))
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.itemChanged.connect(self.changed)
        # Dragging a layer removes and adds it, so debounce the tree's signals.
        self._debounce_timer = QTimer(self, singleShot=True, timeout=self._sync_with_project)
        root = project.layerTreeRoot()
        for signal in (root.addedChildren, root.removedChildren, root.nameChanged):
            signal.connect(self._on_tree_changed)
        self._populate_items(set())

    def get_checked_layers(self) -> list[QgsRasterLayer]:
        """Return the checked layers, in layer tree order."""
        items = [item for item in self._list_items() if item.checkState() == Qt.CheckState.Checked]
        layers = [self.project.mapLayer(item.data(LAYER_ID_ROLE)) for item in items]
        return [layer for layer in layers if layer is not None]

    def set_checked_layers(self, layers: Iterable[QgsMapLayer]) -> None:
        """Check the raster layers in `layers`. With none, keep the selection or check the top raster."""
        ids = {layer.id() for layer in layers if isinstance(layer, QgsRasterLayer)}
        self._populate_items(
            ids or {layer.id() for layer in self.get_checked_layers() or self.list_raster_layers()[:1]}
        )
        self.changed.emit()

    def _list_items(self) -> list[QListWidgetItem]:
        return [self.item(index) for index in range(self.count())]

    def list_raster_layers(self) -> list[QgsRasterLayer]:
        """Return all raster layers, in layer tree order."""
        layers = {node.layerId(): node.layer() for node in self.project.layerTreeRoot().findLayers()}
        return [layer for layer in layers.values() if isinstance(layer, QgsRasterLayer)]

    def _on_tree_changed(self, *_: object) -> None:
        self._debounce_timer.start()

    def _sync_with_project(self) -> None:
        if self.count() == 0:
            self.set_checked_layers([])
            return
        previous_ids = {
            item.data(LAYER_ID_ROLE)
            for item in self._list_items()
            if item.checkState() == Qt.CheckState.Checked
        }
        self._populate_items(previous_ids)
        if previous_ids != {layer.id() for layer in self.get_checked_layers()}:
            self.changed.emit()

    def _populate_items(self, checked_ids: set[str]) -> None:
        self.clear()
        for layer in self.list_raster_layers():
            item = QListWidgetItem(QgsIconUtils.iconForLayer(layer), layer.name())
            item.setToolTip(f"<p>{html.escape(layer.name())}</p>")
            item.setData(LAYER_ID_ROLE, layer.id())
            item.setCheckState(
                Qt.CheckState.Checked if layer.id() in checked_ids else Qt.CheckState.Unchecked
            )
            self.addItem(item)
        self.items_changed.emit()
        row_px = max(self.sizeHintForRow(0), self.fontMetrics().height())
        self.setFixedHeight(row_px * min(max(self.count(), 2), MAX_VISIBLE_ROWS) + 2 * self.frameWidth() + 2)
        for item in self._list_items():
            if item.data(LAYER_ID_ROLE) in checked_ids:
                self.scrollToItem(item)
                break
