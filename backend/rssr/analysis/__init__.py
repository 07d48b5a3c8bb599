"""Estimates that are computed once per raster, from a bounded sample."""

from rssr.analysis.chips import Chip, sample_chips
from rssr.analysis.degradation import analyze_scene
from rssr.analysis.fusion import analyze_fusion
from rssr.analysis.patches import extract_image_bands, sample_patches

__all__ = ["Chip", "analyze_fusion", "analyze_scene", "extract_image_bands", "sample_chips", "sample_patches"]
