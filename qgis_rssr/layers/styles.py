"""Layer styles as QML strings, which outlive the layer and can be used on any thread."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from qgis.core import (
    Qgis,
    QgsColorRampShader,
    QgsContrastEnhancement,
    QgsGradientColorRamp,
    QgsGradientStop,
    QgsMapLayer,
    QgsMultiBandColorRenderer,
    QgsRasterLayer,
    QgsRasterShader,
    QgsSingleBandGrayRenderer,
    QgsSingleBandPseudoColorRenderer,
)
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtXml import QDomDocument, QDomElement

from .band_samples import read_band_sample

BAND_ATTRIBUTES = ("redBand", "greenBand", "blueBand", "grayBand", "band")
UNCERTAINTY_COLORS = ("#000004", "#57106e", "#bc3754", "#f98e09", "#fcffa4")  # Five stops of Inferno.
STATISTICS_SAMPLE_PX = 250_000
COMPOSITE_QUANTILES = (0.01, 0.98)
COMPOSITE_BLACK_MARGIN = 0.04
COMPOSITE_GAMMA = 1.2


def is_rendered_rgba(layer: QgsRasterLayer) -> bool:
    """Return whether `layer` holds server-rendered RGBA instead of numeric bands."""
    return layer.dataProvider().dataType(1) in (Qgis.DataType.ARGB32, Qgis.DataType.ARGB32_Premultiplied)


def export_style(layer: QgsRasterLayer) -> str:
    """Return the symbology of `layer` as QML."""
    document = QDomDocument()
    layer.exportNamedStyle(document, categories=QgsMapLayer.StyleCategory.Symbology)
    # The output has its own nodata value; the source's additional values would hide valid pixels.
    document.documentElement().removeChild(document.documentElement().firstChildElement("noData"))
    return document.toString()


def apply_style(layer: QgsRasterLayer, style: str) -> None:
    """Apply the QML `style` to `layer`."""
    document, _ = _parse_style(style)
    layer.importNamedStyle(document, QgsMapLayer.StyleCategory.Symbology)


def _parse_style(style: str) -> tuple[QDomDocument, QDomElement]:
    document = QDomDocument()
    document.setContent(style)
    return document, document.elementsByTagName("rasterrenderer").item(0).toElement()


def list_rendered_bands(style: str) -> list[int]:
    """Return the numbers of the bands that `style` draws."""
    _document, renderer = _parse_style(style)
    return [band for name in BAND_ATTRIBUTES if (band := int(renderer.attribute(name, "-1"))) > 0]


def remap_bands(style: str, band_map: Mapping[int, int]) -> str | None:
    """Return `style` with each band `n` replaced by `band_map[n]`, or None if a rendered band is missing."""
    document, renderer = _parse_style(style)
    for attribute in BAND_ATTRIBUTES:
        band = int(renderer.attribute(attribute, "-1"))
        if band > 0:
            if band not in band_map:
                return None
            renderer.setAttribute(attribute, band_map[band])
    renderer.setAttribute("alphaBand", band_map.get(int(renderer.attribute("alphaBand", "-1")), -1))
    return document.toString()


def copy_style(result: QgsRasterLayer, style: str, bands: Sequence[int], expands_to_rgb: bool) -> None:
    """Apply a source layer's style to its upscaled output.

    Args:
        result: The output layer.
        style: The source's QML. If it is empty, `result` is drawn in true color.
        bands: The source bands that `result` holds, or empty for all.
        expands_to_rgb: Whether `result` holds the RGB of a paletted or server-rendered source.
    """
    default_renderer = result.renderer()
    alpha_band = default_renderer.alphaBand() if default_renderer else -1
    source_bands = bands or range(1, result.bandCount() + 1)
    if not style:
        apply_composite_style(result, _find_display_bands(result))
    elif expands_to_rgb and result.bandCount() >= 3:
        apply_style(result, style)
        rgb_renderer = QgsMultiBandColorRenderer(result.dataProvider(), 1, 2, 3)
        rgb_renderer.setOpacity(result.opacity())
        result.setRenderer(rgb_renderer)
    elif remapped_style := remap_bands(style, {band: index for index, band in enumerate(source_bands, 1)}):
        apply_style(result, remapped_style)
    if result.renderer() and result.renderer().alphaBand() < 1:
        result.renderer().setAlphaBand(alpha_band)


def _find_display_bands(layer: QgsRasterLayer) -> list[int]:
    """Return the red, green and blue bands of `layer`, or else its first three."""
    bands = range(1, layer.bandCount() + 1)
    by_color = {layer.dataProvider().colorInterpretationName(band): band for band in reversed(bands)}
    rgb_bands = [by_color[color] for color in ("Red", "Green", "Blue") if color in by_color]
    return rgb_bands if len(rgb_bands) == 3 else list(bands[:3])


def apply_composite_style(layer: QgsRasterLayer, bands: Sequence[int]) -> None:
    """Draw three `bands` of `layer` as red, green and blue, or the first of fewer in gray.

    Each channel starts near its darkest values, which removes haze. Its range is the geometric mean of its
    own and the widest one: equal ranges would leave a color cast, and independent ones would shift hues.
    """
    provider = layer.dataProvider()
    if len(bands) == 3:
        renderer = QgsMultiBandColorRenderer(provider, *bands)
        channels = dict(zip(("Red", "Green", "Blue"), bands))
    else:
        renderer, channels = QgsSingleBandGrayRenderer(provider, bands[0]), {"": bands[0]}
    limits = [_get_cut_values(layer, band) for band in channels.values()]
    widest_range = max(high - low for low, high in limits)
    for (channel, band), (low, high) in zip(channels.items(), limits):
        value_range = math.sqrt((high - low) * widest_range) or 1.0
        stretch = QgsContrastEnhancement(provider.dataType(band))
        stretch.setMinimumValue(low - COMPOSITE_BLACK_MARGIN * value_range)
        stretch.setMaximumValue(low + value_range)
        stretch.setContrastEnhancementAlgorithm(stretch.ContrastEnhancementAlgorithm.StretchToMinimumMaximum)
        getattr(renderer, f"set{channel}ContrastEnhancement")(stretch)
    layer.setRenderer(renderer)
    layer.brightnessFilter().setGamma(COMPOSITE_GAMMA)


def _get_cut_values(layer: QgsRasterLayer, band: int) -> tuple[float, float]:
    """Return `COMPOSITE_QUANTILES` of `band`. QGIS's own cumulative cut rests on an approximate histogram."""
    scale, offset = layer.dataProvider().bandScale(band), layer.dataProvider().bandOffset(band)
    values = sorted(value * scale + offset for value in read_band_sample(layer.source(), band))
    low, high = (values[int(quantile * len(values))] for quantile in COMPOSITE_QUANTILES)
    return low, high


def apply_uncertainty_style(layer: QgsRasterLayer) -> None:
    """Render the first band of `layer` from dark (low uncertainty) to bright (high uncertainty)."""
    provider = layer.dataProvider()
    _, maximum = provider.cumulativeCut(1, 0.0, 0.99, layer.extent(), STATISTICS_SAMPLE_PX)
    maximum = maximum if maximum > 0 else 1.0
    first, *middle, last = map(QColor, UNCERTAINTY_COLORS)
    stops = [QgsGradientStop(index / (len(middle) + 1), color) for index, color in enumerate(middle, 1)]
    ramp = QgsColorRampShader(0.0, maximum, QgsGradientColorRamp(first, last, False, stops))
    ramp.classifyColorRamp(len(UNCERTAINTY_COLORS))
    shader = QgsRasterShader(0.0, maximum)
    shader.setRasterShaderFunction(ramp)
    renderer = QgsSingleBandPseudoColorRenderer(provider, 1, shader)
    renderer.setClassificationMin(0.0)
    renderer.setClassificationMax(maximum)
    layer.setRenderer(renderer)
