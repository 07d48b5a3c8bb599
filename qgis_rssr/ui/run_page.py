"""The dock's main page: the form, the cost estimate, and the progress and results of jobs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from qgis.core import QgsMapLayer, QgsProject
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import QTimer, pyqtSignal
from qgis.PyQt.QtWidgets import QLabel, QMessageBox, QPushButton, QVBoxLayout, QWidget

from ..common.errors import PluginError
from ..common.formatting import tr
from ..common.tasks import Worker
from ..jobs import estimates, outputs, reports
from ..jobs.check import CheckJob, run_check
from ..jobs.queue import JobQueue
from ..jobs.upscale import Job
from ..runtime.installation import Runtime
from ..runtime.results import CheckResult, UpscaleResult
from . import messages, widgets
from .form import MARGIN_PX, Form
from .help_window import HelpWindow
from .report_window import ReportWindow


class RunPage(QWidget):
    """Creates jobs from the form, and adds their outputs to the project. Call `set_runtime` before use."""

    runtime_page_requested = pyqtSignal()
    model_loading_failed = pyqtSignal(object)

    runtime: Runtime

    def __init__(self, canvas: QgsMapCanvas, project: QgsProject, message_bar: messages.MessageBar) -> None:
        super().__init__()
        self.project, self.message_bar = project, message_bar
        self.queue = JobQueue(self)
        self.form = Form(canvas, project)
        self.estimate = widgets.TextLabel()
        self.run_button = widgets.make_bold(QPushButton(tr("Upscale")))
        self.progress = widgets.ProgressPanel(self.queue.worker)
        self.check_worker = Worker(self, tr("RSSR: checking"))
        self.check_button = QPushButton(tr("Check"))
        self.check_progress = widgets.ProgressPanel(self.check_worker)
        self.product_progress = widgets.ProgressPanel(self.form.product_opener.worker)
        self.report_button = widgets.create_tool_button("mIconReport.svg", tr("Show the report"))
        self.help_button = widgets.create_tool_button("mActionHelpContents.svg", tr("Help"))
        self.help_window = HelpWindow(self)
        self.report_window = ReportWindow(self)
        self._debounce_timer = QTimer(self, singleShot=True, timeout=self._refresh)
        self._create_layout()
        self._clear_reports()

        # The canvas starts rendering whenever its view, or a layer's style or source, changes.
        for signal in (
            self.form.changed,
            canvas.extentsChanged,
            canvas.renderStarting,
            self.form.models.worker.idle,
            self.queue.worker.idle,
        ):
            signal.connect(self._schedule_refresh)
        self.form.advanced.runtime_button.clicked.connect(self.runtime_page_requested)
        self.form.models.worker.failed.connect(self.model_loading_failed)
        self.form.product_opener.opening.connect(self.product_progress.start_progress)
        self.form.product_opener.worker.failed.connect(message_bar.show_error)
        self.help_button.clicked.connect(self.help_window.show_manual)
        self.run_button.clicked.connect(self._enqueue_jobs)
        self.check_button.clicked.connect(self._start_check)
        self.check_worker.failed.connect(message_bar.show_error)
        self.report_button.clicked.connect(self.report_window.show_in_front)
        self.queue.job_started.connect(self._on_job_started)
        self.queue.job_succeeded.connect(self._on_job_succeeded)
        self.queue.job_failed.connect(message_bar.show_error)

    @property
    def has_models(self) -> bool:
        """Whether the models are loaded."""
        return self.form.models.get_model() is not None

    @property
    def is_running_jobs(self) -> bool:
        """Whether an upscale or check job is using the runtime."""
        return self.queue.is_busy or self.check_worker.is_busy

    @property
    def is_busy(self) -> bool:
        """Whether a job, the reading of models or bands, the map swipe or a refresh is pending."""
        form = self.form
        components = (form.models.worker, form.inspector.worker, form.product_opener.worker, form.map_swipe)
        return self.is_running_jobs or self._debounce_timer.isActive() or any(c.is_busy for c in components)

    def set_runtime(self, runtime: Runtime) -> None:
        """Use `runtime` for new jobs, and load its models."""
        self.runtime = runtime
        self.form.set_runtime(runtime)

    def set_checked_layers(self, layers: Iterable[QgsMapLayer]) -> None:
        """Check the raster layers in `layers`."""
        self.form.layers.set_checked_layers(layers)

    def shut_down(self) -> None:
        """Remove the page's canvas items and temporary files."""
        self.form.shut_down()

    def showEvent(self, _: object) -> None:
        """Update the estimate and the preview."""
        self._schedule_refresh()

    def hideEvent(self, _: object) -> None:
        """Cancel the preview and the map swipe, and end their backend processes."""
        self.form.preview.stop_backend()
        self.form.map_swipe.stop_backend()

    def _create_layout(self) -> None:
        footer = QVBoxLayout()
        footer.setContentsMargins(MARGIN_PX, 0, MARGIN_PX, MARGIN_PX)
        footer.setSpacing(4)
        footer.addWidget(widgets.create_row(QLabel(tr("Save in")), self.form.output_directory))
        footer.addWidget(self.estimate)
        footer.addWidget(
            widgets.create_row(self.help_button, self.report_button, self.check_button, self.run_button)
        )
        for panel in (self.progress, self.check_progress, self.product_progress):
            footer.addWidget(panel)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(widgets.create_scroll_area(self.form), 1)
        layout.addLayout(footer)

    def _schedule_refresh(self) -> None:
        self._debounce_timer.start()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        self.run_button.setText(tr("Add to queue") if self.queue.is_busy else tr("Upscale"))
        try:
            jobs = self.form.create_jobs()
            self.estimate.setText(estimates.describe_jobs(jobs, self.form.get_model()))
        except PluginError as error:
            self.estimate.setText(str(error))
            self._set_buttons_disabled_reason(str(error))
            self._clear_previews()
        else:
            self._set_buttons_disabled_reason("")
            form, job = self.form, jobs[0]
            form.preview.request_preview(job, form.get_view_center(job.source), self.runtime)
            form.map_swipe.request_comparison(
                job, form.models.list_models(), form.create_options, self.runtime
            )

    def _clear_previews(self) -> None:
        self.form.preview.clear()
        self.form.map_swipe.clear()

    def _set_buttons_disabled_reason(self, reason: str) -> None:
        widgets.set_disabled_reason(self.run_button, reason)
        tooltip = tr("Compare the models with bicubic interpolation on a sample of the first checked layer.")
        widgets.set_disabled_reason(self.check_button, reason, tooltip)

    def _start_check(self) -> None:
        try:
            job = self.form.create_jobs()[0]
        except PluginError as error:
            self.message_bar.show_error(error)
            return
        bundled_names = [
            model.reference
            for model in self.form.models.list_models()
            if model.is_bundled and job.options.scale in model.scales
        ]
        models = list(dict.fromkeys([*bundled_names, job.options.model]))
        check_job, runtime = CheckJob(job.source, job.bounds, job.options, models), self.runtime

        def show_report(result: tuple[CheckResult, bytes]) -> None:
            self._clear_reports()
            self._add_report(reports.create_check_report(job.source.name, *result))
            self.report_window.show_in_front()

        self.check_progress.start_progress(job.source.name)
        self.check_worker.start(lambda feedback: run_check(check_job, runtime, feedback), show_report)

    def _enqueue_jobs(self) -> None:
        try:
            jobs = list(map(self.form.add_cutline, self.form.create_jobs(self.queue.reserved_paths)))
            model = self.form.get_model()
            estimate = estimates.estimate_jobs(jobs, model)
        except PluginError as error:
            self.message_bar.show_error(error)
            return
        if estimate.needs_confirmation and not self._confirm_large_jobs(jobs, estimate):
            return
        if not self.queue.is_busy:
            self._clear_reports()
        self.queue.add_jobs(jobs, model, self.runtime)
        self.progress.heading.setText(self._format_queue_heading())
        self._schedule_refresh()

    def _confirm_large_jobs(self, jobs: Sequence[Job], estimate: estimates.Estimate) -> bool:
        text = tr("This is a large job: {}. Start it?").format(estimate)
        if outputs.is_temporary(jobs[0].destination):
            text += "\n\n" + tr(
                "The result will be lost when QGIS closes. To keep it, choose a directory under Save in."
            )
        buttons = QMessageBox.StandardButton
        answer = QMessageBox.question(self, messages.TITLE, text, buttons.Yes | buttons.No, buttons.No)
        return answer == buttons.Yes

    def _format_queue_heading(self) -> str:
        running_job, *waiting_jobs = self.queue.jobs
        name = running_job.source.name
        return tr("{}, then {} more").format(name, len(waiting_jobs)) if waiting_jobs else name

    def _on_job_started(self) -> None:
        self.progress.start_progress(self._format_queue_heading())

    def _on_job_succeeded(self, job: Job, result: UpscaleResult, backend_messages: list[str]) -> None:
        try:
            layer = outputs.add_to_project(job, self.project)
        except PluginError as error:
            self.message_bar.show_error(error)
            return
        self._add_report(reports.create_upscale_report(layer.name(), result, backend_messages))
        button = QPushButton(tr("Compare"))
        button.setProperty("layer_id", layer.id())
        button.clicked.connect(self._compare_result)
        text = " ".join([tr("Added {}.").format(layer.name()), *backend_messages])
        self.message_bar.show_success(text, button)

    def _compare_result(self) -> None:
        self.form.map_swipe.compare_layer(self.sender().property("layer_id"))

    def _clear_reports(self) -> None:
        self.report_window.clear()
        widgets.set_disabled_reason(self.report_button, tr("No report yet. Press Check or Upscale."))

    def _add_report(self, report: reports.Report) -> None:
        messages.log_message("\n".join(report.to_lines()))
        self.report_window.add_report(report)
        widgets.set_disabled_reason(self.report_button, "", tr("Show the report"))
