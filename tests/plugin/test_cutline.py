"""Clipping to polygons, in the dock and in Processing."""

import desktop
import numpy as np
import processing
import pytest
import scenes
from osgeo import gdal
from qgis.core import (
    QgsCoordinateTransform,
    QgsFeature,
    QgsGeometry,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProject,
    QgsRectangle,
    QgsVectorLayer,
)
from scenes import LEFT, TOP

FIELDS = [
    QgsRectangle(LEFT + 101, TOP - 199, LEFT + 199, TOP - 101),
    QgsRectangle(LEFT + 301, TOP - 399, LEFT + 499, TOP - 301),
    QgsRectangle(LEFT + 9000, TOP - 400, LEFT + 9100, TOP - 300),  # Outside the raster.
]


@pytest.fixture
def fields(layer):
    vector_layer = QgsVectorLayer("Polygon?crs=EPSG:4326", "fields", "memory")
    features = [QgsFeature() for _ in FIELDS]
    for feature, rectangle in zip(features, FIELDS):
        geometry = QgsGeometry.fromRect(rectangle)
        geometry.transform(QgsCoordinateTransform(layer.crs(), vector_layer.crs(), QgsProject.instance()))
        feature.setGeometry(geometry)
    vector_layer.dataProvider().addFeatures(features)
    return QgsProject.instance().addMapLayer(vector_layer)


def read_valid_mask(path):
    dataset = gdal.Open(str(path))
    return dataset.GetRasterBand(1).GetMaskBand().ReadAsArray() > 0


@pytest.mark.smoke
def test_dock_clips_to_polygons_and_processing_to_selected_features(layer, fields):
    dock = desktop.open_dock(layer)
    area = dock.run_page.form.area
    desktop.select_item(area.mode_combo, "Clip to polygons")
    (result,) = desktop.run_upscale(dock)
    expected_mask = np.zeros((60, 80), bool)
    expected_mask[:20, :20] = expected_mask[40:, 40:] = True
    assert result.extent() == QgsRectangle(LEFT + 100, TOP - 400, LEFT + 500, TOP - 100)
    np.testing.assert_array_equal(read_valid_mask(result.source()), expected_mask)

    desktop.click_button(area.selected_only)
    desktop.wait_until_idle()
    assert "no polygons to clip to" in dock.run_page.estimate.text()
    fields.selectByIds([2])
    (result,) = desktop.run_upscale(dock)
    assert result.extent() == QgsRectangle(LEFT + 300, TOP - 400, LEFT + 500, TOP - 300)

    selection = QgsProcessingFeatureSourceDefinition(fields.id(), True)
    parameters = {"INPUT": layer, "CUTLINE": selection, "OUTPUT": "TEMPORARY_OUTPUT"}
    scenes.assert_same_raster(processing.run("rssr:upscale", parameters)["OUTPUT"], result.source())
    fields.selectByIds([3])
    with pytest.raises(QgsProcessingException, match="No polygon overlaps"):
        processing.run("rssr:upscale", parameters)
