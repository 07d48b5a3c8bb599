"""Scores as CSV rows and Markdown tables."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TextIO

from tabulate import tabulate

from rssr_training.evaluation.metrics import METRICS
from rssr_training.evaluation.scoring import BICUBIC

MEAN = "mean"


@dataclass(frozen=True)
class Score:
    """One CSV row. `values` omits the metrics that are undefined for the image."""

    dataset: str
    condition: str
    model: str
    image: str
    values: dict[str, float]


def average_scores(scores: Iterable[Score]) -> list[Score]:
    """Return the mean score of each dataset, condition and model, with `image` set to MEAN."""
    groups: dict[tuple[str, str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        for name, value in score.values.items():
            groups[score.dataset, score.condition, score.model][name].append(value)
    return [
        Score(*key, MEAN, {name: fmean(values) for name, values in group.items()})
        for key, group in groups.items()
    ]


def write_csv(scores: Sequence[Score], file: TextIO) -> None:
    """Write a header and one row for each of `scores` to `file`."""
    names = list(dict.fromkeys(name for score in scores for name in score.values))
    writer = csv.writer(file)
    writer.writerow(["imagery", "condition", "model", "image", *names])
    for score in scores:
        values = (f"{score.values[name]:.6g}" if name in score.values else "" for name in names)
        writer.writerow([score.dataset, score.condition, score.model, score.image, *values])


def format_markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table whose first column is left-aligned, and whose others are right-aligned."""
    alignments = ["left", *["right"] * (len(headers) - 1)]
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignments)


def format_metric_table(means: Sequence[Score], metric: str) -> str:
    """Return a table of `metric` by condition and model. A model's PSNR is shown as its gain over bicubic."""
    cells = {(x.condition, x.model): _format_cell(x, metric) for x in means if metric in x.values}
    if not cells:
        return f"{metric} is not defined for these images"
    conditions, models = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    rows = [[name, *(cells.get((name, model), "") for model in models)] for name in conditions]
    return format_markdown_table([metric, *models], rows)


def _format_cell(mean: Score, metric: str) -> str:
    if metric == "psnr" and mean.model != BICUBIC:
        return f"{mean.values['gain_db']:+.2f}"
    return f"{mean.values[metric]:.{METRICS[metric].decimals}f}"
