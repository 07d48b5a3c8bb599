"""The dock's collapsible option groups."""

from __future__ import annotations

from typing import Any

from qgis.gui import QgsCollapsibleGroupBoxBasic, QgsDoubleSpinBox, QgsSpinBox
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QLineEdit, QPushButton

from ..common import settings
from ..common.formatting import tr
from ..common.options import DEVICES, Options
from . import widgets

GROUP_MARGIN_PX = 6
MAX_STEPS = 100
MAX_SAMPLES = 64
SAMPLES_FOR_UNCERTAINTY = 4
MAX_SEED = 2**31 - 1


class SamplingGroup(QgsCollapsibleGroupBoxBasic):
    """The options of a stochastic model."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__(tr("Sampling"))
        self.steps = self._create_spin_box("steps", 0, MAX_STEPS, tr("More steps take longer."))
        self.steps.setSpecialValueText(tr("Model's default"))
        self.seed = self._create_spin_box("seed", 0, MAX_SEED, tr("The same seed gives the same pixels."))
        self.samples = self._create_spin_box(
            "samples", 1, MAX_SAMPLES, tr("The result is the mean of this many samples.")
        )
        self.uncertainty = QCheckBox(tr("Add an uncertainty layer"))
        self.uncertainty.setToolTip(
            tr("The standard deviation of the samples: high where the added detail is uncertain.")
        )
        self.uncertainty.setChecked(settings.load_preferences().uncertainty)
        self.uncertainty.clicked.connect(self._on_uncertainty_clicked)
        layout = widgets.create_form_layout(self, GROUP_MARGIN_PX)
        layout.addRow(tr("Steps"), self.steps)
        layout.addRow(tr("Seed"), self.seed)
        layout.addRow(tr("Samples"), self.samples)
        layout.addRow(self.uncertainty)

    def set_disabled_reason(self, reason: str) -> None:
        """Collapse and disable the group with `reason`, or expand and enable it if `reason` is empty."""
        if self.isEnabled() == bool(reason):
            self.setEnabled(True)  # A disabled group cannot be collapsed.
            self.setCollapsed(bool(reason))
        widgets.set_disabled_reason(self, reason)

    def get_options(self) -> dict[str, Any]:
        """Return the `steps`, `seed` and `samples` fields of `Options`."""
        return {"steps": self.steps.value(), "seed": self.seed.value(), "samples": self.samples.value()}

    def is_uncertainty_enabled(self) -> bool:
        """Return whether to write an uncertainty raster, which needs two or more samples."""
        return self.uncertainty.isChecked() and self.samples.value() > 1

    def _create_spin_box(self, option: str, minimum: int, maximum: int, tooltip: str) -> QgsSpinBox:
        spin_box = QgsSpinBox()
        spin_box.setRange(minimum, maximum)
        spin_box.setValue(settings.read_setting(option, getattr(Options, option)))
        spin_box.setToolTip(tooltip)
        spin_box.setMinimumWidth(1)
        spin_box.valueChanged.connect(self._save_settings)
        return spin_box

    def _on_uncertainty_clicked(self, is_checked: bool) -> None:
        if is_checked and self.samples.value() == 1:
            self.samples.setValue(SAMPLES_FOR_UNCERTAINTY)
        self._save_settings()

    def _save_settings(self) -> None:
        self.uncertainty.setChecked(self.is_uncertainty_enabled())
        settings.save_settings(**self.get_options(), uncertainty=self.uncertainty.isChecked())
        self.changed.emit()


class AdvancedGroup(QgsCollapsibleGroupBoxBasic):
    """The bands, the device, options of web layers and external models, and the Runtime button."""

    changed = pyqtSignal()

    def __init__(self, input_range: QLineEdit) -> None:
        super().__init__(tr("Advanced"))
        self.bands = widgets.set_placeholder(
            QLineEdit(settings.read_setting("bands", "")), tr("4, 3, 2 or B08, B04")
        )
        self.bands.setToolTip(tr("Numbers or names. Empty selects all, or a product's reflective bands."))
        self.bands.setClearButtonEnabled(True)
        self.device = widgets.make_shrinkable(QComboBox())
        labels = (tr("Automatic"), tr("CPU"), tr("NVIDIA GPU (CUDA)"), tr("Any GPU (WebGPU)"))
        for device, label in zip(DEVICES, labels):
            self.device.addItem(label, device)
        self.device.setCurrentIndex(
            max(0, self.device.findData(settings.read_setting("device", Options.device)))
        )
        self.resolution = QgsDoubleSpinBox(decimals=7, maximum=1e6, specialValueText=tr("Map view"))
        self.resolution.setMinimumWidth(1)
        self.runtime_button = QPushButton(tr("Runtime…"))
        layout = widgets.create_form_layout(self, GROUP_MARGIN_PX)
        layout.addRow(tr("Bands"), self.bands)
        layout.addRow(tr("Device"), self.device)
        layout.addRow(tr("Source pixel"), self.resolution)
        layout.addRow(tr("Input range"), input_range)
        layout.addRow(self.runtime_button)
        self.setCollapsed(True)
        for signal in (
            self.bands.textChanged,
            self.device.currentIndexChanged,
            self.resolution.valueChanged,
        ):
            signal.connect(self._save_settings)

    def _save_settings(self) -> None:
        settings.save_settings(
            bands=self.bands.text(),
            device=self.device.currentData(),
        )
        self.changed.emit()
