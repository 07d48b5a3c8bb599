"""The zip meets the rules of the QGIS plugin repository."""

import ast
import configparser
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("tomllib", reason="The build script needs Python 3.11.")

import build_plugin

MODELS_DIRECTORY = build_plugin.REPOSITORY / "backend" / "rssr" / "models"
PUBLISHER = {
    "email": "a@example.org",
    "tracker": "https://example.org/a%20b",
    "repository": "https://example.org",
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    with zipfile.ZipFile(build_plugin.build_zip(tmp_path_factory.mktemp("dist"), **PUBLISHER)) as opened:
        yield opened


def parse_metadata(text):
    parser = configparser.ConfigParser()
    parser.read_string(text)
    return parser["general"]


def test_single_top_directory_contains_plugin_backend_and_models(archive):
    names = archive.namelist()
    icon = parse_metadata(archive.read("qgis_rssr/metadata.txt").decode())["icon"]
    required = ("__init__.py", "LICENSE", icon, "backend/rssr/__main__.py", "backend/requirements-cpu.txt")
    model_names = {path.parent.name for path in MODELS_DIRECTORY.glob("*/*.json")}
    assert {name.split("/")[0] for name in names} == {"qgis_rssr"}
    assert {f"qgis_rssr/{name}" for name in required} <= set(names)
    assert {name.split("/")[4] for name in names if "/rssr/models/" in name} == model_names
    assert not [name for name in names if Path(name).suffix in (".pyc", ".so", ".dll", ".exe")]
    assert {name for name in names if "/." in name} == {"qgis_rssr/.bandit", "qgis_rssr/.secrets.baseline"}
    assert Path(archive.filename).stat().st_size <= 25_000_000


def test_metadata_has_required_and_publisher_keys(archive):
    general = parse_metadata(archive.read("qgis_rssr/metadata.txt").decode())
    assert all(general[key] for key in ("name", "description", "version", "about"))
    assert (general["author"], general["qgisMinimumVersion"]) == ("RSSR contributors", "3.22")
    assert "ONNX Runtime" in general["about"]
    assert {key: general[key] for key in PUBLISHER} == PUBLISHER
    assert general["homepage"] == PUBLISHER["repository"]
    assert general["changelog"].startswith(general["version"]) and "](" not in general["changelog"]


def test_publisher_keys_are_empty_by_default():
    general = parse_metadata(build_plugin.format_metadata("1.0", {}))
    assert [general[key] for key in build_plugin.PUBLISHER_KEYS] == ["", "", "", ""]


@pytest.mark.slow
def test_security_scans_report_only_the_accepted_checksums(archive, tmp_path):
    def run_module(*arguments):
        command = [sys.executable, "-m", *arguments]
        return json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)

    def list_findings(report):
        entries = [entry for entries in report["results"].values() for entry in entries]
        return {(entry["filename"], entry["line_number"], entry["type"]) for entry in entries}

    archive.extractall(tmp_path)
    bandit_report = run_module("bandit", "--recursive", ".", "--quiet", "--format", "json")
    assert bandit_report["metrics"]["_totals"]["loc"] > 0
    assert bandit_report["results"] == bandit_report["errors"] == []

    accepted = list_findings(json.loads(archive.read("qgis_rssr/.secrets.baseline")))
    assert {finding_type for _, _, finding_type in accepted} == {"Hex High Entropy String"}
    options = ["--all-files", "--no-verify", "--exclude-files", r"\.secrets\.baseline"]
    assert list_findings(run_module("detect_secrets", "scan", *options, ".")) == accepted


def test_oversized_zip_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(build_plugin, "read_files", lambda directory: {})
    monkeypatch.setattr(build_plugin, "MAX_ZIP_BYTES", 100)
    with pytest.raises(SystemExit, match="over the limit"):
        build_plugin.build_zip(tmp_path)
    assert not list(tmp_path.iterdir())


def test_code_parses_as_python_39_and_has_no_forbidden_imports_or_calls(archive):
    for name in (name for name in archive.namelist() if name.endswith(".py")):
        nodes = list(ast.walk(ast.parse(archive.read(name), feature_version=(3, 9))))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        forbidden = {"pickle", "torch", "PyQt5", "PyQt6"}
        forbidden |= set() if "/backend/" in name else {"onnxruntime", "rasterio", "rssr"}
        assert not forbidden & {module.split(".")[0] for module in modules}, name
        assert not {"eval", "exec"} & {node.id for node in nodes if isinstance(node, ast.Name)}, name
        assert "shell" not in {node.arg for node in nodes if isinstance(node, ast.keyword)}, name
