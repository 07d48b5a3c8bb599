"""Runtime installation, with real wheels and a loopback package index and proxy."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

import desktop
import processing
import pytest
import scenes
import servers
from qgis.core import (
    QgsApplication,
    QgsAuthCertUtils,
    QgsNetworkAccessManager,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsSettings,
)
from qgis.PyQt.QtCore import QLockFile
from qgis.PyQt.QtWidgets import QApplication

from qgis_rssr.common import settings
from qgis_rssr.common.errors import PluginError
from qgis_rssr.runtime import installation, installer, pip_network, standalone_python, variants, windows

PASSWORD = "p@ss:w/rd #1"
CUDA_12_PINS = ("onnxruntime-gpu<1.27", "nvidia-cudnn-cu12<9.11")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheels with spaces")
    command = [
        str(installation.find_qgis_python()),
        "-m",
        "pip",
        "download",
        "--quiet",
        "--only-binary=:all:",
    ]
    subprocess.run(
        [
            *command,
            *(f"-r{installation.get_requirements_path(name)}" for name in ("cpu", "webgpu")),
            "uv",
            "-d",
            str(directory),
        ],
        check=True,
    )
    return directory


@pytest.fixture(autouse=True)
def custom_python(monkeypatch):
    """Start without a runtime, and yield a Python that has the packages."""
    python = os.environ["RSSR_PYTHON"]
    monkeypatch.delenv("RSSR_PYTHON")
    monkeypatch.setattr(variants, "find_gpu", lambda feedback: None)
    yield python
    desktop.get_plugin().unload()
    shutil.rmtree(installation.get_runtime_directory(), ignore_errors=True)


@pytest.fixture
def index(wheels, tmp_path, monkeypatch):
    """Point pip at a loopback index with a private certificate authority, and yield its certificate."""
    directory = tmp_path / "index"
    for wheel in wheels.glob("*.whl"):
        project = directory / wheel.name.split("-")[0].lower().replace("_", "-")
        project.mkdir(parents=True)
        (project / wheel.name).symlink_to(wheel)
    certificate = servers.write_certificate(directory)
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with servers.run_server("https", directory) as port:
        for name, value in {
            "CONFIG_FILE": os.devnull,
            "INDEX_URL": f"https://127.0.0.1:{port}/",
            "RETRIES": "1",
        }.items():
            monkeypatch.setenv(f"PIP_{name}", value)
        yield QgsAuthCertUtils.certFromFile(str(certificate))


@pytest.fixture
def set_proxy():
    def set_values(**values):
        QgsSettings().remove("proxy")
        for key, value in values.items():
            QgsSettings().setValue(f"proxy/{key}", value)
        QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()

    yield set_values
    set_values()


@pytest.fixture
def proxy(tmp_path, set_proxy):
    (tmp_path / "login").write_text(f"me@work:{PASSWORD}")
    with servers.run_server("proxy", tmp_path) as port:
        address = {
            "proxyEnabled": True,
            "proxyType": "HttpProxy",
            "proxyHost": "127.0.0.1",
            "proxyPort": port,
        }
        yield lambda password: set_proxy(**address, proxyUser="me@work", proxyPassword=password)


def trust_certificate(certificate):
    manager = QgsApplication.authManager()
    assert manager.storeCertAuthority(certificate)
    assert manager.rebuildCaCertsCache() and manager.rebuildTrustedCaCertsCache()


def list_runtime_directories():
    return sorted(path.name for path in installation.get_runtime_directory().iterdir() if path.is_dir())


def click_install(page):
    desktop.click_button(page.install_button)
    desktop.wait_until_idle()


def test_install_through_proxy_then_canceled_repair_then_python_upgrade(
    layer, scene_path, tmp_path, wheels, index, proxy, log_lines, monkeypatch, custom_python
):
    dock = desktop.open_dock(layer)
    page = dock.runtime_page
    assert page.isVisible() and page.install_button.text() == "Install (100 MB download)"

    proxy(PASSWORD + " mistyped")
    click_install(page)
    assert "Check its address, user and password" in page.failure.text()
    proxy(PASSWORD)
    click_install(page)
    assert "certificate is not trusted" in page.failure.text()
    assert not list_runtime_directories()

    trust_certificate(index)
    percents = []
    page.worker.progress_changed.connect(percents.append)
    click_install(page)
    assert dock.run_page.isVisible(), page.failure.text()
    assert (tmp_path / "tunnelled").exists() and any(0 < percent < 100 for percent in percents)
    assert not any(secret in line for line in log_lines for secret in ("p@ss", "p%40ss"))
    (result,) = desktop.run_upscale(dock)
    with monkeypatch.context() as patch:
        patch.setenv("RSSR_PYTHON", custom_python)
        expected = scenes.read_pixels(scenes.run_cli_upscale(scene_path, tmp_path / "expected.tif"))
    assert abs(scenes.read_pixels(result.source()).astype(int) - expected).max() <= 1

    (installed,) = list_runtime_directories()
    assert (installation.get_runtime_directory() / installed / "onnxruntime_ep_webgpu").is_dir()
    dock.run_page.form.advanced.setCollapsed(False)
    desktop.click_button(dock.run_page.form.advanced.runtime_button)
    assert page.install_button.text().startswith("Repair")
    desktop.click_button(page.install_button)
    desktop.wait_until(lambda: page.progress.bar.value() > 0)
    desktop.click_button(page.progress.cancel_button)
    desktop.wait_until_idle()
    assert (
        list_runtime_directories() == [installed]
        and installation.get_current_runtime().packages_directory.name == installed
    )

    monkeypatch.setattr(installation, "get_python_tag", lambda: "3.99 x86_64")
    desktop.click_button(page.back_button)
    assert page.isVisible()
    assert "QGIS now has 3.99" in page.status.text() and page.install_button.text().startswith("Install")


def test_offline_install_removes_stale_directories_and_detects_damage(
    wheels, scene_path, tmp_path, monkeypatch
):
    (installation.get_runtime_directory() / "py-killed" / "numpy").mkdir(parents=True)
    with pytest.raises(QgsProcessingException, match="contains no wheel of"):
        processing.run("rssr:installruntime", {"WHEELS": str(tmp_path)})

    monkeypatch.setattr(installer.importlib.util, "find_spec", lambda name: None)  # Simulate missing pip.
    assert processing.run("rssr:installruntime", {"WHEELS": str(wheels)})["DEVICE"] == "cpu"
    monkeypatch.undo()
    monkeypatch.delenv("RSSR_PYTHON")
    assert list_runtime_directories() == [installation.get_current_runtime().packages_directory.name]
    parameters = {"INPUT": str(scene_path), "OUTPUT": "TEMPORARY_OUTPUT"}
    assert scenes.read_pixels(processing.run("rssr:upscale", parameters)["OUTPUT"]).shape == (3, 96, 128)

    shutil.rmtree(installation.get_current_runtime().packages_directory / "rasterio")
    with pytest.raises(QgsProcessingException, match=r"damaged.*Repair"):
        processing.run("rssr:upscale", parameters)


@pytest.fixture
def python_archive(tmp_path, monkeypatch):
    """Require a standalone Python, and return an archive of its layout that wraps QGIS's interpreter."""
    monkeypatch.setattr(standalone_python, "IS_REQUIRED", True)
    version, root = standalone_python.VERSION, tmp_path / "python"
    (root / "bin").mkdir(parents=True)
    (root / f"lib/python{version}").mkdir(parents=True)
    sysconfig_data = "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}"
    (root / f"lib/python{version}/_sysconfigdata__linux.py").write_text(sysconfig_data)
    program = root / f"bin/python{version}"
    program.write_text(f'#!/bin/sh\nexec "{installation.find_qgis_python()}" "$@"\n')
    program.chmod(0o755)
    (root / "bin/python3").symlink_to(program.name)
    path = tmp_path / f"cpython-{version}.0-install_only.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(root, "python")
    return path


def test_standalone_python_is_downloaded_through_proxy(python_archive, index, proxy, tmp_path, monkeypatch):
    shutil.copy(python_archive, tmp_path / "index")
    major, minor = map(int, standalone_python.VERSION.split("."))
    download = {
        "name": "cpython",
        "arch": {"family": platform.machine(), "variant": None},
        "os": "linux",
        "libc": "gnu",
        "major": major,
        "minor": minor,
        "patch": 0,
        "url": os.environ["PIP_INDEX_URL"].replace("127.0.0.1", "localhost") + python_archive.name,
        "sha256": hashlib.sha256(python_archive.read_bytes()).hexdigest(),
    }
    (tmp_path / "downloads.json").write_text(json.dumps({"cpython": download}))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(tmp_path / "downloads.json"))
    proxy(PASSWORD)
    trust_certificate(index)
    assert processing.run("rssr:installruntime", {})["DEVICE"] == "cpu"
    assert "localhost" in (tmp_path / "tunnelled").read_text()

    monkeypatch.setattr(installation, "get_python_tag", lambda: "3.99 x86_64")  # QGIS is upgraded.
    runtime = installation.get_current_runtime()
    assert runtime.python.is_relative_to(runtime.packages_directory)


def test_standalone_python_is_installed_offline(python_archive, wheels, tmp_path):
    with pytest.raises(QgsProcessingException, match="contains no Python archive"):
        processing.run("rssr:installruntime", {"WHEELS": str(wheels)})
    for wheel in wheels.iterdir():
        if "webgpu" not in wheel.name:  # The runtime must install without this optional package.
            (tmp_path / wheel.name).symlink_to(wheel)
    assert processing.run("rssr:installruntime", {"WHEELS": str(tmp_path)})["DEVICE"] == "cpu"
    runtime = installation.get_current_runtime()
    assert runtime.python.is_relative_to(runtime.packages_directory)
    assert runtime.packages_directory.stat().st_mode == runtime.packages_directory.parent.stat().st_mode


def test_outdated_cpp_runtime_selects_older_onnx_runtime(monkeypatch):
    monkeypatch.setattr(windows, "is_cpp_runtime_outdated", lambda: True)
    supported = variants.get_supported_variants(variants.Gpu(580, 8.6), (3, 12))
    assert [variant.extra_requirements for variant in supported.variants] == [("onnxruntime<1.21",)]
    assert "Visual C++" in supported.warning


@pytest.mark.smoke
def test_diagnostics_have_versions_and_last_error_but_no_password(layer, custom_python, proxy, monkeypatch):
    dock = desktop.open_dock(layer)
    monkeypatch.setenv("RSSR_PYTHON", custom_python)
    proxy(PASSWORD)
    dock.message_bar.show_error(PluginError("The read failed.", f"PG:password='hunter 2' via {PASSWORD}"))
    desktop.click_button(dock.runtime_page.diagnostics_button)
    desktop.wait_until(dock.runtime_page.diagnostics_button.isEnabled)
    text = QApplication.clipboard().text()
    assert all(part in text for part in ("Plugin: 0.", "QGIS: 3.", "onnxruntime", "The read failed.")), text
    assert not any(secret in text for secret in ("hunter", "p@ss", "p%40ss"))


def test_concurrent_installation_is_rejected():
    installation.get_runtime_directory().mkdir(parents=True)
    lock = QLockFile(str(installation.get_runtime_directory() / "lock"))
    assert lock.tryLock()
    with pytest.raises(QgsProcessingException, match="Another QGIS window"):
        processing.run("rssr:installruntime", {})
    lock.unlock()


@pytest.mark.smoke
def test_custom_python_is_validated_before_it_is_saved(layer, custom_python, tmp_path):
    dock = desktop.open_dock(layer)
    page = dock.runtime_page
    page.other_options.setCollapsed(False)
    subprocess.run(
        [installation.find_qgis_python(), "-m", "venv", "--without-pip", tmp_path / "bare"], check=True
    )
    for python, cause in (
        (tmp_path / "none", "cannot be started"),
        (tmp_path / "bare/bin/python", "lacks a package"),
    ):
        page.python.setFilePath(str(python))
        desktop.click_button(page.python_button)
        desktop.wait_until_idle()
        assert cause in page.failure.text() and not settings.load_preferences().python

    page.python.setFilePath(custom_python)
    desktop.click_button(page.python_button)
    assert len(desktop.run_upscale(dock)) == 1
    assert installation.get_current_runtime() == installation.Runtime(Path(custom_python))


@pytest.mark.smoke
def test_proxy_settings_are_converted_and_password_is_redacted(set_proxy, tmp_path):
    assert "https_proxy" not in pip_network.read_network_config().create_environment(tmp_path)
    address = {"proxyEnabled": True, "proxyType": "HttpProxy", "proxyHost": "127.0.0.1", "proxyPort": 3128}
    set_proxy(**address, proxyUser="me", proxyPassword="a b", noProxyUrls=["https://localhost/simple"])
    config = pip_network.read_network_config()
    variables = config.create_environment(tmp_path)
    assert (variables["https_proxy"], variables["no_proxy"]) == (
        "http://me:a%20b@127.0.0.1:3128",
        "localhost",
    )
    assert config.redact_password("me:a%20b, a b") == "me:****, ****" and "a%20b" not in repr(config)


def test_module_in_working_directory_does_not_shadow_backend_packages(
    custom_python, scene_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("RSSR_PYTHON", custom_python)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "numpy.py").write_text("raise SystemExit('numpy was shadowed')")
    processing.run("rssr:upscale", {"INPUT": scene_path.name, "OUTPUT": "relative.tif"})
    assert scenes.read_pixels(tmp_path / "relative.tif").shape == (3, 96, 128)


@pytest.mark.parametrize(
    ("smi_output", "python", "names", "pin", "warning"),
    [
        ("580.65.06, 8.6", (3, 12), ["gpu", "cpu"], (), ""),
        ("580.65.06, 6.1", (3, 12), ["gpu", "cpu"], CUDA_12_PINS, ""),
        ("580.65.06, 5.0", (3, 12), ["cpu"], (), "compute capability 5.0"),
        ("552.22, 8.9", (3, 12), ["gpu", "cpu"], CUDA_12_PINS, ""),
        ("580.65.06, 8.6", (3, 9), ["cpu"], (), "Python 3.9 is too old"),
        ("470.256.02", (3, 12), ["cpu"], (), "driver 470 is too old"),
        ("NVIDIA-SMI has failed", (3, 12), ["cpu"], (), ""),
    ],
)
def test_supported_variants_depend_on_driver_and_python(
    smi_output, python, names, pin, warning, tmp_path, monkeypatch
):
    monkeypatch.undo()
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho '{smi_output}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    supported = variants.get_supported_variants(variants.find_gpu(QgsProcessingFeedback()), python)
    assert [variant.name for variant in supported.variants] == names
    assert supported.variants[0].extra_requirements == pin
    assert warning in supported.warning and bool(warning) == bool(supported.warning)
