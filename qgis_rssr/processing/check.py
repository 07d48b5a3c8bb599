"""The algorithm `rssr:check`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputString,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterString,
)

from ..common.errors import PluginError
from ..common.formatting import tr
from ..jobs import reports
from ..jobs.check import CheckJob, run_check
from .algorithm import ParameterValues
from .raster_algorithm import RasterAlgorithm


class CheckAlgorithm(RasterAlgorithm):
    """Runs `rssr check`, and writes an HTML report."""

    def name(self) -> str:
        """Return the algorithm's ID."""
        return "check"

    def displayName(self) -> str:
        """Return the name shown in the toolbox."""
        return tr("Check whether upscaling helps")

    def shortHelpString(self) -> str:
        """Return the help text."""
        return tr(
            "Runs a reduced-resolution test: downsamples a sample of the raster, and upscales it with "
            "bicubic interpolation and with each model. It reports each model's PSNR gain, spectral "
            "angle and estimated run time, and recommends a model if one beats bicubic. No "
            "high-resolution reference is needed."
        )

    def initAlgorithm(self, _: object = None) -> None:
        """Declare the parameters and outputs."""
        self.add_input_and_scale()
        self.add_area_and_bands()
        self.add_parameter(
            QgsProcessingParameterString("MODEL", tr("Only this model"), optional=True),
            tr("A bundled model's name, or the path of a custom model. The default is all bundled models."),
            advanced=True,
        )
        self.add_parameter(
            QgsProcessingParameterFileDestination("OUTPUT", tr("Report"), "HTML (*.html)", optional=True),
            tr("The report, with crops side by side. The log has it too."),
        )
        self.addOutput(QgsProcessingOutputString("RECOMMENDED", tr("The recommended model, if any")))
        self.addOutput(QgsProcessingOutputString("SCORES", tr("Scores of each model, as JSON")))

    def read_parameters(self, values: ParameterValues, context: QgsProcessingContext) -> None:
        """Read the raster parameters, MODEL and OUTPUT."""
        super().read_parameters(values, context)
        self.model = self.parameterAsString(values, "MODEL", context)
        self.report_path = self.parameterAsFileOutput(values, "OUTPUT", context)
        if self.report_path and Path(self.report_path).suffix.lower() not in (".html", ".htm"):
            raise PluginError(
                tr("The report is an HTML file. Give {} the extension .html.").format(self.report_path)
            )

    def execute(
        self, values: ParameterValues, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> ParameterValues:
        """Run the check, log the report and write it to OUTPUT."""
        self.resolve_input(context, feedback)
        job = CheckJob(self.source, self.bounds, self.options, [self.model] if self.model else [])
        result, comparison_png = run_check(job, self.runtime, feedback)
        report = reports.create_check_report(self.source.name, result, comparison_png)
        for line in report.to_lines():
            feedback.pushInfo(line)
        if self.report_path:
            try:
                Path(self.report_path).write_text(
                    f'<meta charset="utf-8">{report.to_html()}', encoding="utf-8"
                )
            except OSError as error:
                message = tr("The report cannot be written: {}. Choose a path other than {}.")
                raise PluginError(message.format(error.strerror, self.report_path)) from error
        return {
            "OUTPUT": self.report_path,
            "RECOMMENDED": result.recommended or "",
            "SCORES": result.scores_json,
        }
