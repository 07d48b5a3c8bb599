"""A rectangle's outline on the map canvas."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsReferencedRectangle, QgsWkbTypes
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtCore import QObject, Qt
from qgis.PyQt.QtGui import QColor

OUTLINE_COLOR = QColor("#ff9d00")
OUTLINE_WIDTH_PX = 2


class MapOutline(QObject):
    """Outlines one rectangle, in any CRS, until `remove` is called."""

    def __init__(self, canvas: QgsMapCanvas, line_style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> None:
        super().__init__()
        self.canvas = canvas
        self.area: QgsReferencedRectangle | None = None
        self.rubber_band = QgsRubberBand(canvas, QgsWkbTypes.GeometryType.PolygonGeometry)
        self.rubber_band.setStrokeColor(OUTLINE_COLOR)
        self.rubber_band.setFillColor(QColor(Qt.GlobalColor.transparent))
        self.rubber_band.setWidth(OUTLINE_WIDTH_PX)
        self.rubber_band.setLineStyle(line_style)
        canvas.destinationCrsChanged.connect(self._draw)

    def set_area(self, area: QgsReferencedRectangle | None) -> None:
        """Outline `area`, or nothing if it is None."""
        self.area = area
        self._draw()

    def remove(self) -> None:
        """Remove the canvas item."""
        self.canvas.destinationCrsChanged.disconnect(self._draw)
        self.canvas.scene().removeItem(self.rubber_band)

    def _draw(self) -> None:
        self.rubber_band.reset(QgsWkbTypes.GeometryType.PolygonGeometry)
        if self.area is not None:
            self.rubber_band.setToGeometry(QgsGeometry.fromRect(self.area), self.area.crs())
