"""Upscale the inputs of one command: large ones in turn, and small ones concurrently.

A small raster spends half of its time on one thread, in the analysis and in opening its graph.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import NamedTuple

from rssr.api import Result
from rssr.cli.console import Console
from rssr.cli.progress import track_progress
from rssr.errors import RssrError, root_cause
from rssr.io.reader import open_dataset

_MAX_SMALL_PX = 2**18
_logger = logging.getLogger("rssr")


class BatchItem(NamedTuple):
    """An input's name, and `rssr.upscale` with that input's arguments."""

    source: str
    upscale: Callable[..., Result]


def run_batch(items: Sequence[BatchItem], console: Console, thread_count: int = 1) -> bool:
    """Upscale `items`, print their events in order, and return whether all succeeded.

    Args:
        items: The inputs. One's failure does not stop the others.
        console: Is used only on the calling thread.
        thread_count: The number of small inputs that may run concurrently.
    """
    successes = []
    for is_small, group in groupby(items, lambda item: thread_count > 1 and _is_small_file(item.source)):
        consecutive = list(group)
        if is_small and len(consecutive) > 1:
            successes += _run_concurrently(consecutive, console, thread_count)
            continue
        for item in consecutive:
            successes.append(_print_outcome(item.source, partial(_run_with_progress, item, console), console))
    return all(successes)


def _is_small_file(name: str) -> bool:
    try:
        if not os.path.isfile(name):  # noqa: PTH113 (never raises)
            return False
        with open_dataset(name) as dataset:
            return bool(dataset.count and dataset.width * dataset.height <= _MAX_SMALL_PX)
    except Exception:  # The error is reported when the input's turn comes.
        return False


def _run_with_progress(item: BatchItem, console: Console) -> Result:
    with track_progress(partial(console.print_progress, item.source)) as on_progress:
        return item.upscale(on_progress=on_progress, on_message=partial(console.print_message, item.source))


def _run_concurrently(items: Sequence[BatchItem], console: Console, thread_count: int) -> list[bool]:
    messages: list[list[str]] = [[] for _ in items]
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix="rssr-input")

    def wait_for_result(index: int) -> Result:
        futures[index].exception()  # Waits without raising.
        for text in messages[index]:
            console.print_message(items[index].source, text)
        result = futures[index].result()
        console.print_progress(items[index].source, 1.0, 0.0)
        return result

    try:
        futures = [
            pool.submit(item.upscale, threads=max(thread_count // len(items), 1), on_message=texts.append)
            for item, texts in zip(items, messages)
        ]
        return [
            _print_outcome(item.source, partial(wait_for_result, index), console)
            for index, item in enumerate(items)
        ]
    finally:
        pool.shutdown(cancel_futures=True)


def _print_outcome(source: str, get_result: Callable[[], Result], console: Console) -> bool:
    try:
        result = get_result()
    except Exception as error:
        _logger.debug("The input failed.", exc_info=True)
        unexpected = f"Unexpected {type(error).__name__} ({root_cause(error)}): {source}."
        console.print_error(source, str(error) if isinstance(error, RssrError) else unexpected)
        return False
    console.print_result(result)
    return True
