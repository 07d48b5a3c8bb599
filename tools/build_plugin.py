"""Build the QGIS plugin's zip: the plugin, its manual, and the backend with its models and requirements."""

from __future__ import annotations

import argparse
import configparser
import io
import json
import re
import zipfile
from pathlib import Path

import tomllib

REPOSITORY = Path(__file__).resolve().parents[1]
PACKAGE_NAME = "qgis_rssr"
PUBLISHER_KEYS = ("email", "tracker", "repository", "homepage")
MAX_ZIP_BYTES = 25_000_000
"""The size limit of the QGIS plugin repository."""
EXCLUDED_PREFIXES = ("backend/rssr/pipeline/cluster", "backend/rssr/xarray_api/")
"""The plugin uses neither Dask nor xarray, and the plugin repository rejects the pickling that they need."""
SKIPPED_BANDIT_TESTS = {
    "B101": "assert statements only narrow types",
    "B404": "the backend runs in a subprocess",
    "B603": "commands are argument lists, and no shell parses them",
    "B405": "ElementTree resolves no external entity, and Expat limits entity expansion",
    "B314": "the same as B405",
}


def format_metadata(version: str, publisher: dict[str, str]) -> str:
    """Return the contents of metadata.txt with `version` and the `publisher` keys filled in."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read(REPOSITORY / "metadata.txt", encoding="utf-8")
    # QGIS reads the file with interpolation, in which a percent sign is doubled.
    values = {**publisher, "version": version, "changelog": read_changelog()}
    values["homepage"] = publisher.get("homepage") or publisher.get("repository", "")
    parser["general"].update({key: value.replace("%", "%%") for key, value in values.items()})
    text = io.StringIO()
    parser.write(text, space_around_delimiters=False)
    return text.getvalue()


def read_changelog() -> str:
    """Return the newest section of CHANGELOG.md as plain text, without its upgrade steps."""
    section = (REPOSITORY / "CHANGELOG.md").read_text(encoding="utf-8").split("\n## ")[1]
    text = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", section.partition("\n### Upgrading")[0])
    return re.sub(r"\n+", "\n", re.sub(r"### |`|\*\*|\n (?= )", "", text)).strip()


def format_bandit_config() -> str:
    """Return the `.bandit` file, which the plugin repository's security scan reads."""
    reasons = "".join(f"# {test}: {reason}\n" for test, reason in SKIPPED_BANDIT_TESTS.items())
    return f"[bandit]\n{reasons}skips = {','.join(SKIPPED_BANDIT_TESTS)}\n"


def format_secrets_baseline() -> str:
    """Return the `.secrets.baseline` file. It accepts only the checksums in the models' manifests."""
    # Imported here because the desktop tests import this module in QGIS's Python, which lacks the package.
    from detect_secrets import SecretsCollection
    from detect_secrets.core import baseline
    from detect_secrets.settings import default_settings

    with default_settings():
        findings = SecretsCollection(root=str(REPOSITORY))
        for path in sorted(REPOSITORY.glob("backend/rssr/models/*/*.json")):
            findings.scan_file(path.relative_to(REPOSITORY).as_posix())
        report = baseline.format_for_output(findings)
    del report["generated_at"]
    report["results"] = {
        f"{PACKAGE_NAME}/{name}": [
            {**entry, "filename": f"{PACKAGE_NAME}/{name}", "is_secret": False} for entry in entries
        ]
        for name, entries in report["results"].items()
    }
    return json.dumps(report, indent=2) + "\n"


def read_files(directory: str) -> dict[str, bytes]:
    """Return the contents of the files under the repository's `directory`, by their path in the zip."""
    paths = [path.relative_to(REPOSITORY) for path in (REPOSITORY / directory).rglob("*") if path.is_file()]
    included_paths = [
        path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)
    ]
    return {
        path.as_posix().removeprefix(f"{PACKAGE_NAME}/"): (REPOSITORY / path).read_bytes()
        for path in included_paths
    }


def build_zip(directory: Path, **publisher: str) -> Path:
    """Write the zip into `directory` and return its path. The build is reproducible.

    Args:
        directory: The output directory.
        **publisher: Values for the `PUBLISHER_KEYS` of metadata.txt.
    """
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    contents = read_files(PACKAGE_NAME) | read_files("backend/rssr") | read_files("docs")
    contents = {name: data for name, data in contents.items() if not name.startswith(EXCLUDED_PREFIXES)}
    contents["LICENSE"] = (REPOSITORY / "LICENSE").read_bytes()
    contents["metadata.txt"] = format_metadata(project["version"], publisher).encode()
    contents[".bandit"] = format_bandit_config().encode()
    contents[".secrets.baseline"] = format_secrets_baseline().encode()
    for variant in ("cpu", "gpu", "webgpu"):
        dependencies = [] if variant == "webgpu" else project["dependencies"]  # It supplements the others.
        requirements = [*dependencies, *project["optional-dependencies"][variant]]
        contents[f"backend/requirements-{variant}.txt"] = "".join(
            f"{line}\n" for line in requirements
        ).encode()

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in sorted(contents.items()):
            entry = zipfile.ZipInfo(f"{PACKAGE_NAME}/{name}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    if buffer.tell() > MAX_ZIP_BYTES:
        raise SystemExit(
            f"The zip has {buffer.tell():,} bytes, over the limit of {MAX_ZIP_BYTES:,}. Shrink a model."
        )
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{PACKAGE_NAME}-{project['version']}.zip"
    path.write_bytes(buffer.getvalue())
    return path


def main() -> None:
    """Build the zip with the command-line arguments."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=REPOSITORY / "dist", help="output directory")
    for key in PUBLISHER_KEYS:
        parser.add_argument(
            f"--{key}", default="", help="for metadata.txt; the plugin repository requires it"
        )
    arguments = vars(parser.parse_args())
    path = build_zip(arguments.pop("output"), **arguments)
    print(f"{path} ({path.stat().st_size / 1e6:.1f} MB)")
    if missing := [key.upper() for key in PUBLISHER_KEYS if not arguments[key] and key != "homepage"]:
        print(f"The zip is installable. To publish it, pass {', '.join(missing)} to `make plugin`.")


if __name__ == "__main__":
    main()
