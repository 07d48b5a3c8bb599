"""Comparison of an installed runtime with the requirements of this version of the plugin."""

from __future__ import annotations

import re
from importlib import metadata
from pathlib import Path

MINIMUM_VERSION_PATTERN = re.compile(r"(?P<name>[\w.-]+)(?:>=(?P<version>[\d.]+))?")


def find_unmet_requirements(required: str, installed_for: str, packages_directory: Path) -> list[str]:
    """Return the requirements that an installed runtime does not meet.

    A new or changed requirement is met if it has the form `name` or `name>=version` and such a package is
    installed, for example as a dependency of another package.

    Args:
        required: The contents of the current requirements file.
        installed_for: The contents of the requirements file that the runtime was installed from.
        packages_directory: The runtime's package directory.
    """
    previous_lines = installed_for.splitlines()
    changed_lines = [line for line in required.splitlines() if line not in previous_lines]
    return [line for line in changed_lines if not _is_installed(line, packages_directory)]


def _is_installed(requirement: str, packages_directory: Path) -> bool:
    match = MINIMUM_VERSION_PATTERN.fullmatch(requirement)
    if not match:
        return False
    distributions = metadata.distributions(name=match["name"], path=[str(packages_directory)])
    minimum = _parse_version(match["version"] or "0")
    return any(_parse_version(distribution.version) >= minimum for distribution in distributions)


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
