"""The base class of algorithms that read a raster, with the input, area, band and device parameters."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterBand,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterExtent,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsRasterLayer,
    QgsRectangle,
    QgsReferencedRectangle,
)
from qgis.PyQt.QtCore import QFileInfo

from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.options import DEVICES, SCALES, Options, parse_bands, parse_range
from ..jobs import inspection
from ..layers import band_samples, extents, layer_info
from ..layers.layer_info import open_layer
from ..runtime import client, installation
from .algorithm import Algorithm, ParameterValues

DEFAULT_WEB_SIDE_PX = 2048


def create_integer_parameter(
    name: str, label: str, default: int | None, minimum: int
) -> QgsProcessingParameterNumber:
    """Create an integer parameter, which is optional if `default` is None."""
    number_type = QgsProcessingParameterNumber.Type.Integer
    return QgsProcessingParameterNumber(name, label, number_type, default, default is None, minimum)


def create_float_parameter(
    name: str, label: str, default: float | None, minimum: float
) -> QgsProcessingParameterNumber:
    """Create a floating-point parameter, which is optional if `default` is None."""
    number_type = QgsProcessingParameterNumber.Type.Double
    return QgsProcessingParameterNumber(name, label, number_type, default, default is None, minimum)


def create_choice_parameter(
    name: str, label: str, choices: list[str], default: str
) -> QgsProcessingParameterDefinition:
    """Create a string parameter that dialogs show as a drop-down list of `choices`.

    Unlike an enum, it stores a name instead of an index, so saved models survive changes to the list.
    """
    parameter = QgsProcessingParameterString(name, label, default)
    parameter.setMetadata({"widget_wrapper": {"value_hints": choices}})
    return parameter


class RasterAlgorithm(Algorithm):
    """An algorithm that reads an area of a raster layer."""

    source: layer_info.LayerInfo
    bounds: QgsRectangle | None

    def add_input_and_scale(self) -> None:
        """Add the parameters INPUT and SCALE."""
        self.add_parameter(
            QgsProcessingParameterRasterLayer("INPUT", tr("Raster")),
            tr("A file, a subdataset, a web layer, a Sentinel-2 or Landsat product, or a STAC item."),
        )
        scale = create_integer_parameter("SCALE", tr("Scale"), Options.scale, min(SCALES))
        scale.setMaximum(max(SCALES))
        self.add_parameter(
            scale, tr("The factor 2, 3 or 4, relative to the finest band. 1 only fuses coarser bands.")
        )

    def add_area_and_bands(self) -> None:
        """Add the parameters EXTENT, BANDS, STACK, RESOLUTION, DEVICE and INPUT_RANGE."""
        self.add_parameter(
            QgsProcessingParameterExtent("EXTENT", tr("Area"), optional=True),
            tr("In any CRS; it is snapped outwards to source pixels. The default is the whole raster."),
        )
        self.add_parameter(
            QgsProcessingParameterBand("BANDS", tr("Bands"), None, "INPUT", True, True),
            tr("Numbers or names, such as 4,3,2 or B08,B04. Default: all, or a product's reflective bands."),
            advanced=True,
        )
        raster_type = QgsProcessing.SourceType.TypeRaster
        self.add_parameter(
            QgsProcessingParameterMultipleLayers(
                "STACK", tr("Additional bands to stack"), raster_type, optional=True
            ),
            tr(
                "Layers to append to the input as bands. Their pixel sizes may differ by whole-number ratios."
            ),
            advanced=True,
        )
        self.add_parameter(
            create_float_parameter("RESOLUTION", tr("Source pixel size of a web layer"), None, 0.0),
            tr(
                "In the layer's units, snapped to the nearest zoom level. By default the area's longer side"
                " has about {} pixels."
            ).format(DEFAULT_WEB_SIDE_PX),
            advanced=True,
        )
        self.add_parameter(
            create_choice_parameter("DEVICE", tr("Device"), list(DEVICES), Options.device),
            tr("auto gives a long job to a GPU that is faster than the CPU in a short trial."),
            advanced=True,
        )

        self.add_parameter(
            QgsProcessingParameterString("INPUT_RANGE", tr("Input range of an ONNX file"), optional=True),
            tr("The value range that an external model expects, such as 0,1, if its metadata has none."),
            advanced=True,
        )

    def checkParameterValues(
        self, values: ParameterValues, context: QgsProcessingContext
    ) -> tuple[bool, str]:
        """Accept an INPUT that QGIS cannot load, so that the backend can report the cause."""
        text = values.get("INPUT")
        if text and isinstance(text, str) and not self.parameterAsRasterLayer(values, "INPUT", context):
            for parameter in self.parameterDefinitions():
                name = parameter.name()
                if (
                    name != "INPUT"
                    and name in values
                    and not parameter.checkValueIsAcceptable(values[name], context)
                ):
                    return False, tr("Incorrect parameter value for {}").format(name)
            return True, ""
        return super().checkParameterValues(values, context)

    def _load_input_layer(self, values: ParameterValues, context: QgsProcessingContext) -> QgsRasterLayer:
        """Return the INPUT layer. Processing in QGIS 3.22 cannot load subdatasets or zipped files itself."""
        layer = self.parameterAsRasterLayer(values, "INPUT", context)
        if not layer:
            name = self.parameterAsString(values, "INPUT", context)
            layer = open_layer(name)
            layer.setName(Path(name).stem)
        return layer

    def read_parameters(self, values: ParameterValues, context: QgsProcessingContext) -> None:
        """Read the input layers, the area and the options that all raster algorithms share."""
        self.runtime = installation.get_current_runtime()
        layer = self._load_input_layer(values, context)
        is_loaded = layer.isValid() and layer.bandCount() > 0
        self._layers = [layer_info.describe_layer(layer)] if is_loaded else []
        self._stacked_layers = [
            layer_info.describe_layer(item) for item in self.parameterAsLayerList(values, "STACK", context)
        ]
        name = self.parameterAsString(values, "INPUT", context)
        # GDAL opens some products, but not as RSSR reads them. A provider's URI may contain a password.
        is_path_or_url = (
            "=" not in name or name.startswith(("https://", "http://")) or QFileInfo(name).exists()
        )
        is_candidate = not is_loaded or (name == layer.source() and inspection.may_be_product(name))
        self._product_name = name if is_candidate and is_path_or_url else ""

        self._area = None
        if values.get("EXTENT"):
            crs = self.parameterAsExtentCrs(values, "EXTENT", context)
            self._area = QgsReferencedRectangle(self.parameterAsExtent(values, "EXTENT", context), crs)
        self._resolution = self.parameterAsDouble(values, "RESOLUTION", context)

        bands = values.get("BANDS")
        if not isinstance(bands, (str, list)):
            bands = self.parameterAsInts(values, "BANDS", context)
        if not isinstance(bands, str) and self._layers and self._layers[0].is_product:
            # The dialog lists the layer's bands, whereas the backend takes 4 to mean B04.
            names = dict(enumerate(band_samples.read_band_names(layer.source()), 1))
            bands = [names.get(band, band) for band in bands]
        self.options = Options(
            scale=self.parameterAsInt(values, "SCALE", context),
            device=self.parameterAsString(values, "DEVICE", context) or Options.device,
            bands=parse_bands(bands if isinstance(bands, str) else ",".join(map(str, bands))),
            input_range=parse_range(self.parameterAsString(values, "INPUT_RANGE", context)),
        )

    def resolve_input(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
        """Set `source` and `bounds`. Call this from `execute`, since it may run `rssr info`.

        Raises:
            PluginError: INPUT is unreadable, or EXTENT lies outside it.
        """
        layers = self._layers
        if self._product_name:
            description = client.describe_raster(self.runtime, ["--", self._product_name], feedback)
            if not (layers and description.is_plain_raster):
                layers = [inspection.create_product_info(self._product_name, description)]
        if not layers:
            raise PluginError(
                tr("QGIS cannot load INPUT as a raster layer. Check that it can be added to the map.")
            )
        source = layer_info.stack_layers(layers + self._stacked_layers) if self._stacked_layers else layers[0]
        self.bounds = extents.clip_to_layer(source, self._area, context.transformContext())
        bounds = source.extent if self.bounds is None else self.bounds
        self.source = source.with_resolution(
            self._resolution or max(bounds.width(), bounds.height()) / DEFAULT_WEB_SIDE_PX
        )
