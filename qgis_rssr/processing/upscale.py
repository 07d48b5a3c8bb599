"""The algorithm `rssr:upscale`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from qgis.core import (
    QgsFeatureRequest,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProcessingOutputString,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterRasterDestination,
    QgsRasterLayer,
)

from ..common import settings
from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.resources import MODELS_DIRECTORY
from ..jobs import inspection, outputs, reports, upscale
from ..layers import cutlines, styles
from ..runtime.manifests import DEFAULT_MODEL, read_bundled_model_names
from .algorithm import ParameterValues
from .raster_algorithm import (
    RasterAlgorithm,
    create_choice_parameter,
    create_float_parameter,
    create_integer_parameter,
)

CAN_REPLACE_OPEN_FILES = os.name != "nt"


class StylePostProcessor(QgsProcessingLayerPostProcessorInterface):
    """Styles an output once Processing has loaded it."""

    pending: ClassVar[list[StylePostProcessor]] = []  # QGIS keeps only the C++ object alive.

    def __init__(self, style: Callable[[QgsRasterLayer], None]) -> None:
        super().__init__()
        self.style = style
        StylePostProcessor.pending.append(self)

    def postProcessLayer(self, layer: QgsRasterLayer, *_: object) -> None:
        """Apply the style to `layer`."""
        self.style(layer)
        StylePostProcessor.pending.remove(self)


class UpscaleAlgorithm(RasterAlgorithm):
    """Runs `rssr upscale`, and styles the output layers."""

    def name(self) -> str:
        """Return the algorithm's ID."""
        return "upscale"

    def displayName(self) -> str:
        """Return the name shown in the toolbox."""
        return tr("Upscale (super-resolution)")

    def tags(self) -> list[str]:
        """Return the toolbox's search keywords."""
        return tr(
            "super-resolution,sharpen,enlarge,upsample,resample,deblur,satellite,aerial,sentinel,landsat,pansharpen"
        ).split(",")

    def shortHelpString(self) -> str:
        """Return the help text."""
        return tr(
            "Upscales a raster by 2, 3 or 4 with a neural network, after estimating its blur and "
            "noise. The coarse bands of a Sentinel-2 or Landsat product, or of a stack, first take detail "
            "from the finer bands.\n"
            "The output is a GeoTIFF with the same bands, data type, units, nodata and extent, "
            "and the same pixels as `rssr upscale` writes. The log reports the change in each band's "
            "values.\nThe added detail is an estimate, not an observation. A stochastic model can map "
            "its uncertainty: set two or more samples and the Uncertainty output."
        )

    def initAlgorithm(self, _: object = None) -> None:
        """Declare the parameters and outputs."""
        self.add_input_and_scale()
        model_choices = [
            *read_bundled_model_names(MODELS_DIRECTORY),
            *settings.load_preferences().custom_models,
        ]
        self.add_parameter(
            create_choice_parameter("MODEL", tr("Model"), model_choices, DEFAULT_MODEL),
            tr("The name of a bundled model, or the path of a custom bundle or .onnx file."),
        )
        self.add_area_and_bands()
        polygon_types = [QgsProcessing.SourceType.TypeVectorPolygon]
        self.add_parameter(
            QgsProcessingParameterFeatureSource(
                "CUTLINE", tr("Clip to polygons"), polygon_types, optional=True
            ),
            tr("A polygon layer or its selected features, in any CRS. Pixels outside them are nodata."),
        )
        sharpness = create_float_parameter("SHARPNESS", tr("Sharpness"), 0.0, -1.0)
        sharpness.setMaximum(1.0)
        self.add_parameter(
            sharpness, tr("From -1 (softer) to 1 (sharper), relative to the estimated blur."), advanced=True
        )
        for parameter, help_text in (
            (
                create_integer_parameter("STEPS", tr("Sampling steps"), None, 1),
                tr("The default depends on the model."),
            ),
            (create_integer_parameter("SEED", tr("Seed"), 0, 0), tr("The same seed gives the same pixels.")),
            (
                create_integer_parameter("SAMPLES", tr("Samples"), 1, 1),
                tr("The result is the mean of this many samples."),
            ),
        ):
            self.add_parameter(parameter, tr("For stochastic models. {}").format(help_text), advanced=True)
        self.add_parameter(
            QgsProcessingParameterBoolean("OVERWRITE", tr("Replace existing files"), False),
            tr("An existing file is kept until the new one is complete. An input is never replaced."),
        )
        self.add_parameter(
            QgsProcessingParameterRasterDestination("OUTPUT", tr("Upscaled")), tr("A GeoTIFF.")
        )
        self.add_parameter(
            QgsProcessingParameterRasterDestination("UNCERTAINTY", tr("Uncertainty"), None, True, False),
            tr("The standard deviation of the samples, in the source's units. It needs two or more samples."),
        )
        self.addOutput(QgsProcessingOutputString("MEASUREMENTS", tr("Measurements of each band, as JSON")))

    def read_parameters(self, values: ParameterValues, context: QgsProcessingContext) -> None:
        """Read the raster and model parameters, and the files that the project has open."""
        super().read_parameters(values, context)
        self.options = replace(
            self.options,
            model=self.parameterAsString(values, "MODEL", context),
            sharpness=self.parameterAsDouble(values, "SHARPNESS", context),
            steps=self.parameterAsInt(values, "STEPS", context),
            seed=self.parameterAsInt(values, "SEED", context),
            samples=self.parameterAsInt(values, "SAMPLES", context),
        )
        self.polygons = self.parameterAsSource(values, "CUTLINE", context)
        if values.get("CUTLINE") and self.polygons is None:
            raise PluginError(self.invalidSourceError(values, "CUTLINE"))
        project = context.project()
        layers = project.mapLayers().values() if project else ()
        self.open_files = {Path(layer.source()): layer.name() for layer in layers}

    def _create_job(self, values: ParameterValues, context: QgsProcessingContext) -> upscale.Job:
        # Not in `read_parameters`: Processing discards layers to load that are registered before `execute`.
        self.output_paths = {
            name: self.parameterAsOutputLayer(values, name, context) for name in ("OUTPUT", "UNCERTAINTY")
        }
        destination, uncertainty = (
            Path(path).absolute() if path else None for path in self.output_paths.values()
        )
        if destination is None:
            raise PluginError(tr("OUTPUT is empty. Set it to a file name with the extension .tif."))
        overwrite = self.parameterAsBoolean(values, "OVERWRITE", context)
        job = upscale.Job(self.source, self.bounds, self.options, destination, uncertainty, overwrite)
        if self.polygons is not None:
            features = self.polygons.getFeatures(
                QgsFeatureRequest(), QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
            )
            cutline, bounds = cutlines.create_cutline(
                features, self.polygons.sourceCrs(), self.source, self.bounds, context.transformContext()
            )
            job = replace(job, cutline=cutline, bounds=bounds)
        for path in job.list_outputs():
            if overwrite and not CAN_REPLACE_OPEN_FILES and path in self.open_files:
                message = tr("The layer {} keeps {} open. Remove the layer, or choose another output.")
                raise PluginError(message.format(self.open_files[path], path))
        return job

    def execute(
        self, values: ParameterValues, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> ParameterValues:
        """Run the job, log its report and return the output paths and MEASUREMENTS."""
        self.resolve_input(context, feedback)
        if inspection.needs_inspection(self.source, self.options):
            source = inspection.inspect_source(
                self.source, self.options, self.runtime, feedback, is_drawn=False
            )
            feedback.pushInfo(source.layout.summary if source.layout else "")
            self.source = source
        self.job = self._create_job(values, context)
        result = upscale.run_job(self.job, self.runtime, feedback)
        for line in reports.create_upscale_report(self.source.name, result).to_lines():
            feedback.pushInfo(line)
        self.output_values = {
            "OUTPUT": result.destination,
            "UNCERTAINTY": result.uncertainty,
            "MEASUREMENTS": result.measurements_json,
        }
        return self.output_values

    def postProcessAlgorithm(
        self, context: QgsProcessingContext, _: QgsProcessingFeedback
    ) -> ParameterValues:
        """Style the outputs that Processing will load, and reload layers whose file was replaced."""
        style_callbacks = {
            "OUTPUT": self.job.style_output,
            "UNCERTAINTY": styles.apply_uncertainty_style,
        }
        for name, path in self.output_paths.items():
            if context.willLoadLayerOnCompletion(path):
                details = context.layerToLoadOnCompletionDetails(path)
                details.setPostProcessor(StylePostProcessor(style_callbacks[name]))
                if name == "OUTPUT" and details.name == self.parameterDefinition(name).description():
                    details.name = outputs.get_layer_name(self.job)
        for layer in context.project().mapLayers().values() if context.project() else ():
            if (
                Path(layer.source()) in self.job.list_outputs()
            ):  # It was replaced, and its size may have changed.
                layer.setDataSource(layer.source(), layer.name(), layer.providerType())
        return self.output_values
