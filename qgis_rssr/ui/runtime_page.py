"""The Runtime page: installing, repairing or switching the runtime, or selecting a custom Python."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from qgis.gui import QgsCollapsibleGroupBoxBasic, QgsFileWidget
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QApplication, QComboBox, QPushButton, QVBoxLayout, QWidget

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import format_file_size, tr
from ..common.tasks import Worker
from ..runtime import client, diagnostics, installation, installer, pip_network, variants
from ..runtime.results import Diagnosis
from . import widgets
from .form import MARGIN_PX
from .messages import MessageBar


class RuntimePage(QWidget):
    """Runtime setup. `done` is emitted when the main page should be shown."""

    done = pyqtSignal()

    def __init__(self, message_bar: MessageBar) -> None:
        super().__init__()
        self.message_bar = message_bar
        self.worker = Worker(self, tr("RSSR: setting up the runtime"))
        self.gpu_worker = Worker(self, tr("RSSR: detecting a GPU"), is_hidden=True)
        self.diagnostics_worker = Worker(self, tr("RSSR: collecting diagnostics"), is_hidden=True)
        self.status, self.warning_label, self.failure = (
            widgets.TextLabel(),
            widgets.TextLabel(),
            widgets.TextLabel(),
        )
        widgets.make_bold(self.status)
        description = widgets.TextLabel(
            tr(
                "RSSR needs a few open-source packages. They are installed in a private directory. "
                "QGIS's own Python is not changed, and your imagery never leaves this "
                "computer."
            )
        )
        self.variant_combo = widgets.make_shrinkable(QComboBox())
        self.install_button = QPushButton(tr("Install"), enabled=False)
        self.progress = widgets.ProgressPanel(self.worker)
        self.back_button = QPushButton(tr("Back"))
        self.diagnostics_button = QPushButton(tr("Copy diagnostics"))
        self.diagnostics_button.setToolTip(tr("Copy versions and the last error, without passwords."))

        self.wheel_directory = QgsFileWidget()
        self.wheel_directory.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
        self.python = QgsFileWidget()
        self.python.setFilePath(installation.get_custom_python())
        self.python_button = QPushButton(tr("Use this Python"))
        self.other_options = QgsCollapsibleGroupBoxBasic(tr("Other options"))
        options_layout = QVBoxLayout(self.other_options)
        options_layout.addWidget(widgets.TextLabel(tr("Offline, install from a wheel directory:")))
        options_layout.addWidget(self.wheel_directory)
        options_layout.addWidget(
            widgets.TextLabel(tr("Or use a Python that has the packages (empty: the private runtime):"))
        )
        options_layout.addWidget(self.python)
        options_layout.addWidget(self.python_button)
        self.other_options.setCollapsed(not installation.get_custom_python())

        content = QWidget()
        column = QVBoxLayout(content)
        column.setContentsMargins(MARGIN_PX, MARGIN_PX, MARGIN_PX, MARGIN_PX)
        column.setSpacing(2 * MARGIN_PX)
        for widget in (
            self.status,
            description,
            self.warning_label,
            self.variant_combo,
            self.install_button,
            self.progress,
            self.failure,
        ):
            column.addWidget(widget)
        column.addWidget(self.other_options)
        column.addWidget(self.diagnostics_button)
        column.addWidget(self.back_button)
        column.addStretch()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(widgets.create_scroll_area(content))
        for widget in (self.warning_label, self.variant_combo, self.failure):
            widget.hide()

        self.variant_combo.currentIndexChanged.connect(self.refresh)
        self.wheel_directory.fileChanged.connect(self.refresh)
        self.install_button.clicked.connect(self._install_runtime)
        self.python_button.clicked.connect(self._test_custom_python)
        self.back_button.clicked.connect(self.done)
        self.diagnostics_button.clicked.connect(self.copy_diagnostics)
        self.diagnostics_worker.failed.connect(self.show_failure)
        self.diagnostics_worker.idle.connect(lambda: self.diagnostics_button.setEnabled(True))
        self.worker.failed.connect(self.show_failure)
        self.worker.idle.connect(self.refresh)
        self.gpu_worker.failed.connect(lambda _: self._populate_variants(None))

    def showEvent(self, _: object) -> None:
        """Refresh the page, and detect the GPU on first use."""
        if not self.variant_combo.count() and not self.gpu_worker.is_busy:
            self.gpu_worker.start(variants.find_gpu, self._populate_variants)
        self.refresh()

    def show_failure(self, error: PluginError) -> None:
        """Show `error` on the page and in the message bar."""
        self.failure.show_text(str(error))
        self.message_bar.show_error(error)

    def copy_diagnostics(self) -> None:
        """Collect diagnostics for a bug report in the background, and copy them to the clipboard."""
        network, last_error = pip_network.read_network_config(), self.message_bar.last_error
        self.diagnostics_button.setEnabled(False)
        self.diagnostics_worker.start(
            lambda feedback: diagnostics.collect_diagnostics(network, last_error, feedback), self._copy_text
        )

    def _copy_text(self, text: str) -> None:
        QApplication.clipboard().setText(text)
        self.message_bar.show_success(tr("The diagnostics are on the clipboard."))

    def _populate_variants(self, gpu: variants.Gpu | None) -> None:
        supported, record = (
            variants.get_supported_variants(gpu, sys.version_info[:2]),
            installation.read_record(),
        )
        self.warning_label.show_text(supported.warning)
        for variant in supported.variants:
            self.variant_combo.addItem(
                tr("For the CPU and WebGPU") if variant.name == "cpu" else tr("For your NVIDIA GPU"), variant
            )
            if record and record.variant == variant.name:
                self.variant_combo.setCurrentIndex(self.variant_combo.count() - 1)
        self.variant_combo.setVisible(len(supported.variants) > 1)

    def refresh(self) -> None:
        """Update the status text and the buttons from the installed runtime."""
        record, is_ready = installation.read_record(), True
        try:
            runtime = installation.get_current_runtime()
        except PluginError as error:
            status, is_ready = str(error), False
        else:
            if record and runtime.packages_directory:
                status = tr("The {} runtime is installed.").format(record.variant.upper())
            elif os.environ.get("RSSR_PYTHON"):
                status = tr("RSSR_PYTHON selects {}, and overrides this page.").format(runtime.python)
            else:
                status = tr("RSSR uses {}.").format(runtime.python)
        self.status.setText(status)
        self.back_button.setVisible(is_ready and not self.worker.is_busy)
        self.other_options.setEnabled(not self.worker.is_busy)
        self.variant_combo.setEnabled(not self.worker.is_busy)
        variant = self.variant_combo.currentData()
        self.install_button.setEnabled(variant is not None and not self.worker.is_busy)
        if variant:
            action_text = tr("Install")
            if record and is_ready and not installation.get_custom_python():
                action_text = tr("Repair") if record.variant == variant.name else tr("Switch")
            source_text = (
                tr("from the wheel directory")
                if self.wheel_directory.filePath()
                else tr("{} download").format(format_file_size(variant.download_bytes))
            )
            self.install_button.setText(f"{action_text} ({source_text})")

    def _install_runtime(self) -> None:
        wheel_directory = Path(self.wheel_directory.filePath()) if self.wheel_directory.filePath() else None
        request = installer.InstallRequest(
            self.variant_combo.currentData(), pip_network.read_network_config(), wheel_directory
        )
        self.worker.start(
            lambda feedback: installer.install_runtime(request, feedback),
            lambda diagnosis: self._activate_python("", diagnosis),
        )
        self._show_progress(tr("Installing the runtime"))

    def _test_custom_python(self) -> None:
        path = self.python.filePath().strip()
        if not path:
            self._activate_python("", None)
            return
        runtime = installation.Runtime(Path(path).expanduser())
        self.worker.start(
            lambda feedback: client.diagnose_runtime(runtime, feedback),
            lambda diagnosis: self._activate_python(path, diagnosis),
        )
        self._show_progress(tr("Testing this Python"))

    def _show_progress(self, heading: str) -> None:
        self.failure.show_text("")
        self.progress.start_progress(heading)
        self.refresh()

    def _activate_python(self, python: str, diagnosis: Diagnosis | None) -> None:
        settings.save_settings(python=python)
        self.python.setFilePath(installation.get_custom_python())
        if diagnosis:
            self.message_bar.show_success(
                tr("The runtime is ready, and runs on: {}.").format(diagnosis.device.upper())
            )
            for problem in diagnosis.problems:
                self.message_bar.show_warning(problem)
        self.refresh()
        self.done.emit()
