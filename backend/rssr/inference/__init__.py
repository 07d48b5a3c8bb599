"""Models and predictors. The only package that imports ONNX Runtime."""

from rssr.inference.bundle import (
    DEFAULT_MODEL,
    ENCODER_FILE,
    MANIFEST_FILE,
    WEIGHTS_FILE,
    Bundle,
    get_restorer_file_name,
    get_stage_file_name,
    list_bundles,
    load_bundle,
)
from rssr.inference.devices import choose_device
from rssr.inference.diffusion import DiffusionPredictor
from rssr.inference.feedforward import FeedForwardPredictor
from rssr.inference.fusion import FUSION_MANIFEST_FILE, get_fusion_file_name, load_fusion_bundle
from rssr.inference.graphs import open_graph
from rssr.inference.loader import create_model, load_model, select_model_settings
from rssr.inference.manifest import Manifest, SamplerConfig, TrainingInfo
from rssr.inference.model import Model, ModelInfo, Prediction, Predictor
from rssr.inference.restorer import Restorer

__all__ = [
    "DEFAULT_MODEL",
    "ENCODER_FILE",
    "FUSION_MANIFEST_FILE",
    "MANIFEST_FILE",
    "WEIGHTS_FILE",
    "Bundle",
    "DiffusionPredictor",
    "FeedForwardPredictor",
    "Manifest",
    "Model",
    "ModelInfo",
    "Prediction",
    "Predictor",
    "Restorer",
    "SamplerConfig",
    "TrainingInfo",
    "choose_device",
    "create_model",
    "get_fusion_file_name",
    "get_restorer_file_name",
    "get_stage_file_name",
    "list_bundles",
    "load_bundle",
    "load_fusion_bundle",
    "load_model",
    "open_graph",
    "select_model_settings",
]
