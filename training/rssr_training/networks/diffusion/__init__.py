"""The degradation-aware dual-decoder diffusion model. Equations are the paper's."""

from rssr_training.networks.diffusion.config import DiffusionConfig
from rssr_training.networks.diffusion.model import Diffusion

__all__ = ["Diffusion", "DiffusionConfig"]
