"""Time the Processing algorithm, the preview and Cancel in the QGIS desktop, and print one JSON line.

    python tools/qgis_desktop.py --qgis newest benchmarks/qgis_timing.py RASTER [--model M] [--scale N]

Each figure is the wall time that the user waits, in seconds. `processing_ratio` compares `rssr:upscale`,
which also writes overviews, with a plain `rssr upscale`. `preview_s` runs from a pan to the finished preview.
`estimate_s` is the dock's estimate of `processing_s` before any run.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import processing
from qgis.core import Qgis, QgsPointXY

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "plugin"))

import desktop

from qgis_rssr.common import settings
from qgis_rssr.jobs import estimates

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("raster")
parser.add_argument("--model", default="")
parser.add_argument("--scale", type=int, default=2)
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()


def measure_seconds(action: Callable[[], object]) -> float:
    """Return the wall time of `action`, in seconds."""
    start = time.perf_counter()
    action()
    return round(time.perf_counter() - start, 3)


def run_algorithm() -> None:
    """Run `rssr:upscale` on the layer."""
    with tempfile.TemporaryDirectory() as directory:
        values = {"INPUT": layer, "SCALE": arguments.scale, "OUTPUT": f"{directory}/result.tif"}
        processing.run("rssr:upscale", values | ({"MODEL": arguments.model} if arguments.model else {}))


def run_command() -> None:
    """Run `rssr upscale` on the layer's file, with the plugin's runtime."""
    with tempfile.TemporaryDirectory() as directory:
        command = [*page.runtime.get_command(), "upscale", arguments.raster, "-o", f"{directory}/result.tif"]
        command += [f"--scale={arguments.scale}", f"--model={page.form.get_model().reference}"]
        subprocess.run(command, env=page.runtime.get_environment(), check=True, capture_output=True)


def wait_for_preview(change: Callable[[], object]) -> None:
    """Apply `change`, and wait for the updated preview."""
    change()
    desktop.wait_until_idle()
    if page.form.preview.swipe.after.isNull():
        raise RuntimeError(page.form.preview.swipe.status_text or page.estimate.text())


def pan_map() -> None:
    """Move the map view, which triggers a new preview."""
    view = canvas.extent()
    canvas.setCenter(QgsPointXY(view.center().x() + layer.extent().width() / 40, view.center().y()))
    canvas.refresh()


def measure_cancel_seconds() -> float | None:
    """Return the time that Cancel takes, or None if the job finished first."""
    desktop.answer_dialogs("Yes")
    desktop.click_button(page.run_button)
    desktop.wait_until(lambda: page.progress.bar.value() > 0 or not page.queue.is_busy)
    layer_count = len(desktop.list_layers())
    cancel_seconds = measure_seconds(
        lambda: (page.progress.cancel_button.click(), desktop.wait_until(lambda: not page.queue.is_busy))
    )
    return cancel_seconds if len(desktop.list_layers()) == layer_count == 1 else None


settings.save_settings(preview=False, model=arguments.model, scale=arguments.scale)
layer = desktop.add_layer(arguments.raster)
desktop.zoom_to(layer)
page = desktop.open_dock(layer).run_page
canvas, repeats = desktop.iface.mapCanvas(), range(arguments.repeats)
estimate = estimates.estimate_jobs(page.form.create_jobs(), page.form.get_model())
pairs = [(measure_seconds(run_command), measure_seconds(run_algorithm)) for _ in repeats]
command_seconds, processing_seconds = map(statistics.median, zip(*pairs))
timings = {
    "qgis": Qgis.version(),
    "model": page.form.get_model().name,
    "scale": arguments.scale,
    "command_s": command_seconds,
    "processing_s": processing_seconds,
    "processing_ratio": round(processing_seconds / command_seconds, 2),
    "estimate_s": round(estimate.seconds, 1),
    "cancel_s": measure_cancel_seconds(),
    "first_preview_s": measure_seconds(lambda: wait_for_preview(page.form.preview.checkbox.click)),
    "preview_s": statistics.median(measure_seconds(lambda: wait_for_preview(pan_map)) for _ in repeats),
}
print(json.dumps(timings))
