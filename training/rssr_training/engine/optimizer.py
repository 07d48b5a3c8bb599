"""Muon for weight matrices and AdamW for other parameters, with one learning rate schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rssr_training.hardware import has_bfloat16
from rssr_training.networks.base import Network


@dataclass(frozen=True)
class OptimizerConfig:
    """Learning rates and their schedule; the `optimizer.` keys of a recipe.

    Attributes:
        muon_lr: The peak learning rate of weight matrices. With 0, AdamW trains all parameters.
        adam_lr: The peak learning rate of the other parameters.
        weight_decay: The decoupled weight decay of both optimizers.
        warmup_steps: The length of the linear warm-up.
        decay_fraction: The final fraction of the run, over which the rates decay linearly to 0.
        lr_milestones: (progress, factor) pairs that replace the linear decay with a step schedule.
    """

    muon_lr: float = 0.01
    adam_lr: float = 0.002
    weight_decay: float = 0.01
    warmup_steps: int = 100
    decay_fraction: float = 0.8
    lr_milestones: tuple[tuple[float, float], ...] = ()

    def get_lr_factor(self, step: int, progress: float) -> float:
        """Return the multiplier of the peak learning rates at `step` and `progress` (0 to 1)."""
        milestone_factors = [factor for start, factor in self.lr_milestones if start <= progress]
        decay_factor = (
            milestone_factors[-1] if milestone_factors else min(1.0, (1 - progress) / self.decay_fraction)
        )
        return decay_factor * min(1.0, (step + 1) / self.warmup_steps)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of stacked `matrices` toward 1 by Newton-Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = (x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-12)).contiguous()
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum. Unlike `torch.optim.Muon`, it accepts stacks of kernels."""

    found_inf: Tensor  # 1 skips a step, as in PyTorch's fused optimizers

    def __init__(self, matrices: dict[nn.Parameter, int], lr: Tensor, weight_decay: float) -> None:
        super().__init__(list(matrices), {"lr": lr, "weight_decay": weight_decay})
        self._stacked_axis_counts = matrices

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Update each parameter that has a gradient, unless `found_inf` is 1."""
        (group,), is_finite = self.param_groups, 1 - self.found_inf
        lr, momentum_weight = group["lr"] * is_finite, 0.05 * is_finite
        weight_decay_factor = 1 - lr * group["weight_decay"]
        for weight, stacked_axis_count in self._stacked_axis_counts.items():
            if weight.grad is None:
                continue
            if weight not in self.state:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            gradient = weight.grad.nan_to_num()
            direction = gradient.lerp(self.state[weight]["momentum"].lerp_(gradient, momentum_weight), 0.95)
            stack = direction.reshape(
                weight.shape[:stacked_axis_count].numel(), weight.shape[stacked_axis_count], -1
            )
            weight.mul_(weight_decay_factor).addcmul_(
                orthogonalize(stack).reshape(weight.shape), lr, value=-1
            )


class CombinedOptimizer:
    """AdamW and Muon. Learning rates and skip flags are tensors, so a CUDA graph can replay a step."""

    def __init__(self, network: Network, config: OptimizerConfig) -> None:
        matrices = network.get_muon_parameters() if config.muon_lr else {}
        self._config = config
        self._parameters = [weight for weight in network.parameters() if weight.requires_grad]
        adam_parameters, new_zeros = (
            [weight for weight in self._parameters if weight not in matrices],
            self._parameters[0].new_zeros,
        )
        adam = torch.optim.AdamW(
            adam_parameters,
            new_zeros(()),
            weight_decay=config.weight_decay,
            fused=True,
            capturable=adam_parameters[0].is_cuda,
        )
        self._optimizers: list[tuple[Any, float]] = [(adam, config.adam_lr)]
        if matrices:
            self._optimizers.append((Muon(matrices, new_zeros(()), config.weight_decay), config.muon_lr))

    def set_learning_rate(self, step: int, progress: float) -> None:
        """Set the learning rates for `step` and `progress` (0 to 1)."""
        for optimizer, lr in self._optimizers:
            optimizer.param_groups[0]["lr"].fill_(lr * self._config.get_lr_factor(step, progress))

    def step(self, loss: Tensor) -> None:
        """Backpropagate `loss` and update the parameters, unless the gradient is not finite."""
        loss.backward()
        found_inf = 1 - torch.nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True).isfinite().float()
        for optimizer, _ in self._optimizers:
            optimizer.found_inf = found_inf
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        """Return each optimizer's per-parameter state."""
        return [optimizer.state_dict()["state"] for optimizer, _ in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        """Restore `states` from `state_dict`, keeping the configured hyperparameters."""
        for (optimizer, _), state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
