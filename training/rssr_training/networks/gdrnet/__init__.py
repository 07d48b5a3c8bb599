"""GDRNet: Global Prior-guided Distortion Representation Learning Network. Equations are the paper's."""

from rssr_training.networks.gdrnet.config import PAPER_CONFIG, GdrnetConfig
from rssr_training.networks.gdrnet.model import Gdrnet, GdrnetBase
from rssr_training.networks.gdrnet.stem_model import StemGdrnet

__all__ = [
    "PAPER_CONFIG",
    "Gdrnet",
    "GdrnetBase",
    "GdrnetConfig",
    "StemGdrnet",
    "build_gdrnet",
]


def build_gdrnet(config: GdrnetConfig) -> GdrnetBase:
    """Build the stem-based network if `config.stem` is set, and otherwise the paper's."""
    return StemGdrnet(config) if config.stem else Gdrnet(config)
