"""Credentials are removed from diagnostics, in each form that GDAL, QGIS and pip print them."""

import pytest

from qgis_rssr.runtime.redaction import redact_credentials


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter2@example.org/a.tif",
        "https://me:hun/ter2@example.org/a.tif",
        "https://hunter2@example.org/simple",
        "['rssr', 'upscale', '/vsicurl/https://example.org/a.tif?sv=1&sig=hunter2']",
        "https://example.org/hunter2/{z}/{x}/{y}.png",
        "type=xyz&url=https%3A%2F%2Fexample.org%2Fa%3Fappid%3Dhunter2",
        "username=me&password=hunter2&type=xyz",
        r"PG:dbname=gis password='a \' hunter2' mode=2",
        r"""['PG:dbname="gis" password=\'a hunter2\' mode=2']""",
        "georaster:me/hunter2@database,table",
        "AWS_SECRET_ACCESS_KEY=hunter2",
        "Authorization: Bearer hunter2",
        '{"api_key": "a hunter2"}',
    ],
)
def test_credentials_are_masked(text):
    assert "ter2" not in redact_credentials(text)


def test_hosts_and_ordinary_text_are_kept():
    assert redact_credentials("https://example.org:8080/a failed") == "https://example.org/**** failed"
    assert redact_credentials("KeyError: 'scale' in C:\\a.py") == "KeyError: 'scale' in C:\\a.py"
