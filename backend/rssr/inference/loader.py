"""Load a model by name or path, and match options to what it supports."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rssr.errors import RssrError
from rssr.inference.bundle import DEFAULT_MODEL, Bundle, load_bundle
from rssr.inference.diffusion import DiffusionModel
from rssr.inference.external import load_external_model
from rssr.inference.feedforward import FeedForwardModel
from rssr.inference.model import Model, ModelInfo
from rssr.options import Options, create_options


def load_model(name: str | os.PathLike[str]) -> Model:
    """Load a model.

    Args:
        name: The name of a bundled model, or the path of a bundle, a manifest or an .onnx file.

    Raises:
        RssrError: The model does not exist, is damaged, or is not supported.
    """
    if Path(name).suffix.lower() == ".onnx":
        return load_external_model(Path(name))
    return create_model(load_bundle(name))


def create_model(bundle: Bundle) -> Model:
    """Return the model that runs the graphs of `bundle`."""
    return DiffusionModel(bundle) if bundle.manifest.sampler else FeedForwardModel(bundle)


def resolve_model(settings: Mapping[str, Any], has_uncertainty: bool = False) -> tuple[Model, Options]:
    """Load the model that `settings` name, and validate them against it.

    Args:
        settings: As for `create_options`. The default `scale` is the model's smallest.
        has_uncertainty: Whether an uncertainty output is requested.

    Raises:
        RssrError: A setting is invalid, or the model does not support it.
    """
    options = create_options(settings)
    model = load_model(DEFAULT_MODEL if options.model is None else options.model)
    if settings.get("scale") is None:
        options = replace(options, scale=min(model.info.scales))
    _validate_capabilities(model.info, options, has_uncertainty)
    model.validate_options(options)
    return model, options


def select_model_settings(model: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `settings`, which several compared models share, that apply to `model`."""
    info = load_model(model).info
    unused = [] if info.takes_value_ranges else ["input_range", "data_range"]
    unused += [] if info.is_stochastic else ["steps", "samples"]
    return {**{name: value for name, value in settings.items() if name not in unused}, "model": model}


def _validate_capabilities(info: ModelInfo, options: Options, has_uncertainty: bool) -> None:
    if options.scale not in info.scales:
        supported = " or ".join(map(str, info.scales))
        raise RssrError(f"The model {info.name} has no scale {options.scale}. Use {supported}.")
    if not info.is_stochastic and (options.steps or options.samples > 1 or has_uncertainty):
        raise RssrError(
            f"The model {info.name} is deterministic, so it takes no --steps, --samples or --uncertainty. "
            "Omit them, or choose a stochastic model: see rssr models."
        )
    if has_uncertainty and options.samples < 2:
        raise RssrError(
            f"--uncertainty needs at least 2 samples; got {options.samples}. Pass, for example, --samples 8."
        )
    if not info.takes_value_ranges and (options.input_range or options.data_range):
        raise RssrError(f"The model {info.name} takes any units. Omit --input-range and --data-range.")
    if not info.takes_sharpness and options.sharpness:
        raise RssrError(f"The model has no sharpness control: {info.path}. Omit --sharpness.")
