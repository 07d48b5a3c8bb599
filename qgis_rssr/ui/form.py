"""The dock's input form, and the jobs that it describes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from qgis.core import QgsPointXY, QgsProject, QgsRasterLayer, QgsReferencedRectangle
from qgis.gui import QgsFileWidget, QgsMapCanvas
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import (
    QButtonGroup,
    QCheckBox,
    QLabel,
    QRadioButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.options import SCALES, Options, parse_bands
from ..jobs import outputs
from ..jobs.upscale import Job
from ..layers import cutlines, extents, layer_info
from ..runtime.installation import Runtime
from ..runtime.results import Model
from . import widgets
from .area_picker import AreaPicker
from .layer_list import LayerList
from .map_swipe import MapSwipePanel
from .model_picker import ModelPicker
from .option_groups import AdvancedGroup, SamplingGroup
from .preview_panel import PreviewPanel
from .product_opener import ProductOpener
from .source_inspector import SourceInspector

MARGIN_PX = 6


class Form(QWidget):
    """All input widgets of the main page. `changed` is emitted when a value changes."""

    changed = pyqtSignal()

    runtime: Runtime

    def __init__(self, canvas: QgsMapCanvas, project: QgsProject) -> None:
        super().__init__()
        self.canvas, self.project = canvas, project
        self.inspector = SourceInspector(self)
        self.layers = LayerList(project)
        self.product_opener = ProductOpener(project)
        self.stack = QCheckBox(tr("Stack into one result"))
        self.area = AreaPicker(canvas)
        self.scales = QButtonGroup(self)
        for scale in SCALES:
            self.scales.addButton(QRadioButton(f"\N{MULTIPLICATION SIGN}{scale}", self), scale)
        self.models = ModelPicker()
        self.sampling = SamplingGroup()
        self.map_swipe = MapSwipePanel(canvas, project)
        self.preview = PreviewPanel(canvas)
        self.advanced = AdvancedGroup(self.models.input_range)
        self.output_directory = _create_output_field()
        """The page places this field outside the scroll area."""
        self._create_layout()

        self.layers.changed.connect(self._on_layers_changed)
        self.layers.items_changed.connect(self._update_swipe_choices)
        self.product_opener.layer_added.connect(self._show_product)
        self.models.changed.connect(self._on_model_changed)
        self.stack.clicked.connect(self._on_stack_clicked)
        self.scales.buttonClicked.connect(self._on_scale_clicked)
        self.output_directory.fileChanged.connect(self._on_output_directory_changed)
        for widget in (self.area, self.sampling, self.map_swipe, self.preview, self.advanced):
            widget.changed.connect(self.changed)
        self.inspector.worker.idle.connect(self.changed)
        self._on_layers_changed()

    def _create_layout(self) -> None:
        heading = widgets.make_bold(QLabel(tr("Layers")))
        heading.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        fields = QWidget()
        rows = widgets.create_form_layout(fields)
        rows.addRow(tr("Area"), self.area)
        rows.addRow(tr("Scale"), widgets.create_row(*self.scales.buttons()))
        rows.addRow(tr("Model"), self.models)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(MARGIN_PX, MARGIN_PX, MARGIN_PX, 0)
        layout.setSpacing(4)
        layout.addWidget(widgets.create_row(heading, self.product_opener))
        for widget in (
            self.layers,
            self.stack,
            fields,
            self.map_swipe,
            self.preview,
            self.sampling,
            self.advanced,
        ):
            layout.addWidget(widget)
        layout.addStretch()

    def set_runtime(self, runtime: Runtime) -> None:
        """Use `runtime` to read products, and load its models."""
        self.runtime = self.product_opener.runtime = runtime
        self.models.load_models(runtime)

    def get_model(self) -> Model:
        """Return the selected model.

        Raises:
            PluginError: The models are not loaded, or the selected model is unreadable.
        """
        model = self.models.get_model()
        if model is None:
            raise PluginError(
                tr("Reading the models…") if self.models.worker.is_busy else tr("No model is available.")
            )
        if not model.scales:
            raise PluginError(model.summary)
        return model

    def create_jobs(self, reserved_paths: Collection[Path] = ()) -> list[Job]:
        """Create one job for each checked layer, or one for their stack.

        Args:
            reserved_paths: Output paths that queued jobs will write.

        Raises:
            PluginError: A value in the form is invalid.
        """
        checked_sources = self._describe_checked_layers()
        if not checked_sources:
            raise PluginError(
                tr("Select a layer above.") if self.layers.count() else tr("Add a raster layer to the map.")
            )
        if self.stack.isChecked() and len(checked_sources) > 1:
            stack = layer_info.stack_layers(layer_info.sort_by_name(checked_sources))
            checked_sources = [replace(stack, layer_id=checked_sources[0].layer_id)]
        model = self.get_model()
        options = self.create_options(model)
        has_uncertainty = options.samples > 1 and self.sampling.is_uncertainty_enabled()
        jobs, reserved = [], set(reserved_paths)
        for checked_source in checked_sources:
            source = self._apply_resolution(checked_source)
            source = self.inspector.get_inspected_source(source, options, self.runtime)
            bounds = extents.clip_to_layer(source, self.area.get_area(), self.project.transformContext())
            paths = outputs.get_unused_paths(
                self.output_directory.filePath(), source.name, options.scale, reserved
            )
            reserved.update(paths)
            job = Job(source, bounds, options, paths[0], paths[1] if has_uncertainty else None)
            last_band = max(job.band_numbers, default=0)
            if last_band > source.band_count and not (source.expands_to_rgb or source.layout):
                message = tr("{} has no band {}. Change Bands, under Advanced.")
                raise PluginError(message.format(source.name, last_band))
            jobs.append(job)
        return jobs

    def add_cutline(self, job: Job) -> Job:
        """Return `job` with the chosen polygons, if any. It reads every feature, unlike `create_jobs`.

        Raises:
            PluginError: No polygon overlaps the layer.
        """
        if not self.area.is_clipping:
            return job
        crs, context = self.area.get_polygon_layer().crs(), self.project.transformContext()
        cutline, bounds = cutlines.create_cutline(
            self.area.get_polygons(), crs, job.source, job.bounds, context
        )
        return replace(job, cutline=cutline, bounds=bounds)

    def create_options(self, model: Model) -> Options:
        """Return the form's options as they apply to `model`.

        Raises:
            PluginError: The bands or the model's input range are invalid.
        """
        options = Options(
            scale=self.scales.checkedId(),
            model=model.reference,
            device=self.advanced.device.currentData(),
            bands=parse_bands(self.advanced.bands.text()),
        )
        if options.scale == 1:
            return options
        return replace(
            options,
            sharpness=self.preview.get_sharpness() if model.takes_sharpness else 0.0,
            input_range=self.models.get_input_range(model),
            **(self.sampling.get_options() if model.is_stochastic else {}),
        )

    def get_view_center(self, source: layer_info.LayerInfo) -> QgsPointXY:
        """Return the center of the map view in the CRS of `source`."""
        return self._get_center_pixel(source).center()

    def shut_down(self) -> None:
        """Remove the form's canvas items and temporary files."""
        self.area.shut_down()
        self.preview.shut_down()
        self.map_swipe.shut_down()

    def _get_center_pixel(self, source: layer_info.LayerInfo) -> QgsReferencedRectangle:
        """Return the bounds of the screen pixel at the map center, in the CRS of `source`."""
        pixel = QgsReferencedRectangle(self.canvas.extent(), self.canvas.mapSettings().destinationCrs())
        pixel.scale(self.canvas.mapUnitsPerPixel() / (pixel.width() or 1))
        return extents.transform_bounds(pixel, source.crs, self.project.transformContext())

    def _apply_resolution(self, source: layer_info.LayerInfo) -> layer_info.LayerInfo:
        return source.with_resolution(
            self.advanced.resolution.value() or self._get_center_pixel(source).width() or 1.0
        )

    def _describe_checked_layers(self) -> list[layer_info.LayerInfo]:
        layers = self.layers.get_checked_layers()
        for layer in layers:
            if (
                layer.renderer()
                and layer.renderer().type() == "paletted"
                and not layer.dataProvider().colorTable(1)
            ):
                message = tr(
                    "{} is styled as categorical, and class values cannot be interpolated. If it is an "
                    "image, change its symbology."
                )
                raise PluginError(message.format(layer.name()))
        return [layer_info.describe_layer(layer) for layer in layers]

    def _describe_valid_layers(self) -> list[layer_info.LayerInfo]:
        return [
            layer_info.describe_layer(item) for item in self.layers.get_checked_layers() if item.isValid()
        ]

    def _show_product(self, layer: QgsRasterLayer) -> None:
        self.layers.set_checked_layers([layer])
        extent = self.canvas.mapSettings().layerExtentToOutputExtent(layer, layer.extent())
        if not self.canvas.extent().intersects(extent):
            self.canvas.setExtent(extent)
            self.canvas.refresh()

    def _on_layers_changed(self) -> None:
        self.inspector.clear()
        sources = self._describe_valid_layers()
        reason = ""
        if len(sources) < 2:
            reason = tr("Check two or more layers to stack them.")
        elif any(s.is_product or s.expands_to_rgb or s.data_sources[0].provider != "gdal" for s in sources):
            reason = tr("Products, paletted layers and web layers cannot be stacked.")
        tooltip = tr("The layers become bands in the order of their names, on the finest of their grids.")
        widgets.set_disabled_reason(self.stack, reason, tooltip)
        self.stack.setChecked(
            not reason and settings.load_preferences().stack and layer_info.look_like_bands(sources)
        )

        has_web_layer = any(source.pixel_size is None for source in sources)
        widgets.set_disabled_reason(
            self.advanced.resolution,
            "" if has_web_layer else tr("Only for web layers, which have no native pixel size."),
            tr("The size of the pixels to fetch, in the layer's units."),
        )
        if has_web_layer and self.area.mode_combo.currentData() == "layer":
            self.area.set_mode("view")  # A web layer's extent is usually global.
        elif not has_web_layer:
            self.area.set_mode(settings.load_preferences().area_mode)
        self._update_model_controls()

    def _on_model_changed(self) -> None:
        if self.models.input_range.isEnabled() and not self.models.input_range.text():
            self.advanced.setCollapsed(False)
        self._update_swipe_choices()
        self._update_model_controls()

    def _update_swipe_choices(self) -> None:
        self.map_swipe.set_choices(self.models.list_models(), self.layers.list_raster_layers())

    def _update_model_controls(self) -> None:
        """Enable the scales and options that apply to the model and the layers."""
        model = self.models.get_model()
        scales = [*(model.scales if model and model.scales else SCALES[1:])]
        # Only an image of more than 8 bits is expected to hold coarse bands that were replicated.
        if self.stack.isChecked() or any(
            source.is_product or (source.band_count > 1 and source.sample_bytes > 1)
            for source in self._describe_valid_layers()
        ):
            scales.append(1)
        for scale in SCALES:
            reason = (
                tr("Only for bands of several resolutions.")
                if scale == 1
                else tr("The model lacks this scale.")
            )
            tooltip = tr("Only bring the coarse bands to the finest resolution.") if scale == 1 else ""
            widgets.set_disabled_reason(self.scales.button(scale), "" if scale in scales else reason, tooltip)
        candidates = (settings.read_setting("scale", Options.scale), *scales, Options.scale)
        scale = next((item for item in candidates if item in scales and item in SCALES), Options.scale)
        self.scales.button(scale).setChecked(True)

        sampling_reason = "" if model and model.is_stochastic else tr("Only for a stochastic model.")
        sharpness_reason = (
            tr("This model has no sharpness control.") if model and not model.takes_sharpness else ""
        )
        if scale == 1:
            sampling_reason = sharpness_reason = tr("Scale 1 runs no upscaling model.")
        self.sampling.set_disabled_reason(sampling_reason)
        self.preview.set_sharpness_disabled_reason(sharpness_reason)
        self.changed.emit()

    def _on_stack_clicked(self, is_checked: bool) -> None:
        settings.save_settings(stack=is_checked)
        self._update_model_controls()

    def _on_scale_clicked(self) -> None:
        settings.save_settings(scale=self.scales.checkedId())
        self._update_model_controls()

    def _on_output_directory_changed(self, path: str) -> None:
        settings.save_settings(output_directory=path)
        self.changed.emit()


def _create_output_field() -> QgsFileWidget:
    field = QgsFileWidget()
    field.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
    field.setFilePath(settings.load_preferences().output_directory)
    field.setToolTip(tr("The output directory. If it is empty, results are deleted when QGIS closes."))
    widgets.set_placeholder(field.lineEdit(), tr("Temporary: lost on exit"))
    return field
