"""Datasets that the caller has opened with rasterio: files, in-memory datasets and WarpedVRTs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rasterio.io import BufferedDatasetWriter, DatasetReader, DatasetWriter
from rasterio.vrt import WarpedVRT

from rssr.errors import RssrError
from rssr.io.datasets import configure_gdal, reserve_block_cache

# These virtual file systems exist only in the caller's process.
_PROCESS_LOCAL_NAMES = ("/vsimem/", "/vsipythonfilelike/", "/vsiriopener")


def is_dataset(value: object) -> bool:
    """Return whether `value` is a rasterio dataset of any kind."""
    return isinstance(value, (DatasetReader, DatasetWriter, BufferedDatasetWriter, WarpedVRT))


def validate_readable(dataset: DatasetReader) -> None:
    """Raise RssrError if `dataset` is closed or write-only."""
    if dataset.closed:
        raise RssrError(
            f"The dataset is closed: {dataset.name}. Pass it inside its with block, or pass a path."
        )
    if dataset.mode == "w":
        raise RssrError(f'The dataset is write-only: {dataset.name}. Close it, or open it in the mode "w+".')


def can_reopen(dataset: DatasetReader) -> bool:
    """Return whether opening the name of `dataset`, in any process, gives the same pixels."""
    is_process_local = any(prefix in dataset.name for prefix in _PROCESS_LOCAL_NAMES)
    return type(dataset) is DatasetReader and not dataset.options and not is_process_local


def list_dataset_names(dataset: DatasetReader) -> list[str]:
    """Return the names of the files and datasets that `dataset` reads."""
    return (
        list_dataset_names(dataset.src_dataset)
        if isinstance(dataset, WarpedVRT)
        else [dataset.name, *dataset.files]
    )


@contextmanager
def borrow_dataset(dataset: DatasetReader) -> Iterator[DatasetReader]:
    """Configure GDAL as for a dataset that RSSR opens itself, and leave `dataset` open."""
    with configure_gdal(), reserve_block_cache(dataset):
        yield dataset
