"""The reduced-resolution test behind `rssr check`."""

from rssr.assessment.comparison_image import LabeledCrop, write_comparison_image

__all__ = ["LabeledCrop", "write_comparison_image"]
