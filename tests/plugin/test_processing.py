"""`rssr:upscale` in scripts, the toolbox, batch mode, the model designer and `qgis_process`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import desktop
import processing
import pytest
import scenes
from processing.gui.AlgorithmDialog import AlgorithmDialog
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from qgis.core import (
    QgsApplication,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProcessingModelOutput,
    QgsProcessingModelParameter,
    QgsProcessingParameterRasterLayer,
    QgsProject,
)
from qgis.PyQt.QtWidgets import QComboBox, QTextEdit
from qgis.utils import iface
from scenes import LEFT, TOP

from qgis_rssr.processing import upscale


def run_algorithm(source, output, **parameters):
    return processing.run("rssr:upscale", {"INPUT": source, "OUTPUT": str(output), **parameters})


def create_algorithm():
    return QgsApplication.processingRegistry().createAlgorithmById("rssr:upscale")


def start_qgis_process(*arguments, **variables):
    program = shutil.which("qgis_process.bin", path=f"{sys.prefix}/bin") or f"{sys.prefix}/bin/qgis_process"
    environment = {**os.environ, "QT_QPA_PLATFORM": "offscreen", **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        [program, *map(str, arguments)], env=environment, cwd=tempfile.gettempdir(), **pipes
    )


@pytest.fixture(scope="module")
def enabled_for_qgis_process():
    process = start_qgis_process("plugins", "enable", "qgis_rssr")
    assert "qgis_rssr" in process.communicate()[0]


@pytest.mark.smoke
def test_parameters_are_passed_to_backend(tmp_path, bundled_models):
    scene_path = scenes.write_raster(tmp_path / "scene.tif", 40 * scenes.make_test_image(4), "uint16")
    model = bundled_models[0]["name"]
    feedback, percents = QgsProcessingFeedback(), []
    feedback.progressChanged.connect(percents.append)
    parameters = {
        "INPUT": str(scene_path),
        "SCALE": 3,
        "MODEL": model.upper(),
        "BANDS": [4, 1],
        "DEVICE": "cpu",
        "SHARPNESS": 0.5,
    }
    parameters |= {
        "EXTENT": f"{LEFT + 105},{LEFT + 395},{TOP - 305},{TOP - 95} [EPSG:32632]",
        "OUTPUT": "TEMPORARY_OUTPUT",
    }
    results = processing.run("rssr:upscale", parameters, feedback=feedback)

    options = ["--scale", 3, "--model", model, "--bands", "4,1", "--sharpness", 0.5]
    options += ["--bounds", LEFT + 105, TOP - 305, LEFT + 395, TOP - 95]
    scenes.assert_same_raster(
        results["OUTPUT"], scenes.run_cli_upscale(scene_path, tmp_path / "e.tif", *options)
    )
    assert [band["band"] for band in json.loads(results["MEASUREMENTS"])] == [1, 2]
    assert "Mean shift" in feedback.textLog() and max(percents) == 100
    algorithms = QgsApplication.processingRegistry().providerById("rssr").algorithms()
    assert all(parameter.help() for item in algorithms for parameter in item.parameterDefinitions())


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"SCALE": 5}, "SCALE"),
        ({"MODEL": "unknown_model"}, "unknown_model"),
        ({"BANDS": "1, -2"}, "not numbers from 1 or names"),
        ({"BANDS": "1, B99"}, "B99"),
        ({"BANDS": [9]}, r"\b9\b"),
        ({"EXTENT": "0,1,0,1 [EPSG:32632]"}, "outside scene"),
    ],
)
def test_invalid_parameter_error_states_cause(parameters, cause, layer, output_directory):
    with pytest.raises(QgsProcessingException, match=cause):
        run_algorithm(layer, output_directory / "result.tif", **parameters)
    assert not list(output_directory.iterdir())


def test_default_model_is_independent_of_bundle_size_and_cost(tmp_path, monkeypatch):
    for name, cost, size_bytes in (("fast", 2.0, 3000), ("diffusion", 200.0, 2000), ("tiny", 1.0, 1000)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights.npz").write_bytes(bytes(size_bytes))
        manifest = {"name": name, "core_seconds_per_megapixel": cost}
        (tmp_path / name / "manifest.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(upscale, "MODELS_DIRECTORY", tmp_path)
    upscale_algorithm = create_algorithm()
    parameter = upscale_algorithm.parameterDefinition("MODEL")
    assert parameter.defaultValue() == "fast"
    assert parameter.metadata()["widget_wrapper"]["value_hints"] == ["tiny", "fast", "diffusion"]


def test_non_geotiff_output_is_rejected(layer, output_directory):
    with pytest.raises(QgsProcessingException, match="png"):
        run_algorithm(layer, output_directory / "result.png")
    assert not list(output_directory.iterdir())


def test_overwrite_replaces_output_but_never_input(layer, scene_path, output_directory, monkeypatch):
    original = scene_path.read_bytes()
    with pytest.raises(QgsProcessingException, match="is an input"):
        run_algorithm(layer, scene_path, OVERWRITE=True)
    assert scene_path.read_bytes() == original

    loaded_layer = desktop.add_layer(shutil.copy(scene_path, output_directory / "result.tif"), "shown")
    with pytest.raises(QgsProcessingException, match="exists"):
        run_algorithm(layer, output_directory / "result.tif")
    with monkeypatch.context() as patch:
        patch.setattr(upscale, "CAN_REPLACE_OPEN_FILES", False)
        with pytest.raises(QgsProcessingException, match="The layer shown keeps"):
            run_algorithm(layer, output_directory / "result.tif", OVERWRITE=True)
    assert (output_directory / "result.tif").read_bytes() == original

    run_algorithm(layer, output_directory / "result.tif", OVERWRITE=True)
    assert loaded_layer.width() == 2 * layer.width()


@pytest.mark.smoke
def test_toolbox_dialog_loads_styled_output(layer, bundled_models):
    layer.renderer().setRedBand(3)
    dialog = AlgorithmDialog(create_algorithm(), parent=iface.mainWindow())
    dialog.show()
    models = dialog.mainWidget().wrappers["MODEL"].wrappedWidget()
    assert isinstance(models, QComboBox) and models.count() == len(bundled_models)
    assert models.currentText() == next(model["name"] for model in bundled_models if model["default"])
    dialog.runButton().click()
    assert not dialog.messageBar().items(), dialog.messageBar().currentItem().text()
    desktop.wait_until(dialog.wasExecuted)
    log = dialog.findChild(QTextEdit, "txtLog").toPlainText()
    desktop.close_dialog(dialog)
    assert len(desktop.list_layers()) == 2, log
    (result,) = set(desktop.list_layers()) - {layer}
    assert (result.name(), result.width(), result.renderer().redBand()) == ("scene x2", 128, 3)


def test_batch_mode_runs_every_row(scene_path, output_directory):
    dialog = BatchAlgorithmDialog(create_algorithm(), parent=iface.mainWindow())
    panel = dialog.mainWidget()
    panel.checkLoadLayersOnCompletion.setChecked(False)
    panel.addRow()
    for row, scale in enumerate((2, 4)):
        cells = {wrapper.parameterDefinition().name(): wrapper for wrapper in panel.wrappers[row] if wrapper}
        cells["INPUT"].setParameterValue(str(scene_path), QgsProcessingContext())
        cells["SCALE"].setParameterValue(scale, QgsProcessingContext())
        panel.tblParameters.cellWidget(row + 1, panel.parameter_to_column["OUTPUT"]).setValue(
            str(output_directory / f"{scale}.tif")
        )
    dialog_timer = desktop.answer_dialogs("Ok")
    dialog.runAlgorithm()
    desktop.wait_until(
        lambda: (
            len(list(output_directory.glob("?.tif"))) == 2
            and not QgsApplication.taskManager().countActiveTasks()
        )
    )
    dialog_timer.deleteLater()
    desktop.close_dialog(dialog)
    assert [scenes.read_pixels(output_directory / f"{scale}.tif").shape for scale in (2, 4)] == [
        (3, 96, 128),
        (3, 192, 256),
    ]


def test_saved_processing_model_chains_two_upscales(scene_path, tmp_path):
    source = QgsProcessingModelChildParameterSource
    model = QgsProcessingModelAlgorithm("twice")
    model.addModelParameter(QgsProcessingParameterRasterLayer("image"), QgsProcessingModelParameter("image"))
    for name, origin in (
        ("first", source.fromModelParameter("image")),
        ("second", source.fromChildOutput("first", "OUTPUT")),
    ):
        step = QgsProcessingModelChildAlgorithm("rssr:upscale")
        step.setChildId(name)
        step.addParameterSources("INPUT", [origin])
        step.addParameterSources("SCALE", [source.fromStaticValue(2)])
        if name == "second":
            output = QgsProcessingModelOutput("result")
            output.setChildOutputName("OUTPUT")
            step.setModelOutputs({"result": output})
        model.addChildAlgorithm(step)
    model.updateDestinationParameters()
    assert model.toFile(str(tmp_path / "twice.model3"))
    saved = QgsProcessingModelAlgorithm()
    assert saved.fromFile(str(tmp_path / "twice.model3"))

    (destination,) = saved.destinationParameterDefinitions()
    processing.run(saved, {"image": str(scene_path), destination.name(): str(tmp_path / "result.tif")})
    first_output = scenes.run_cli_upscale(scene_path, tmp_path / "once.tif")
    scenes.assert_same_raster(
        tmp_path / "result.tif", scenes.run_cli_upscale(first_output, tmp_path / "twice.tif")
    )


@pytest.mark.parametrize("stop_method", ["cancel", "unload"])
def test_stopping_removes_processes_and_files(stop_method, large_scene_path, output_directory):
    context, feedback, success_flags = QgsProcessingContext(), QgsProcessingFeedback(), []
    context.setProject(QgsProject.instance())
    task = QgsProcessingAlgRunnerTask(
        create_algorithm(),
        {"INPUT": str(large_scene_path), "OUTPUT": str(output_directory / "r.tif")},
        context,
        feedback,
    )
    task.executed.connect(lambda succeeded, _: success_flags.append(succeeded))
    QgsApplication.taskManager().addTask(task)
    desktop.wait_until(lambda: feedback.progress() > 0 and list(output_directory.iterdir()))
    if stop_method == "cancel":
        task.cancel()
    else:
        desktop.get_plugin().unload()
    desktop.wait_until(lambda: success_flags)
    assert success_flags == [False]
    assert not desktop.list_child_processes() and not list(output_directory.iterdir())


def test_stochastic_model_writes_styled_uncertainty(layer, scene_path, stochastic_model, tmp_path):
    parameters = {"INPUT": layer, "MODEL": stochastic_model, "STEPS": 2, "SEED": 7, "SAMPLES": 2}
    parameters |= {"OUTPUT": str(tmp_path / "mean.tif"), "UNCERTAINTY": str(tmp_path / "uncertainty.tif")}
    processing.runAndLoadResults("rssr:upscale", parameters)
    scenes.assert_samples_match_cli(
        scene_path, stochastic_model, tmp_path / "mean.tif", tmp_path / "uncertainty.tif"
    )
    (uncertainty_layer,) = [
        item for item in desktop.list_layers() if item.source().endswith("uncertainty.tif")
    ]
    assert uncertainty_layer.renderer().type() == "singlebandpseudocolor"


@pytest.mark.usefixtures("enabled_for_qgis_process")
class TestQgisProcess:
    @pytest.mark.smoke
    def test_output_matches_cli(self, scene_path, tmp_path):
        parameters = (f"INPUT={scene_path}", "SCALE=4", "BANDS=3,1", f"OUTPUT={tmp_path / 'result.tif'}")
        process = start_qgis_process("run", "rssr:upscale", "--", *parameters)
        output, _ = process.communicate()
        assert process.returncode == 0, output
        expected = scenes.run_cli_upscale(
            scene_path, tmp_path / "expected.tif", "--scale", 4, "--bands", "3,1"
        )
        scenes.assert_same_raster(tmp_path / "result.tif", expected)

    def test_missing_runtime_error_states_remedy(self, scene_path, output_directory):
        process = start_qgis_process(
            "run",
            "rssr:upscale",
            "--",
            f"INPUT={scene_path}",
            f"OUTPUT={output_directory / 'r.tif'}",
            RSSR_PYTHON="",
        )
        output, _ = process.communicate()
        assert process.returncode != 0
        assert "rssr:installruntime" in output and "RSSR_PYTHON" in output and "Traceback" not in output

    def test_backend_exits_when_qgis_is_killed(self, large_scene_path, output_directory):
        with start_qgis_process(
            "run", "rssr:upscale", "--", f"INPUT={large_scene_path}", f"OUTPUT={output_directory / 'r.tif'}"
        ) as process:
            desktop.wait_until(lambda: list(output_directory.iterdir()))
            (backend_pid,) = desktop.list_child_processes(process.pid)
            process.kill()
        desktop.wait_until(lambda: not desktop.is_process_running(backend_pid))
        assert not list(output_directory.iterdir())
