"""The network that corrects the linear stage of guided fusion.

It sees the guides only through regressions, which no invertible mixture of the guides changes, and
every input is divided by local contrast. So it does not depend on units, or on the order of the guides.
The `x2` and `x4` branches correct any band, one per pass. The `sentinel2` branch corrects SENTINEL2_BANDS
in one pass. Fine-resolution planes are pixel-unshuffled, with `ratio ** 2` channels on the coarse grid.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rssr.core.fusion import GUIDE_COUNT, SENTINEL2_BANDS

CONDITION_COUNT = 7
FEATURE_HALO_PX = 3
_INPUT_BOUND, _HIDDEN_BOUND, _OUTPUT_BOUND = 4.0, 4.0, 2.0


class BranchLayout(NamedTuple):
    """The pixel size ratio of a branch, and the number of bands that it corrects in one pass."""

    ratio: int
    band_count: int


BRANCH_LAYOUTS = {
    "x2": BranchLayout(2, 1),
    "x4": BranchLayout(4, 1),
    "sentinel2": BranchLayout(2, len(SENTINEL2_BANDS)),
}


class FusionInputs(NamedTuple):
    """The results of the linear stage. Guides are whitened; bands have a high-pass of unit variance."""

    guide_detail: Tensor  # (batch, GUIDE_COUNT, ratio ** 2, height, width)
    guide_coarse: Tensor  # (batch, GUIDE_COUNT, height, width)
    band_detail: Tensor  # (batch, band, ratio ** 2, height, width)
    band_coarse: Tensor  # (batch, band, height, width), less the scene's mean
    band_residual: Tensor  # (batch, band, height, width)
    # (batch, band, CONDITION_COUNT): blur, row offset, column offset, residual deviation, the regression's
    # smoothing of the guides, 0.5 if there are several guides, and 1 / band deviation
    conditions: Tensor


class FusionFeatures(NamedTuple):
    """What the layers read, with one sample per pass."""

    normalized: Tensor
    linear: Tensor
    contrast: Tensor  # (pass, band, 1, height, width)
    candidates: list[Tensor]  # Each (pass, band, ratio ** 2, height, width)


def apply_box_filter(planes: Tensor) -> Tensor:
    """Return the 3 by 3 mean of (batch, ..., height, width) planes."""
    flat = planes.flatten(1, -3)
    return functional.avg_pool2d(flat, 3, 1, 1, count_include_pad=False).reshape_as(planes)


def apply_high_pass(planes: Tensor) -> Tensor:
    """Return `planes` less their 3 by 3 mean."""
    return planes - apply_box_filter(planes)


def solve_positive_definite(matrix: Tensor, right_side: Tensor) -> Tensor:
    """Solve (batch, n, n, ...) systems by Gauss-Jordan elimination, which ONNX can express."""
    size = matrix.shape[1]
    rows = list(torch.cat([matrix, right_side], 2).unbind(1))
    for index in range(size):
        pivot_row = rows[index][:, 1:] / rows[index][:, :1]
        rows = [
            pivot_row if row_index == index else row[:, 1:] - row[:, :1] * pivot_row
            for row_index, row in enumerate(rows)
        ]
    return torch.stack(rows, 1)


def _crop(planes: Tensor, margin_px: int) -> Tensor:
    return planes[..., margin_px:-margin_px, margin_px:-margin_px] if margin_px else planes


def _mix_guides(weights: Tensor, detail: Tensor) -> Tensor:
    mixture = weights[:, :, 0, None] * detail[:, None, 0]
    for index in range(1, GUIDE_COUNT):
        mixture = mixture + weights[:, :, index, None] * detail[:, None, index]
    return mixture


def _regress_locally(inputs: FusionInputs, residual: Tensor) -> tuple[Tensor, Tensor]:
    """Return the detail that regressing `residual` on the guides predicts, in a wide and a narrow window."""
    guides = apply_high_pass(inputs.guide_coarse)
    # Where the guides explain nothing of a band in the whole scene, local correlations are spurious.
    relevance = (100 * (1 - inputs.conditions[:, :, 3, None, None] ** 2)).clamp(0, 1)
    covariance = apply_box_filter((relevance * residual)[:, :, None] * guides[:, None])
    energy = apply_box_filter((guides * guides).sum(1, keepdim=True))
    narrow = _mix_guides(covariance, inputs.guide_detail / (energy + 0.05)[:, None])
    gram = apply_box_filter(apply_box_filter(guides[:, :, None] * guides[:, None]))
    identity = torch.eye(GUIDE_COUNT, device=guides.device)[:, :, None, None]
    ridge = identity * (0.04 * apply_box_filter(energy) + 0.02)[:, None]
    wide = _mix_guides(
        apply_box_filter(covariance), solve_positive_definite(gram + ridge, inputs.guide_detail)
    )
    return wide, narrow


class FusionBranch(nn.Module):
    """The layers for one `BranchLayout`. Constant clamps around each convolution allow 8-bit inference."""

    def __init__(self, layout: BranchLayout, channel_count: int, hidden_layer_count: int) -> None:
        super().__init__()
        self.layout, self._is_joint = layout, layout.band_count > 1
        phase_count, band_count = layout.ratio**2, layout.band_count
        candidate_count, condition_count = (2, 8) if self._is_joint else (3, CONDITION_COUNT - 1)
        input_count = band_count * (candidate_count * phase_count + 4) + condition_count
        widths = [input_count] + [channel_count] * (hidden_layer_count + 1)
        output_size = 1 if self._is_joint else 3
        self.layers = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths))
        self.output = nn.Conv2d(
            channel_count, band_count * (candidate_count + phase_count), output_size, padding=output_size // 2
        )
        self.skip = nn.Conv2d(
            band_count * (phase_count + 2), band_count * phase_count, 3, padding=1, bias=False
        )
        self.halo_px = FEATURE_HALO_PX + len(self.layers) + output_size // 2 + 1
        with torch.no_grad():
            for weight in list(self.get_muon_parameters())[1:]:
                weight.mul_(0.5).add_(nn.init.dirac_(torch.empty_like(weight)), alpha=0.8)
            for output_weight in (*self.output.parameters(), self.skip.weight):
                output_weight.zero_()

    def get_muon_parameters(self) -> dict[nn.Parameter, int]:
        """Return the kernels that Muon trains, none of which has a stack axis."""
        return {weight: 0 for weight in self.layers.parameters() if weight.ndim > 1}

    def group_bands(self, planes: Tensor) -> Tensor:
        """Reshape (batch, band, ...) to (pass, band in the pass, ...)."""
        return planes if self._is_joint else planes.flatten(0, 1)[:, None]

    def compute_features(self, inputs: FusionInputs) -> FusionFeatures:
        """Regress the residual on the guides in local windows, and normalize by local contrast."""
        residual = apply_high_pass(inputs.band_residual)
        detail, wide, narrow = map(
            self.group_bands, (inputs.band_detail, *_regress_locally(inputs, residual))
        )
        band, residual, level = (
            self.group_bands(planes)[:, :, None]
            for planes in (apply_high_pass(inputs.band_coarse), residual, inputs.band_coarse)
        )
        conditions = self.group_bands(inputs.conditions)[..., None, None]
        variance = (detail * detail).mean(2, keepdim=True) + residual * residual
        contrast = (apply_box_filter(apply_box_filter(variance)) + 1e-4).sqrt()
        if self._is_joint:
            regressions = [wide]
            explained = conditions[:, :, 3].mean(1, keepdim=True)
            constants = torch.cat([conditions[:, :1, 0], explained, conditions[:, :, 4]], 1)
        else:
            regressions, constants = [narrow, wide], conditions[:, 0, :-1]
        scaled = torch.cat([0.7 * detail, *(2 * x for x in regressions), 0.5 * band, residual], 2) / contrast
        normalized = [
            scaled.flatten(1, 2),
            (0.5 * level * conditions[:, :, -1:]).tanh().flatten(1, 2),
            0.5 * contrast.log().flatten(1, 2),
            (2 * constants).expand(-1, -1, *contrast.shape[3:]),
        ]
        linear = torch.cat([detail, band, residual], 2).flatten(1, 2)
        return FusionFeatures(torch.cat(normalized, 1), linear, contrast, [detail, *regressions])

    def predict_correction(self, inputs: FusionInputs) -> Tensor:
        """Return the correction of one sample's `band_detail`, less `halo_px` pixels on each side."""
        correction = _crop(self(self.compute_features(inputs), is_padded=False), 1)
        return correction if self._is_joint else correction.transpose(0, 1)

    def forward(self, features: FusionFeatures, is_padded: bool = True) -> Tensor:
        """Return the correction, of shape (pass, band, ratio ** 2, height, width) and zero mean.

        Unless `is_padded`, it lacks `halo_px - 1` pixels on each side, which saves time in every layer.
        """

        def convolve(layer: nn.Module, planes: Tensor) -> Tensor:
            assert isinstance(layer, nn.Conv2d)
            return functional.conv2d(
                planes, layer.weight, layer.bias, padding=layer.padding if is_padded else 0
            )

        input_margin_px, margin_px = (0, 0) if is_padded else (FEATURE_HALO_PX, self.halo_px - 1)
        hidden = _crop(features.normalized, input_margin_px).clamp(-_INPUT_BOUND, _INPUT_BOUND)
        with torch.autocast("cuda", torch.bfloat16, enabled=hidden.is_cuda):
            hidden = hidden.contiguous(memory_format=torch.channels_last) if self.training else hidden
            for layer in self.layers:
                hidden = functional.hardtanh(convolve(layer, hidden), 0.0, _HIDDEN_BOUND)
            output = functional.hardtanh(convolve(self.output, hidden), -_OUTPUT_BOUND, _OUTPUT_BOUND)
        output, linear = (
            planes.float().contiguous().unflatten(1, (self.layout.band_count, -1))
            for planes in (output, convolve(self.skip, _crop(features.linear, max(margin_px - 1, 0))))
        )
        correction = output[:, :, len(features.candidates) :] * _crop(features.contrast, margin_px) + linear
        for index, candidate in enumerate(features.candidates):
            correction = correction + output[:, :, index : index + 1] * _crop(candidate, margin_px)
        return correction - apply_box_filter(correction.mean(2, keepdim=True))
