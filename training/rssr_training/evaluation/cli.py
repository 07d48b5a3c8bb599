"""The `rssr-evaluate` command."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from rssr.assessment import LabeledCrop, write_comparison_image
from rssr.core.sampling import subsample_evenly
from rssr.errors import RssrError
from rssr.io import OutputFile
from rssr.options import PRECISIONS, SCALES, parse_bands
from rssr_training.data.presets import PRESET_GROUPS, PRESETS
from rssr_training.data.rasters import find_rasters, read_chips
from rssr_training.evaluation.metrics import METRICS
from rssr_training.evaluation.references import ReferenceImage
from rssr_training.evaluation.scoring import BICUBIC, Evaluator, ImageEvaluation
from rssr_training.evaluation.tables import MEAN, Score, average_scores, format_metric_table, write_csv
from rssr_training.evaluation.true_pairs import find_pair_sets, read_true_pair

_UPSCALE_KEYWORDS = ("precision", "device", "threads", "sharpness", "steps", "samples", "seed", "input_range")
_MIN_COMPARISON_ROWS = 4
_CHIP_PX = 1536  # Images of up to 2,304 pixels a side are scored whole.


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with `argv`, by default the process's arguments."""
    try:
        _run_evaluation(_build_parser().parse_args(argv))
    except (RssrError, OSError) as error:
        sys.exit(f"rssr-evaluate: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f'rssr-evaluate: A metric needs the module {error.name}. Install RSSR\'s "evaluate" extra.')


def _run_evaluation(args: argparse.Namespace) -> None:
    for name in ("limit", "peak"):
        if (value := getattr(args, name)) is not None and not value > 0:
            raise RssrError(f"--{name} must be positive; got {value}.")
    if args.pairs and (args.real or args.conditions or args.peak):
        raise RssrError("--real, --conditions and --peak do not apply to true pairs. Omit them with --pairs.")
    evaluator = _build_evaluator(args)
    input_paths = {file.resolve() for path in args.datasets for file in find_rasters(path) if file.exists()}
    for output_path in filter(None, (args.csv, args.sheet)):
        OutputFile(output_path, args.overwrite, input_paths).validate()
        output_path.parent.mkdir(parents=True, exist_ok=True)
    evaluate_dataset = _evaluate_pairs if args.pairs else _evaluate_images
    csv_scores: list[Score] = []
    comparison_rows: list[list[LabeledCrop]] = []
    for path in args.datasets:
        scores = []
        for condition, image_name, values_by_model, crops in evaluate_dataset(evaluator, path, args):
            scores += [Score(str(path), condition, key, image_name, x) for key, x in values_by_model.items()]
            if args.sheet and crops:
                comparison_rows.append(crops)
        means = average_scores(scores)
        if args.pairs and len({mean.condition for mean in means}) > 1:
            means += average_scores(replace(mean, condition=MEAN) for mean in means)
        for metric in evaluator.metrics:
            print(format_metric_table(means, metric), end="\n\n", flush=True)
        csv_scores += means + scores
    if args.csv:
        with args.csv.open("w", newline="", encoding="utf-8") as csv_file:
            write_csv(csv_scores, csv_file)
    if args.sheet:
        with args.sheet.open("wb") as image_file:
            write_comparison_image(comparison_rows, image_file)


def _evaluate_images(evaluator: Evaluator, path: Path, args: argparse.Namespace) -> Iterator[ImageEvaluation]:
    """Evaluate each image in `path` under each condition. Only rows of the comparison image keep crops."""
    if args.real:
        cases = [partial(evaluator.evaluate_real, scale=args.real)]
    else:
        preset_names = _resolve_preset_names(args.conditions or ["standard"])
        cases = [partial(evaluator.evaluate_degraded, preset_name=name) for name in preset_names]
    chips = list(read_chips(path, _CHIP_PX, args.bands))
    chips = subsample_evenly(chips, args.limit or len(chips))
    print(f"{path}: {len(chips)} image{'s' * (len(chips) > 1)}\n")
    # The comparison image has at least one row for each case, on evenly spaced images.
    row_count = max(len(cases), _MIN_COMPARISON_ROWS)
    shown_indexes = {(row * len(chips) // row_count, row % len(cases)) for row in range(row_count)}
    for chip_index, chip in enumerate(tqdm(chips, str(path), leave=False, disable=None)):
        reference = ReferenceImage.from_pixels(chip.name, chip.pixels, args.peak)
        for case_index, evaluate_case in enumerate(cases):
            evaluation = evaluate_case(reference)
            yield evaluation if (chip_index, case_index) in shown_indexes else evaluation._replace(crops=[])


def _evaluate_pairs(evaluator: Evaluator, path: Path, args: argparse.Namespace) -> Iterator[ImageEvaluation]:
    """Evaluate each true pair in `path`. Only the first pair of each set keeps its crops."""
    pairs = [
        (set_name, index, paths)
        for set_name, set_paths in find_pair_sets(path).items()
        for index, paths in enumerate(subsample_evenly(set_paths, args.limit or len(set_paths)))
    ]
    print(f"{path}: {len(pairs)} pair{'s' * (len(pairs) > 1)}\n")
    for set_name, index, (low_res_path, high_res_path) in tqdm(pairs, str(path), leave=False, disable=None):
        pair = read_true_pair(low_res_path, high_res_path, args.bands)
        evaluation = evaluator.evaluate_pair(pair, set_name, low_res_path.name)
        yield evaluation if index == 0 else evaluation._replace(crops=[])


def _build_evaluator(args: argparse.Namespace) -> Evaluator:
    available = [name for name, metric in METRICS.items() if not (args.real and metric.is_full_reference)]
    requested = args.metrics or (["all"] if args.real else ["psnr"])
    metrics = available if "all" in requested else list(dict.fromkeys(requested))
    if unavailable := [name for name in metrics if name not in available]:
        raise RssrError(
            f"{unavailable[0]} needs a reference image, and --real has none. Use {', '.join(available)}."
        )
    settings = {name: value for name in _UPSCALE_KEYWORDS if (value := getattr(args, name)) is not None}
    return Evaluator([model for model in args.models if model != BICUBIC], metrics, settings)


def _resolve_preset_names(conditions: Sequence[str]) -> list[str]:
    """Expand the values of --conditions, which name presets or groups of them, to unique preset names."""
    names = [name for value in conditions for name in PRESET_GROUPS.get(value, [value.replace("-", " ")])]
    for name in names:
        if name not in PRESETS:
            raise RssrError(
                f"Unknown condition {name!r}. Give a set ({', '.join(PRESET_GROUPS)}) or any of: "
                f"{', '.join(preset_name.replace(' ', '-') for preset_name in PRESETS)}."
            )
    return list(dict.fromkeys(names))


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rssr-evaluate", description="Score models and bicubic on images.")
    add = parser.add_argument
    add("datasets", nargs="+", type=Path, metavar="FOLDER", help="directories or rasters, scored separately")
    add("--models", nargs="+", default=[], metavar="NAME|PATH", help="bicubic is always scored too")
    condition_help = f"{', '.join(PRESET_GROUPS)}, x4-s2.4... (default: standard)"
    add("--conditions", nargs="+", metavar="NAME", help=condition_help)
    add("--real", type=int, choices=SCALES, metavar="SCALE", help="upscale the images without degrading them")
    add(
        "--pairs",
        action="store_true",
        help="score true pairs: each FOLDER or its subdirectories hold lr/, hr/",
    )
    add("--metrics", nargs="+", choices=[*METRICS, "all"], help="default: psnr; with --real, all that apply")
    add("--bands", type=parse_bands, metavar="4,3,2", help="bands to score")
    add("--limit", type=int, metavar="N", help="score only N images of each directory, evenly spaced")
    add("--peak", type=float, help="white, for imagery of more than 8 bits (default: 10000 for uint16)")
    add("--csv", type=Path, metavar="FILE", help="write the means and each image's scores")
    add("--sheet", type=Path, metavar="FILE.png", help="write a comparison image of crops side by side")
    add("--overwrite", action="store_true", help="replace an existing CSV or comparison image")
    add = parser.add_argument_group("passed to the models, as by rssr upscale").add_argument
    add("--precision", choices=PRECISIONS)
    add("--device")
    add("--input-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="for ONNX files only")
    add("--sharpness", type=float, metavar="S")
    for name in ("threads", "steps", "samples", "seed"):
        add(f"--{name}", type=int, metavar="N")
    return parser
