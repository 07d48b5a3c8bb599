"""Translation, and localized formatting of numbers."""

from __future__ import annotations

import math

from qgis.core import QgsCoordinateReferenceSystem, QgsUnitTypes
from qgis.PyQt.QtCore import QCoreApplication, QLocale


def tr(message: str) -> str:
    """Translate `message` into the user's language."""
    return QCoreApplication.translate("@default", message)


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` with `digits` significant digits and no exponent, in the user's locale."""
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    locale = QLocale()
    text = locale.toString(float(value), "f", decimals)
    return text.rstrip("0").rstrip(locale.decimalPoint()) if decimals else text


def format_duration(seconds: float) -> str:
    """Format `seconds` as seconds, minutes or hours."""
    if seconds < 90:
        return tr("{} s").format(max(1, round(seconds)))
    if seconds < 90 * 60:
        return tr("{} min").format(round(seconds / 60))
    return tr("{} h").format(format_number(seconds / 3600, 2))


def format_file_size(size_bytes: float) -> str:
    """Format `size_bytes` as MB or GB."""
    if size_bytes < 1e9:
        return tr("{} MB").format(format_number(max(size_bytes / 1e6, 0.1), 2))
    return tr("{} GB").format(format_number(size_bytes / 1e9, 2))


def format_length(value: float, crs: QgsCoordinateReferenceSystem) -> str:
    """Format the length `value` with the map units of `crs`."""
    if not crs.isValid():
        return format_number(value)
    if crs.isGeographic():
        return f"{format_number(value)}°"
    return f"{format_number(value)} {QgsUnitTypes.toAbbreviatedString(crs.mapUnits())}"
