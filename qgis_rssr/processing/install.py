"""The algorithm `rssr:installruntime`, for computers without the QGIS desktop."""

from __future__ import annotations

import sys
from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputString,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFile,
)

from ..common.formatting import format_file_size, tr
from ..runtime import installer, pip_network, variants
from .algorithm import Algorithm, ParameterValues


class InstallRuntimeAlgorithm(Algorithm):
    """Installs the private runtime, as the dock's Install button does."""

    def name(self) -> str:
        """Return the algorithm's ID."""
        return "installruntime"

    def displayName(self) -> str:
        """Return the name shown in the toolbox."""
        return tr("Install RSSR's runtime")

    def shortHelpString(self) -> str:
        """Return the help text."""
        return tr(
            "Downloads the packages that RSSR runs on ({} for the CPU, {} for an NVIDIA GPU) into a private "
            "directory, replacing an earlier runtime. QGIS's own Python is not changed."
        ).format(format_file_size(variants.CPU.download_bytes), format_file_size(variants.GPU.download_bytes))

    def initAlgorithm(self, _: object = None) -> None:
        """Declare the parameters and outputs."""
        self.add_parameter(
            QgsProcessingParameterBoolean("GPU", tr("Use an NVIDIA GPU if there is one"), True),
            tr("When off, the smaller CPU runtime is installed in any case."),
        )
        behavior = QgsProcessingParameterFile.Behavior.Folder
        self.add_parameter(
            QgsProcessingParameterFile("WHEELS", tr("Wheel directory"), behavior, optional=True),
            tr("Install from this directory, without network access."),
        )
        self.addOutput(QgsProcessingOutputString("DEVICE", tr("The device that the runtime uses")))

    def read_parameters(self, values: ParameterValues, context: QgsProcessingContext) -> None:
        """Read GPU, WHEELS and QGIS's network settings."""
        wheel_directory = self.parameterAsFile(values, "WHEELS", context)
        self.wheel_directory = Path(wheel_directory) if wheel_directory else None
        self.use_gpu = self.parameterAsBoolean(values, "GPU", context)
        self.network = pip_network.read_network_config()

    def execute(
        self, values: ParameterValues, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> ParameterValues:
        """Install the preferred supported variant, and return its DEVICE."""
        supported = variants.get_supported_variants(
            variants.find_gpu(feedback) if self.use_gpu else None, sys.version_info[:2]
        )
        diagnosis = installer.install_runtime(
            installer.InstallRequest(supported.variants[0], self.network, self.wheel_directory), feedback
        )
        for warning in filter(None, (supported.warning, *diagnosis.problems)):
            feedback.pushWarning(warning)
        return {"DEVICE": diagnosis.device}
