"""Detect GDAL write errors, including those that rasterio only logs."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rssr.errors import root_cause
from rssr.io.atomic import OutputFile, translate_write_errors
from rssr.io.reader import GDAL_ERRORS


class _ErrorCollector(logging.Handler):
    """Collects GDAL's errors on this thread. rasterio only logs those that occur while a file closes."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        heading, _, message = record.getMessage().partition("msg=")
        is_error = heading.startswith("GDAL signalled an error") and "PROJ" not in message
        if is_error and record.thread == self._thread:
            self.messages.append(message)


@contextmanager
def detect_write_errors(staged_path: Path, output: OutputFile) -> Iterator[None]:
    """Raise RssrError if GDAL fails to write any part of `staged_path`, the temporary file of `output`."""
    collector, logger = _ErrorCollector(), logging.getLogger("rasterio")
    for child in map(logger.getChild, ("_env", "_err")):
        if not child.isEnabledFor(logging.INFO):
            child.setLevel(logging.INFO)
    logger.addHandler(collector)
    try:
        yield
    except GDAL_ERRORS as error:
        collector.messages.append(root_cause(error))
    finally:
        logger.removeHandler(collector)
    if collector.messages:
        with translate_write_errors(output.path):
            with staged_path.open("ab") as handle:
                handle.write(bytes(2**20))  # Provokes the errno that GDAL does not report.
            raise OSError(collector.messages[-1])
