"""The branch of `fast`'s encoder that recognizes an unsharp mask.

Its inputs are fixed statistics, so it is fitted for many epochs on cached ones before a run, and then frozen.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.networks.sparsity import SPARSITY_FEATURE_COUNT, Sparsity

_HIDDEN_SIZE = 128
_MAX_DEVIATION = 5.0
_FIT_EPOCHS, _FIT_BATCH_SIZE, _FIT_LR, _FIT_WEIGHT_DECAY = 25, 128, 3e-3, 0.2
_INPUT_NOISE = 0.05
# The sharpening amount, then the degradation parameters without `smooth`.
_TARGET_WEIGHTS = (2.0, 3.0, 3.0, 3.0, 0.3, 0.7)


class SharpeningEstimator(nn.Module):
    """Regresses the sharpening amount and the degradation parameters from sparsity and spectral features."""

    feature_means: Tensor
    feature_stds: Tensor
    is_fitted: Tensor

    def __init__(self, spectrum_size: int, output_size: int) -> None:
        super().__init__()
        feature_count = SPARSITY_FEATURE_COUNT + spectrum_size + 1
        self.sparsity = Sparsity()
        self.register_buffer("feature_means", torch.zeros(feature_count))
        self.register_buffer("feature_stds", torch.ones(feature_count))
        self.register_buffer("is_fitted", torch.zeros(1))
        self.regressor = nn.Sequential(
            nn.Linear(feature_count, _HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(_HIDDEN_SIZE, len(_TARGET_WEIGHTS)),
        ).requires_grad_(False)
        # Starting from 0, the branch can be added to a trained encoder.
        self.output = nn.Linear(len(_TARGET_WEIGHTS) + _HIDDEN_SIZE, output_size, bias=False)
        nn.init.zeros_(self.output.weight)

    def compute_features(self, patches: Tensor, spectrum: Tensor, scale: Tensor) -> Tensor:
        """Return the fixed features of each scene in `patches`, given its `spectrum` features."""
        return torch.cat([self.sparsity(patches), spectrum, scale.expand(len(spectrum), 1)], 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map the result of `compute_features` to a term of the encoder's first hidden layer."""
        hidden = self.regressor[:-1](self._standardize(features))
        return self.output(torch.cat([2 * self.regressor[-1](hidden), hidden], 1))

    def fit(self, features: Tensor, sharpening: Tensor, params: Tensor, generator: torch.Generator) -> None:
        """Train the regressor on `features`, with each row's `sharpening` amount and degradation `params`."""
        self.feature_means.copy_(features.mean(0))
        self.feature_stds.copy_(features.std(0) + 1e-2)
        inputs = self._standardize(features)
        targets = torch.cat([sharpening[:, None], params[:, :-1]], 1) * torch.tensor(_TARGET_WEIGHTS)
        targets -= targets.mean(0)
        optimizer = torch.optim.AdamW(
            self.regressor.requires_grad_().parameters(), weight_decay=_FIT_WEIGHT_DECAY, fused=True
        )
        step_count = _FIT_EPOCHS * len(inputs) // _FIT_BATCH_SIZE
        for step in range(step_count):
            optimizer.param_groups[0]["lr"] = _FIT_LR * (1 - step / step_count)
            indexes = torch.randint(len(inputs), (_FIT_BATCH_SIZE,), generator=generator)
            noise = _INPUT_NOISE * torch.randn(_FIT_BATCH_SIZE, inputs.shape[1], generator=generator)
            F.smooth_l1_loss(self.regressor(inputs[indexes] + noise), targets[indexes], beta=0.5).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.regressor.requires_grad_(False)
        self.is_fitted.fill_(1)

    def _standardize(self, features: Tensor) -> Tensor:
        return ((features - self.feature_means) / self.feature_stds).clamp(-_MAX_DEVIATION, _MAX_DEVIATION)
