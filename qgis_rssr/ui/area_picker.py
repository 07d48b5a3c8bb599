"""Selection of the area of interest: the whole layer, the map view, a rectangle, an extent or polygons."""

from __future__ import annotations

from collections.abc import Iterable

from qgis.core import (
    QgsFeature,
    QgsRectangle,
    QgsReferencedRectangle,
    QgsVectorLayer,
    QgsWkbTypes,
)
from qgis.gui import QgsMapCanvas, QgsMapLayerComboBox, QgsMapTool, QgsMapToolExtent
from qgis.PyQt import sip
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QVBoxLayout, QWidget

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import tr
from . import widgets
from .map_outline import MapOutline


class AreaPicker(QWidget):
    """A mode selector with the map tool for drawing a rectangle."""

    changed = pyqtSignal()

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self.canvas = canvas
        self.drawn_area: QgsReferencedRectangle | None = None
        self.mode_combo = widgets.make_shrinkable(QComboBox())
        self.mode_combo.addItem(tr("Whole layer"), "layer")
        self.mode_combo.addItem(tr("Map view"), "view")
        self.mode_combo.addItem(tr("Drawn rectangle"), "drawn")
        self.mode_combo.addItem(tr("Another layer's extent"), "other")
        self.mode_combo.addItem(tr("Clip to polygons"), "polygons")
        self.draw_button = widgets.create_tool_button(
            "mActionSelectRectangle.svg", tr("Draw the rectangle on the map")
        )
        self.layer_combo = widgets.make_shrinkable(QgsMapLayerComboBox())
        self.selected_only = QCheckBox(tr("Selected"))
        layout = QVBoxLayout(self)
        layout.setSpacing(2)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(widgets.create_row(self.mode_combo, self.draw_button))
        layout.addWidget(widgets.create_row(self.layer_combo, self.selected_only))
        self.setFocusProxy(self.mode_combo)

        self.tool = QgsMapToolExtent(canvas)
        self._previous_tool: QgsMapTool | None = None
        self.outline = MapOutline(canvas)

        self.set_mode(settings.load_preferences().area_mode)
        self._on_mode_changed()
        self.mode_combo.currentIndexChanged.connect(self._on_mode_changed)
        self.mode_combo.activated.connect(self._on_mode_activated)
        self.layer_combo.layerChanged.connect(self._on_layer_changed)
        self.selected_only.toggled.connect(self.changed)
        self.draw_button.clicked.connect(self._on_draw_clicked)
        self.tool.extentChanged.connect(self._finish_drawing)
        canvas.selectionChanged.connect(self._on_layer_changed)

    def set_mode(self, mode: str) -> None:
        """Select `mode`: "layer", "view", "drawn", "other" or "polygons". Any other selects "layer"."""
        self.mode_combo.setCurrentIndex(max(0, self.mode_combo.findData(mode)))

    def get_area(self) -> QgsReferencedRectangle | None:
        """Return the selected area, or None for the whole layer.

        Raises:
            PluginError: No rectangle is drawn, the other layer has no extent, or there are no polygons.
        """
        mode = self.mode_combo.currentData()
        if mode == "view":
            return QgsReferencedRectangle(self.canvas.extent(), self.canvas.mapSettings().destinationCrs())
        if mode == "drawn":
            if self.drawn_area is None:
                raise PluginError(tr("Draw the area on the map, with the button beside Area."))
            return self.drawn_area
        if mode == "polygons":
            layer = self.get_polygon_layer()
            extent = layer.boundingBoxOfSelected() if self.selected_only.isChecked() else layer.extent()
            if extent.isEmpty():
                raise PluginError(
                    tr("There are no polygons to clip to. Select some in {}.").format(layer.name())
                )
            return QgsReferencedRectangle(extent, layer.crs())
        if mode == "other":
            layer = self.layer_combo.currentLayer()
            if layer is None or layer.extent().isEmpty():
                raise PluginError(tr("The area's layer has no extent. Choose another."))
            return QgsReferencedRectangle(layer.extent(), layer.crs())
        return None

    @property
    def is_clipping(self) -> bool:
        """Whether pixels outside polygons become nodata."""
        return self.mode_combo.currentData() == "polygons"

    def get_polygon_layer(self) -> QgsVectorLayer:
        """Return the layer to clip to.

        Raises:
            PluginError: The chosen layer holds no polygons.
        """
        layer = self.layer_combo.currentLayer()
        if not _is_polygon_layer(layer):
            raise PluginError(tr("Clipping needs a polygon layer. Add one, and choose it under Area."))
        return layer

    def get_polygons(self) -> Iterable[QgsFeature]:
        """Return the features to clip to."""
        layer = self.get_polygon_layer()
        return layer.getSelectedFeatures() if self.selected_only.isChecked() else layer.getFeatures()

    def shut_down(self) -> None:
        """Remove the map tool and the outline from the canvas."""
        self._stop_drawing()
        self.canvas.selectionChanged.disconnect(self._on_layer_changed)
        sip.delete(self.tool)
        self.outline.remove()

    def showEvent(self, _: object) -> None:
        """Show the rectangle's outline on the map."""
        self._show_outline()

    def hideEvent(self, _: object) -> None:
        """Hide the rectangle's outline."""
        self.outline.set_area(None)

    def _on_mode_activated(self) -> None:
        settings.save_settings(area_mode=self.mode_combo.currentData())
        if self.mode_combo.currentData() == "drawn":
            self._start_drawing()

    def _on_draw_clicked(self) -> None:
        self.set_mode("drawn")
        self._on_mode_activated()

    def _on_layer_changed(self) -> None:
        if self.layer_combo.isEnabled():
            self.changed.emit()

    def _on_mode_changed(self) -> None:
        self._stop_drawing()
        uses_layer = self.mode_combo.currentData() in ("other", "polygons")
        reason = "" if uses_layer else tr("Only for another layer's extent, and for clipping to polygons.")
        widgets.set_disabled_reason(self.layer_combo, reason, tr("The layer that defines the area"))
        reason = "" if self.is_clipping else tr("Only for clipping to polygons.")
        widgets.set_disabled_reason(self.selected_only, reason, tr("Clip to the selected features only"))
        if self.is_clipping and not _is_polygon_layer(self.layer_combo.currentLayer()):
            layers = map(self.layer_combo.layer, range(self.layer_combo.count()))
            if (layer := next(filter(_is_polygon_layer, layers), None)) is not None:
                self.layer_combo.setLayer(layer)
        self._show_outline()
        self.changed.emit()

    def _show_outline(self) -> None:
        is_shown = self.mode_combo.currentData() == "drawn" and self.isVisible()
        self.outline.set_area(self.drawn_area if is_shown else None)

    def _start_drawing(self) -> None:
        if not self.tool.isActive():
            self._previous_tool = self.canvas.mapTool()
            self.canvas.setMapTool(self.tool)

    def _finish_drawing(self, rectangle: QgsRectangle) -> None:
        if not rectangle.isEmpty():
            self.drawn_area = QgsReferencedRectangle(rectangle, self.canvas.mapSettings().destinationCrs())
            self._on_mode_changed()

    def _stop_drawing(self) -> None:
        if self.canvas.mapTool() is self.tool:
            self.tool.clearRubberBand()
            self.canvas.unsetMapTool(self.tool)
            if self._previous_tool and not sip.isdeleted(self._previous_tool):
                self.canvas.setMapTool(self._previous_tool)


def _is_polygon_layer(layer: object) -> bool:
    return (
        isinstance(layer, QgsVectorLayer) and layer.geometryType() == QgsWkbTypes.GeometryType.PolygonGeometry
    )
