"""One upscale job, from a layer to a file. The dock, the preview and Processing all run it."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qgis.core import QgsRasterLayer, QgsRectangle

from ..common.errors import PluginError
from ..common.feedback import Feedback
from ..common.formatting import tr
from ..common.options import Options
from ..layers import styles
from ..layers.layer_info import LayerInfo
from ..runtime import client
from ..runtime.installation import Runtime
from ..runtime.results import UpscaleResult
from ..runtime.server import Server
from . import prepare_input

MAX_STAGING_LABEL_BYTES = 48


@dataclass(frozen=True)
class Job:
    """The input, options and outputs of one upscale run. `bounds=None` selects the whole layer."""

    source: LayerInfo
    bounds: QgsRectangle | None
    options: Options
    destination: Path
    uncertainty: Path | None = None
    overwrite: bool = False
    cutline: str = field(default="", repr=False)
    """GeoJSON polygons outside which the output is nodata."""

    @property
    def band_numbers(self) -> tuple[int, ...]:
        """The source band of each output band, or an empty tuple for all bands."""
        if self.source.layout:
            return self.source.layout.band_numbers
        return tuple(band for band in self.options.bands if isinstance(band, int))

    def style_output(self, layer: QgsRasterLayer) -> None:
        """Give `layer`, which shows the job's output, the style of the source."""
        styles.copy_style(layer, self.source.style, self.band_numbers, self.source.expands_to_rgb)

    def list_outputs(self) -> list[Path]:
        """Return the paths that the job writes."""
        return [path for path in (self.destination, self.uncertainty) if path]


def run_job(job: Job, runtime: Runtime, feedback: Feedback) -> UpscaleResult:
    """Write the outputs of `job` with overviews, and return the backend's result.

    Raises:
        PluginError: An output exists or is an input, or the backend failed.
        CancelledError: `feedback` is canceled.
    """
    _validate_outputs(job)
    with prepare_input.prepare_input(job.source, job.bounds, runtime, feedback) as prepared:
        is_partitioned = job.destination.suffix.lower() == ".vrt"
        overview_argument = "--cog" if is_partitioned else "--external-overviews"
        return upscale_dataset(job, prepared, [overview_argument], runtime, feedback)


def upscale_dataset(
    job: Job,
    prepared: prepare_input.PreparedInput,
    extra_arguments: Sequence[str],
    runtime: Runtime,
    feedback: Feedback,
    server: Server | None = None,
) -> UpscaleResult:
    """Run `rssr upscale` for `job` on the `prepared` input with `extra_arguments`, in `server` if given."""
    arguments = [*extra_arguments, *job.options.to_arguments()]
    arguments += prepared.get_area_arguments(job.bounds)
    if job.cutline:
        cutline_path = prepared.directory / "cutline.geojson"
        cutline_path.write_text(job.cutline, encoding="utf-8")
        arguments += [f"--cutline={cutline_path}"]
    arguments += [f"--uncertainty={job.uncertainty}"] if job.uncertainty else []
    arguments += ["--overwrite"] if job.overwrite else []
    arguments += ["-o", str(job.destination), *prepared.to_arguments()]
    feedback.setProgress(0)
    feedback.setProgressText(tr("Estimating blur, noise and run time…"))
    with _clean_up_on_error(job.list_outputs()), prepare_input.use_layer_names_in_errors(prepared):
        return client.run_upscale(runtime, arguments, feedback, server)


def _validate_outputs(job: Job) -> None:
    """Reject outputs that exist or are inputs. The backend cannot see the source files of a copied layer."""
    for path in filter(Path.exists, job.list_outputs()):
        if any(file.exists() and file.samefile(path) for file in prepare_input.list_source_files(job.source)):
            message = tr(
                "The output is an input, and an input is never replaced. Choose a file other than {}."
            )
            raise PluginError(message.format(path))
        if not job.overwrite:
            message = tr(
                'The output exists: {}. Choose another, or enable "Replace existing files" (OVERWRITE).'
            )
            raise PluginError(message.format(path))


@contextlib.contextmanager
def _clean_up_on_error(outputs: Sequence[Path]) -> Iterator[None]:
    """On error, remove the temporary directories that the backend created inside the context."""

    def list_temp_directories() -> set[Path]:
        return {match for path in outputs for match in path.parent.glob(_get_staging_pattern(path))}

    existing_directories = list_temp_directories()
    try:
        yield
    except BaseException:
        for directory in list_temp_directories() - existing_directories:
            shutil.rmtree(directory, ignore_errors=True)
        raise


def _get_staging_pattern(output: Path) -> str:
    """Return a glob pattern for the directory in which the backend writes `output`."""
    name = os.fsencode(output.name)
    label = output.name if len(name) <= MAX_STAGING_LABEL_BYTES else hashlib.sha256(name).hexdigest()[:16]
    return f".{glob.escape(label)}.*.rssr-tmp"
