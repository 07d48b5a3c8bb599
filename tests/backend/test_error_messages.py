"""An error message starts with its cause, since a long path would push the cause out of a message bar."""

import ast
import re
from pathlib import Path

import pytest

import rssr

from ..rasters import make_test_image, write_raster

PACKAGE_DIRECTORY = Path(rssr.__file__).parent
PATH_EXPRESSION = re.compile(r"path|name$|director|destination|source|output|unowned|^model$")
# In this file, a leading `name` is that of a parameter.
PARAMETER_NAME_FILES = {"options.py"}


def list_leading_fields(path):
    """Return the field that starts each f-string passed to an exception in the file at `path`."""
    calls = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)]
    messages = [call.args[0] for call in calls if call.args and ast.unparse(call.func).endswith("RssrError")]
    starts = [message.values[0] for message in messages if isinstance(message, ast.JoinedStr)]
    return [ast.unparse(start.value) for start in starts if isinstance(start, ast.FormattedValue)]


def test_no_message_in_the_source_code_starts_with_a_path():
    paths = {path.relative_to(PACKAGE_DIRECTORY).as_posix(): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
    assert "name" in list_leading_fields(paths["options.py"])
    violations = [
        (name, field)
        for name, path in paths.items()
        for field in list_leading_fields(path)
        if PATH_EXPRESSION.search(field) and name not in PARAMETER_NAME_FILES
    ]
    assert not violations


@pytest.mark.parametrize(
    ("source_name", "destination_name", "cause"),
    [
        ("missing.tif", "out.tif", "No such file"),
        ("text.tif", "out.tif", "not recognized"),
        ("in.tif", "text.tif", "already exists"),
        ("in.tif", "in.tif", "is an input"),
        ("in.tif", "out.jpg", "unsupported extension"),
    ],
)
def test_cause_precedes_the_path(tmp_path, source_name, destination_name, cause):
    directory = tmp_path / "field survey"
    directory.mkdir()
    write_raster(directory / "in.tif", make_test_image(1))
    (directory / "text.tif").write_text("not a raster")
    with pytest.raises(rssr.RssrError) as error_info:
        rssr.upscale(directory / source_name, directory / destination_name)
    before_path, path, _ = str(error_info.value).partition(str(directory))
    assert path
    assert cause in before_path
