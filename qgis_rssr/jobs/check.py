"""One `rssr check` job: a reduced-resolution test of the models on an area of a layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from qgis.core import QgsRectangle

from ..common.feedback import Feedback
from ..common.formatting import tr
from ..common.options import Options
from ..layers.layer_info import LayerInfo
from ..runtime import client
from ..runtime.installation import Runtime
from ..runtime.results import CheckResult
from .prepare_input import prepare_input, use_layer_names_in_errors


@dataclass(frozen=True)
class CheckJob:
    """The input of one check. `bounds=None` selects the whole layer, and no `models` all bundled models."""

    source: LayerInfo
    bounds: QgsRectangle | None
    options: Options
    models: Sequence[str] = ()


def run_check(job: CheckJob, runtime: Runtime, feedback: Feedback) -> tuple[CheckResult, bytes]:
    """Run `job`. Of its options, only the scale, device, bands and input range apply.

    Returns:
        The result, and the comparison image as a PNG, which is empty if the backend wrote none.

    Raises:
        PluginError: The layer cannot be read, or the backend failed.
        CancelledError: `feedback` is canceled.
    """
    options = Options(
        job.options.scale,
        device=job.options.device,
        bands=job.options.bands,
        input_range=job.options.input_range,
    )
    with prepare_input(job.source, job.bounds, runtime, feedback) as prepared:
        image_path = prepared.directory / "comparison.png"
        arguments = [*options.to_arguments(), *prepared.get_area_arguments(job.bounds)]
        arguments += [f"--sheet={image_path}"]
        arguments += [*(f"--model={model}" for model in job.models), *prepared.to_arguments()]
        feedback.setProgressText(tr("Running the reduced-resolution test…"))
        with use_layer_names_in_errors(prepared):
            result = client.run_check(runtime, arguments, feedback)
        return result, image_path.read_bytes() if result.comparison_image else b""
