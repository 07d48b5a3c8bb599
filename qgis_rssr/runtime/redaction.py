"""Removal of credentials from text that is logged or copied into a bug report."""

from __future__ import annotations

import re

_MASK = "****"
# QGIS layer sources contain percent-encoded URLs, so each delimiter is also matched in that form.
_URL_PATTERN = re.compile(r"(?i)\b([a-z][\w+.-]*(?::|%3A)(?:/|%2F){2})(\S+)")
_HOST_PATTERN = re.compile(r"[\w.-]*")
_KEY_VALUE_PATTERN = re.compile(
    r"""(?ix)
    ( (?:passw(?:or)?d|pwd|secret|token|key(?!error)|signature|credential|authorization|cookie)[\w-]*
      ["']?\s*(?:[=:]|%3D)\s* | \bgeor(?:aster)?: )
    (?:\\'.* | '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" | (?:(?:Basic|Bearer)\s+)?\S+)
    """
)


def redact_credentials(text: str) -> str:
    """Mask the values of credential keys, and everything in a URL except its scheme and host.

    A URL can hold a secret in its user information, its path or any query parameter.
    """
    return _URL_PATTERN.sub(_redact_url, _KEY_VALUE_PATTERN.sub(rf"\1{_MASK}", text))


def _redact_url(match: re.Match[str]) -> str:
    scheme, remainder = match.groups()
    if re.match(r"(?i)[^/]*(?::|%3A)(?!\d+(?:/|%2F|\W*$))", remainder) or re.search("@|%40", remainder):
        return scheme + _MASK  # The host cannot be told apart from user information.
    return f"{scheme}{_HOST_PATTERN.findall(remainder)[0]}/{_MASK}"
