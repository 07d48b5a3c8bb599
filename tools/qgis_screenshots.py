"""Take the manual's screenshots, starting from an empty profile. `make plugin-screenshots` runs it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from qgis.core import QgsApplication, QgsRectangle, QgsSettings
from qgis.PyQt.QtCore import QRect, Qt
from qgis.PyQt.QtWidgets import QDockWidget, QToolBar, QWidget
from qgis.utils import iface

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "plugin"))

import desktop

from qgis_rssr.common import settings

WINDOW_PX = (1200, 900)
LAYERS_PX = 220
NARROW_PX = 260
BANDS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")
VIEW = QgsRectangle(344_290, 5_818_890, 345_350, 5_819_990)
TOOLBARS = ("mFileToolBar", "mMapNavToolBar", "mPluginToolBar")
QUANTIZE_SCRIPT = """
import sys, PIL.Image
image = PIL.Image.open(sys.argv[1]).convert("RGB")
image.quantize(256, PIL.Image.Quantize.MAXCOVERAGE, 3).save(sys.argv[1], optimize=True)
"""

bands_directory, directory = Path(sys.argv[1]), Path(sys.argv[2])
python = os.environ.pop("RSSR_PYTHON")
window, canvas = iface.mainWindow(), iface.mapCanvas()


def save_screenshot(widget: QWidget, name: str, height_px: int = 0) -> None:
    """Save the top `height_px` pixels of `widget`, or all of it, as `qgis-NAME.png`."""
    desktop.wait_until_rendered()
    path = directory / f"qgis-{name}.png"
    widget.grab(QRect(0, 0, widget.width(), height_px or widget.height())).save(str(path))
    subprocess.run([python, "-I", "-c", QUANTIZE_SCRIPT, str(path)], check=True)
    print(path)


directory.mkdir(parents=True, exist_ok=True)
window.showNormal()
window.resize(*WINDOW_PX)
for toolbar in window.findChildren(QToolBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
    toolbar.setVisible(toolbar.objectName() in TOOLBARS)
    window.removeToolBarBreak(toolbar)
for panel in window.findChildren(QDockWidget):
    panel.setVisible(panel.objectName() == "Layers")
window.resizeDocks([window.findChild(QDockWidget, "Layers")], [LAYERS_PX], Qt.Orientation.Horizontal)

copy_directory = tempfile.mkdtemp()  # QGIS writes statistics next to the files that it opens.
layers = [
    desktop.add_layer(shutil.copy(next(bands_directory.glob(f"*_{band}.jp2")), copy_directory), band)
    for band in reversed(BANDS)
]
settings.save_settings(preview=False)
dock = desktop.open_dock(*layers)
iface.layerTreeView().collapseAllNodes()
dock.runtime_page.other_options.setCollapsed(False)
save_screenshot(dock, "first-use", height_px=345)

os.environ["RSSR_PYTHON"] = python
page = desktop.open_dock(*layers).run_page
desktop.wait_until_rendered()
desktop.zoom_to(layers[0], VIEW)
desktop.click_button(page.form.scales.button(4))
desktop.select_item(page.form.area.mode_combo, "Map view")
desktop.run_upscale(dock)
iface.messageBar().clearWidgets()
QgsSettings().remove("rssr/pace")  # Show the first time estimate, not one from this computer's load.
desktop.click_button(page.form.preview.checkbox)
save_screenshot(window, "dock")
desktop.click_button(page.form.map_swipe.checkbox)
desktop.click_button(page.form.preview.checkbox)
save_screenshot(window, "swipe")
desktop.click_button(page.form.map_swipe.checkbox)
desktop.click_button(page.check_button)
save_screenshot(page.report_window, "check")
page.report_window.close()

desktop.get_plugin().unload()
QgsApplication.setUITheme("Night Mapping")
desktop.get_plugin().initGui()
dock = desktop.open_dock(*layers)
page = dock.run_page
for model in page.form.models.list_models():
    if model.is_stochastic:
        desktop.select_item(page.form.models.combo, model.name)
page.form.advanced.setCollapsed(False)
window.resize(WINDOW_PX[0], 990)
window.resizeDocks([dock], [NARROW_PX], Qt.Orientation.Horizontal)
save_screenshot(dock, "narrow-dark")
