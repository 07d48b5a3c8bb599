"""The controls of the swipe on the map, and the background runs that feed it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from qgis.core import QgsProject, QgsRasterLayer, QgsRectangle, QgsReferencedRectangle
from qgis.gui import QgsMapCanvas
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QTimer, pyqtSignal
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QVBoxLayout, QWidget

from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.options import Options
from ..common.tasks import Worker
from ..jobs import comparison, preview
from ..jobs.upscale import Job
from ..layers import extents
from ..runtime.installation import Runtime
from ..runtime.results import Model
from . import messages, widgets
from .map_outline import MapOutline
from .swipe_overlay import SwipeOverlay

DEBOUNCE_MS = 200
SOURCE, CUBIC, SELECTED_MODEL, MODEL_PREFIX, LAYER_PREFIX = "source", "cubic", "selected", "model:", "layer:"


class MapSwipePanel(QWidget):
    """Compares any two of the source, cubic resampling, a model and a project layer on the map."""

    changed = pyqtSignal()

    def __init__(self, canvas: QgsMapCanvas, project: QgsProject) -> None:
        super().__init__()
        self.canvas, self.project = canvas, project
        self.worker = Worker(self, tr("RSSR: map swipe"), is_hidden=True)
        self.overlay = SwipeOverlay(canvas)
        self.outline = MapOutline(canvas)
        self.session = preview.PreviewSession()
        self._file_numbers = itertools.count()
        self._cache_key: object = None
        self._jobs: dict[str, Job] = {}
        """The job of each model side."""
        self._crop = QgsRectangle()
        self._pending_request: tuple[list[Job], QgsRectangle, Runtime] | None = None
        self._layers: dict[str, QgsRasterLayer] = {}
        self._output_paths: list[Path] = []
        self._captions: list[str] = []
        self._debounce_timer = QTimer(self, singleShot=True, interval=DEBOUNCE_MS, timeout=self._start_jobs)

        self.checkbox = QCheckBox(tr("Compare on the map"))
        self.checkbox.setToolTip(tr("Swipe between two versions of the first checked layer."))
        self.left, self.right = (widgets.make_shrinkable(QComboBox()) for _ in range(2))
        self.left.setAccessibleName(tr("Left side"))
        self.right.setAccessibleName(tr("Right side"))
        self.combo_row = widgets.create_row(self.left, self.right)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self.checkbox)
        layout.addWidget(self.combo_row)
        self.set_choices([], [])
        self._on_toggled()
        self.checkbox.toggled.connect(self._on_toggled)
        self.left.activated.connect(self.changed)
        self.right.activated.connect(self.changed)
        self.worker.failed.connect(self._show_failure)

    @property
    def is_busy(self) -> bool:
        """Whether a side is scheduled, being upscaled or being rendered."""
        return self._debounce_timer.isActive() or self.worker.is_busy or self.overlay.is_rendering

    def set_choices(self, models: Sequence[Model], layers: Sequence[QgsRasterLayer]) -> None:
        """Offer `models` and `layers` on both sides, keeping the current choices if they remain."""
        choices = [(tr("Source"), SOURCE), (tr("Cubic"), CUBIC), (tr("Selected model"), SELECTED_MODEL)]
        choices += [(model.name, MODEL_PREFIX + model.reference) for model in models if model.scales]
        choices += [(tr("Layer: {}").format(layer.name()), LAYER_PREFIX + layer.id()) for layer in layers]
        for combo, default in ((self.left, CUBIC), (self.right, SELECTED_MODEL)):
            if choices != [(combo.itemText(row), combo.itemData(row)) for row in range(combo.count())]:
                current = combo.currentData()
                combo.clear()
                for label, choice in choices:
                    combo.addItem(label, choice)
                combo.setCurrentIndex(combo.findData(current if combo.findData(current) >= 0 else default))

    def compare_layer(self, layer_id: str) -> None:
        """Turn the swipe on, with the project layer `layer_id` on the right."""
        if (row := self.right.findData(LAYER_PREFIX + layer_id)) >= 0:
            self.right.setCurrentIndex(row)
            self.checkbox.setChecked(True)
            self.changed.emit()

    def request_comparison(
        self, job: Job, models: Sequence[Model], create_options: Callable[[Model], Options], runtime: Runtime
    ) -> None:
        """Update both sides for the map view. Models run only if the view left the upscaled area.

        Args:
            job: The job that the form describes.
            models: All listed models.
            create_options: Returns the form's options for a model, or raises `PluginError`.
            runtime: The backend runtime.
        """
        if not self.checkbox.isChecked():
            self.stop_backend()
            return
        by_choice = {MODEL_PREFIX + model.reference: model for model in models}
        by_choice[SELECTED_MODEL] = by_choice[MODEL_PREFIX + job.options.model]
        choices = self._get_choices()
        self._captions = [
            tr("{} \N{MULTIPLICATION SIGN}{}").format(by_choice[choice].name, job.options.scale)
            if choice in by_choice
            else combo.currentText()
            for choice, combo in zip(choices, (self.left, self.right))
        ]
        try:
            options = {choice: create_options(by_choice[choice]) for choice in choices if choice in by_choice}
        except PluginError as error:
            self.clear()
            self._show_failure(error)
            return
        cache_key = job.source, job.bounds and job.bounds.toString(17), job.band_numbers, options, runtime
        if cache_key != self._cache_key:
            self._release_layers()
            self._cache_key = cache_key
            self._jobs = {choice: replace(job, options=item) for choice, item in options.items()}
        if self._jobs:
            view = QgsReferencedRectangle(self.canvas.extent(), self.canvas.mapSettings().destinationCrs())
            view_bounds = extents.transform_bounds(view, job.source.crs, self.project.transformContext())
            sides = [(side_job, by_choice[choice]) for choice, side_job in self._jobs.items()]
            crop = comparison.get_crop_bounds(sides, view_bounds)
            if not self._crop.contains(crop):
                self._schedule_jobs(crop, runtime)
        for choice in {SOURCE, CUBIC}.intersection(choices).difference(self._layers):
            self._layers[choice] = comparison.open_source_layer(job, self.project, choice == CUBIC)
        self._show_layers()

    def clear(self) -> None:
        """Cancel any run, and hide the swipe."""
        self.overlay.clear()
        self._release_layers()
        self._cache_key = None

    def stop_backend(self) -> None:
        """Like `clear`, and also end the backend process, which holds the model in memory."""
        self.clear()
        self.session.server.stop()

    def shut_down(self) -> None:
        """Remove the canvas widgets and the temporary files."""
        self.clear()
        self.outline.remove()
        sip.delete(self.overlay.divider)
        sip.delete(self.overlay)
        self.session.close()

    def _get_choices(self) -> list[str]:
        return [self.left.currentData(), self.right.currentData()]

    def _schedule_jobs(self, crop: QgsRectangle, runtime: Runtime) -> None:
        jobs = [
            replace(job, destination=self.session.scratch_directory.path / f"{next(self._file_numbers)}.tif")
            for job in self._jobs.values()
        ]
        self._crop, self._pending_request = crop, (jobs, crop, runtime)
        self.worker.discard_task()
        self.outline.set_area(QgsReferencedRectangle(crop, jobs[0].source.crs))
        self.overlay.set_status_text(tr("Upscaling the outlined area…"))
        self._debounce_timer.start()

    def _start_jobs(self) -> None:
        if request := self._pending_request:
            self.worker.start(
                lambda feedback: preview.upscale_crops(*request, self.session, feedback),
                lambda is_exact: self._show_outputs(request[0], is_exact),
            )

    def _show_outputs(self, jobs: Sequence[Job], is_exact: bool) -> None:
        source_layers = [self._layers[choice] for choice in (SOURCE, CUBIC) if choice in self._layers]
        self._layers.update(zip(self._jobs, comparison.open_output_layers(jobs, source_layers)))
        self.overlay.set_status_text("" if is_exact else tr("Approximate: large area"))
        self._show_layers()
        self._remove_outputs()
        self._output_paths = [job.destination for job in jobs]

    def _show_layers(self) -> None:
        layers = [
            self.project.mapLayer(choice.removeprefix(LAYER_PREFIX))
            if choice.startswith(LAYER_PREFIX)
            else self._layers.get(choice)
            for choice in self._get_choices()
        ]
        self.overlay.show_layers(layers, self._captions)

    def _show_failure(self, error: PluginError) -> None:
        messages.log_message(f"{error}\n{error.details}")
        self.overlay.set_status_text(str(error))
        self._show_layers()

    def _release_layers(self) -> None:
        self._debounce_timer.stop()
        self.worker.discard_task()
        self._layers, self._crop, self._pending_request = {}, QgsRectangle(), None
        self.outline.set_area(None)
        self.overlay.set_status_text("")

    def _remove_outputs(self) -> None:
        for path in self._output_paths:
            with contextlib.suppress(OSError):  # Still open on Windows; `shut_down` removes it.
                path.unlink()

    def _on_toggled(self) -> None:
        reason = "" if self.checkbox.isChecked() else tr('Check "Compare on the map" first.')
        widgets.set_disabled_reason(self.combo_row, reason, tr("The left and the right side of the swipe"))
        self.changed.emit()
