"""The Processing provider `rssr`."""

from __future__ import annotations

from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QApplication

from ..common.formatting import tr
from ..common.resources import ICON_PATH
from . import algorithm
from .check import CheckAlgorithm
from .install import InstallRuntimeAlgorithm
from .upscale import UpscaleAlgorithm


class Provider(QgsProcessingProvider):
    """Registers RSSR's algorithms with Processing."""

    def id(self) -> str:
        """Return the prefix of the algorithm IDs."""
        return "rssr"

    def name(self) -> str:
        """Return the name shown in the toolbox."""
        return "RSSR"

    def longName(self) -> str:
        """Return the provider's tooltip."""
        return tr("RSSR super-resolution")

    def icon(self) -> QIcon:
        """Return the plugin's icon."""
        return QIcon(str(ICON_PATH))

    def loadAlgorithms(self) -> None:
        """Register the three algorithms."""
        for algorithm_class in (UpscaleAlgorithm, CheckAlgorithm, InstallRuntimeAlgorithm):
            self.addAlgorithm(algorithm_class())

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        """Return the GeoTIFF extensions, the only output format."""
        return ["tif", "tiff"]

    def supportedOutputRasterLayerFormatAndExtensions(self) -> list[tuple[str, str]]:
        """Return the GDAL driver of each extension. QGIS 4 derives the supported extensions from this."""
        return [("GTiff", extension) for extension in self.supportedOutputRasterLayerExtensions()]

    def defaultRasterFileExtension(self) -> str:
        """Return the extension of temporary outputs."""
        return "tif"

    def supportsNonFileBasedOutput(self) -> bool:
        """Return False: outputs are always files."""
        return False

    def shut_down(self) -> None:
        """Cancel all running algorithms, and release what refers to this provider, before QGIS deletes it."""
        algorithm.cancel_running_algorithms()
        for window in QApplication.topLevelWidgets():
            if hasattr(window, "algorithm") and isinstance(window.algorithm(), algorithm.Algorithm):
                window.close()
        algorithm.detach_algorithms()
