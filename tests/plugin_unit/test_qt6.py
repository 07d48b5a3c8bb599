"""Every Qt name that the plugin uses exists in PyQt6, which QGIS 4 uses."""

import ast
import importlib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow  # PyQt6 loads system libraries that the default tier does not need.

PLUGIN_DIRECTORY = Path(__file__).parents[2] / "qgis_rssr"
# `qgis.PyQt.QtWidgets` re-exports these classes, which Qt 6 moved to QtGui.
MOVED_CLASSES = {"QAction", "QActionGroup", "QShortcut"}


def list_missing_names(source):
    """Return the imported Qt names in `source`, and their attribute chains, that PyQt6 lacks."""
    nodes, imported, missing = list(ast.walk(ast.parse(source))), {}, []
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("qgis.PyQt.Qt"):
            for alias in node.names:
                module_name = "QtGui" if alias.name in MOVED_CLASSES else node.module.rpartition(".")[2]
                module = importlib.import_module(f"PyQt6.{module_name}")
                imported[alias.asname or alias.name] = getattr(module, alias.name, None)
    missing += [name for name, value in imported.items() if value is None]
    for node in nodes:
        if isinstance(node, ast.Attribute):
            root, *attributes = ast.unparse(node).split(".")
            if root in imported and all(map(str.isidentifier, attributes)):
                value = imported[root]
                for attribute in attributes:
                    value = getattr(value, attribute, None)
                missing += [ast.unparse(node)] if value is None else []
            missing += [ast.unparse(node)] if node.attr == "exec_" else []
    return missing


def test_qt5_names_are_detected():
    source = "from qgis.PyQt.QtCore import Qt, QRegExp; Qt.AlignLeft; Qt.AlignmentFlag.AlignLeft; a.exec_()"
    assert sorted(list_missing_names(source)) == ["QRegExp", "Qt.AlignLeft", "a.exec_"]


def test_plugin_uses_only_pyqt6_names():
    paths = list(PLUGIN_DIRECTORY.rglob("*.py"))
    assert paths and not [name for path in paths for name in list_missing_names(path.read_text("utf-8"))]
