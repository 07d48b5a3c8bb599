"""Selection of a bundled or custom model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from qgis.core import QgsApplication
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QComboBox, QFileDialog, QLineEdit, QMenu, QToolButton, QVBoxLayout, QWidget

from ..common import settings
from ..common.errors import PluginError
from ..common.feedback import Feedback
from ..common.formatting import tr
from ..common.options import parse_range
from ..common.tasks import Worker
from ..runtime import client
from ..runtime.installation import Runtime
from ..runtime.results import Model
from . import widgets

_cost_factors: dict[Runtime, float] = {}


class ModelPicker(QWidget):
    """A model list with the selected model's summary, and an input range field for external models."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.runtime: Runtime | None = None
        self.worker = Worker(self, tr("RSSR: reading models"), is_hidden=True)
        self.combo = widgets.make_shrinkable(QComboBox())
        self.summary = widgets.TextLabel()
        self.input_range = widgets.set_placeholder(QLineEdit(), tr("Such as 0, 1"))
        """The form places this field under Advanced."""
        menu = QMenu(self)
        menu.addAction(tr("Add a bundle directory…"), self._browse_directory)
        menu.addAction(tr("Add an ONNX file…"), self._browse_file)
        self.remove_action = menu.addAction(
            tr("Remove this model from the list"), self._remove_selected_model
        )
        menu_button = widgets.create_tool_button("symbologyAdd.svg", tr("Custom models"))
        menu_button.setMenu(menu)
        menu_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(widgets.create_row(self.combo, menu_button))
        layout.addWidget(self.summary)
        self.input_range.textEdited.connect(self._save_input_range)
        self.setFocusProxy(self.combo)
        self.combo.currentIndexChanged.connect(self._on_model_changed)
        self.combo.activated.connect(self._save_settings)

    def get_model(self) -> Model | None:
        """Return the selected model, or None until the models are loaded."""
        return self.combo.currentData()

    def get_input_range(self, model: Model) -> tuple[float, ...]:
        """Return the input range that was entered for `model`, or an empty tuple if it needs none.

        Raises:
            PluginError: The model needs an input range, and the field is empty or invalid.
        """
        if not model.needs_input_range:
            return ()
        if not (input_range := parse_range(settings.read_setting(_get_range_key(model), ""))):
            raise PluginError(
                tr("{} has no input range in its metadata. Enter it under Advanced.").format(model.name)
            )
        return input_range

    def load_models(self, runtime: Runtime) -> None:
        """Load the bundled and custom models from `runtime`, in the background."""
        self.runtime = runtime
        self.combo.clear()
        custom_paths = settings.load_preferences().custom_models

        def read_models(feedback: Feedback) -> list[Model]:
            models = client.list_bundled_models(runtime, feedback)
            for path in custom_paths:
                try:
                    models.append(client.describe_model(runtime, path, feedback))
                except PluginError as error:  # Keep it listed: its drive may be disconnected.
                    models.append(Model(path, Path(path).name, str(error)))
            return models

        def measure_cost_factor(feedback: Feedback) -> float:
            if runtime not in _cost_factors:
                _cost_factors[runtime] = client.measure_cost_factor(runtime, feedback)
            return _cost_factors[runtime]

        def on_models_read(models: list[Model]) -> None:
            self._populate_combo(models)
            self.worker.start(measure_cost_factor, self._apply_cost_factor)

        self.worker.start(read_models, on_models_read)

    def add_custom_model(self, path: str) -> None:
        """Validate the bundle or ONNX file at `path` with the backend, then add and select it."""

        def on_model_validated(model: Model) -> None:
            self._save_custom_paths([*self._list_custom_paths(excluded_path=path), path])
            settings.save_settings(model=path)
            self._populate_combo([*(item for item in self.list_models() if item.reference != path), model])

        if path and (runtime := self.runtime) and self.combo.count():
            self.worker.start(
                lambda feedback: client.describe_model(runtime, path, feedback), on_model_validated
            )

    def list_models(self) -> list[Model]:
        """Return all listed models."""
        return [self.combo.itemData(index) for index in range(self.combo.count())]

    def _populate_combo(self, models: list[Model]) -> None:
        saved_reference = settings.read_setting("model", "")
        self.combo.clear()
        for model in sorted(models, key=lambda item: (not item.is_bundled, item.core_seconds_per_megapixel)):
            label = model.name if model.is_bundled else tr("{} (custom)").format(Path(model.reference).name)
            self.combo.addItem(label, model)
        selected = max(models, key=lambda item: (item.reference == saved_reference, item.is_default))
        self.combo.setCurrentIndex(self.list_models().index(selected))

    def _apply_cost_factor(self, cost_factor: float) -> None:
        for index, model in enumerate(self.list_models()):
            if model.is_bundled:
                self.combo.setItemData(index, replace(model, cost_factor=cost_factor))

    def _on_model_changed(self) -> None:
        model = self.get_model()
        self.summary.setText(model.summary if model else "")
        widgets.set_disabled_reason(
            self.input_range,
            "" if model and model.needs_input_range else tr("Only for an ONNX file that states no range."),
            tr("The input value range of this model, from its documentation. Often 0, 1 or 0, 255."),
        )
        self.input_range.setText(settings.read_setting(_get_range_key(model), "") if model else "")
        self.remove_action.setEnabled(model is not None and not model.is_bundled)
        self.changed.emit()

    def _save_input_range(self, text: str) -> None:
        settings.write_setting(_get_range_key(self.combo.currentData()), text)
        self.changed.emit()

    def _save_settings(self) -> None:
        settings.save_settings(model=self.combo.currentData().reference)

    def _list_custom_paths(self, excluded_path: str) -> list[str]:
        return [path for path in settings.load_preferences().custom_models if path != excluded_path]

    def _save_custom_paths(self, paths: list[str]) -> None:
        settings.save_settings(custom_models=paths)
        QgsApplication.processingRegistry().providerById("rssr").refreshAlgorithms()

    def _remove_selected_model(self) -> None:
        removed = self.combo.currentData()
        self._save_custom_paths(self._list_custom_paths(excluded_path=removed.reference))
        self._populate_combo([model for model in self.list_models() if model != removed])

    def _browse_directory(self) -> None:
        self.add_custom_model(QFileDialog.getExistingDirectory(self, tr("A model bundle")))

    def _browse_file(self) -> None:
        self.add_custom_model(
            QFileDialog.getOpenFileName(self, tr("A super-resolution network"), "", "ONNX (*.onnx)")[0]
        )


def _get_range_key(model: Model) -> str:
    return f"input_range/{model.reference.encode().hex()}"
