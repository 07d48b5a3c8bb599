"""Helpers that drive the running QGIS desktop through its widgets, and read what it displays."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import qgis.utils
from qgis.core import QgsProject, QgsRasterLayer, QgsRectangle, QgsReferencedRectangle
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QCoreApplication, QEvent, QPoint, QPointF, Qt, QTimer
from qgis.PyQt.QtGui import QImage, QMouseEvent
from qgis.PyQt.QtWidgets import QAction, QApplication, QComboBox, QMessageBox, QTextBrowser, QWidget
from qgis.utils import iface

TIMEOUT_SECONDS = float(os.environ.get("RSSR_TEST_TIMEOUT_SECONDS", 180))


def wait_until(condition: Callable[[], object], timeout_seconds: float = TIMEOUT_SECONDS) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, (
            f"Timed out waiting for {condition}; message bar: {get_messages()}"
        )
        QCoreApplication.processEvents()
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        time.sleep(0.01)


def get_plugin():
    return qgis.utils.plugins["qgis_rssr"]


def add_layer(source: object, name: str = "scene", provider: str = "gdal") -> QgsRasterLayer:
    layer = QgsRasterLayer(str(source), name, provider)
    assert layer.isValid(), layer.error().summary()
    return QgsProject.instance().addMapLayer(layer)


def zoom_to(layer: QgsRasterLayer, extent: QgsRectangle | None = None) -> None:
    QCoreApplication.processEvents()  # The first layer of a project moves the view.
    QgsProject.instance().setCrs(layer.crs())
    iface.mapCanvas().setExtent(layer.extent() if extent is None else extent)
    iface.mapCanvas().refresh()


def open_dock(*layers: QgsRasterLayer):
    """Select `layers`, press the toolbar button, and return the dock once it is ready."""
    view = iface.layerTreeView()
    QCoreApplication.processEvents()
    view.clearSelection()
    for layer in layers:
        index = view.node2index(QgsProject.instance().layerTreeRoot().findLayer(layer))
        view.selectionModel().select(index, view.selectionModel().SelectionFlag.Select)
    iface.mainWindow().findChild(QAction, "rssrUpscale").trigger()
    wait_until_idle()
    return get_plugin().dock


def wait_until_idle() -> None:
    """Wait until the dock has no pending task or timer."""
    dock = get_plugin().dock
    runtime_page = dock.runtime_page
    components = (dock.run_page, dock.run_page.form.preview, runtime_page.worker, runtime_page.gpu_worker)
    QCoreApplication.processEvents()
    wait_until(lambda: not any(component.is_busy for component in components))


def wait_until_rendered() -> None:
    """Wait until the layout, the canvas and the dock, which trigger each other, have all settled."""
    for _ in range(3):
        wait_until_idle()
        iface.mapCanvas().waitWhileRendering()
    wait_until_idle()


def hide_layer(layer: QgsRasterLayer) -> None:
    QgsProject.instance().layerTreeRoot().findLayer(layer).setItemVisibilityChecked(False)


def with_crs(rectangle: QgsRectangle, layer: QgsRasterLayer) -> QgsReferencedRectangle:
    return QgsReferencedRectangle(rectangle, layer.crs())


def sample_colors(image, cell_px):
    """Return the RGB values at the center of each `cell_px` cell of `image`."""
    image = image.convertToFormat(QImage.Format.Format_RGBA8888)
    pixels = np.frombuffer(image.constBits().asstring(image.sizeInBytes()), "uint8")
    centers = pixels.reshape(image.height(), image.width(), 4)[
        cell_px // 2 :: cell_px, cell_px // 2 :: cell_px
    ]
    return np.moveaxis(centers[..., :3], -1, 0).astype(int)


def get_rgb_bands(layer):
    renderer = layer.renderer()
    return renderer.redBand(), renderer.greenBand(), renderer.blueBand()


def click_button(button) -> None:
    assert button.isVisible() and button.isEnabled(), get_plugin().dock.run_page.estimate.text()
    button.click()


def close_dialog(dialog: QWidget) -> None:
    """Close and delete `dialog`, as the event loop would before a user could unload the plugin."""
    if not sip.isdeleted(dialog):
        dialog.close()
        dialog.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def select_item(combo: QComboBox, text: str) -> None:
    index = combo.findText(text, Qt.MatchFlag.MatchStartsWith)
    assert index >= 0, text
    combo.setCurrentIndex(index)
    combo.activated.emit(index)


def run_upscale(dock) -> list[QgsRasterLayer]:
    """Click Upscale, wait, and return the added layers in layer tree order."""
    wait_until_idle()
    previous_ids = set(QgsProject.instance().mapLayers())
    click_button(dock.run_page.run_button)
    wait_until_idle()
    return [layer for layer in list_layers() if layer.id() not in previous_ids]


def list_layers() -> list[QgsRasterLayer]:
    return [node.layer() for node in QgsProject.instance().layerTreeRoot().findLayers()]


def get_messages() -> list[str]:
    """Return the plain text of the plugin's items in the message bar."""
    items = [item for item in iface.messageBar().items() if item.title() == "RSSR"]
    return [item.findChild(QTextBrowser).toPlainText() for item in items]


def list_child_processes(parent: int | None = None) -> list[int]:
    """Return the PIDs of the Python processes started by `parent`, or by this QGIS."""
    children = [
        path
        for path in Path("/proc").glob("[0-9]*")
        if f"PPid:\t{parent or os.getpid()}\n" in _read_proc_file(path / "status")
    ]
    return [int(path.name) for path in children if "python" in _read_proc_file(path / "cmdline")]


def is_process_running(pid: int) -> bool:
    return bool(_read_proc_file(Path(f"/proc/{pid}/cmdline")))


def _read_proc_file(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # The process has just ended.
        return ""


def start_slow_job(large_scene_path: object, directory: Path):
    """Start a job that writes to `directory`, and return the dock once the backend is writing."""
    dock = open_dock(add_layer(large_scene_path, "slow"))
    dock.run_page.form.output_directory.setFilePath(str(directory))
    dialog_timer = answer_dialogs("Yes")
    click_button(dock.run_page.run_button)
    dialog_timer.deleteLater()
    wait_until(lambda: list(directory.glob(".*/*")) and "left" in dock.run_page.progress.status.text())
    return dock


def answer_dialogs(button: str, questions: list[str] | None = None) -> QTimer:
    """Click `button` in every message box, and append its text to `questions`, until the timer is deleted."""

    def click_button() -> None:
        message_box = QApplication.activeModalWidget()
        if isinstance(message_box, QMessageBox):
            if questions is not None:
                questions.append(message_box.text())
            message_box.button(getattr(QMessageBox.StandardButton, button)).click()

    timer = QTimer(iface.mainWindow(), interval=20, timeout=click_button)
    timer.start()
    return timer


def drag_mouse(widget: QWidget, start: QPoint, end: QPoint) -> None:
    left, none = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton
    for event_type, point, button, pressed_buttons in (
        (QEvent.Type.MouseButtonPress, start, left, left),
        (QEvent.Type.MouseMove, end, none, left),
        (QEvent.Type.MouseButtonRelease, end, left, none),
    ):
        event = QMouseEvent(
            event_type, QPointF(point), button, pressed_buttons, Qt.KeyboardModifier.NoModifier
        )
        QCoreApplication.sendEvent(widget, event)
