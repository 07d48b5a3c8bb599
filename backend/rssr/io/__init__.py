"""Raster input and output. The only package that imports rasterio."""

from rssr.io.atomic import OutputFile, commit_outputs, stage_output, translate_write_errors
from rssr.io.reader import FileSource, list_source_files, open_source, wrap_array

__all__ = [
    "FileSource",
    "OutputFile",
    "commit_outputs",
    "list_source_files",
    "open_source",
    "stage_output",
    "translate_write_errors",
    "wrap_array",
]
