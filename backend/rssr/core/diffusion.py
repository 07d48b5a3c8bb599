"""The residual-shifting diffusion process, from a base model's output y to the high-resolution image x_0.

It is defined on residuals, r = (x_0 - y) / contrast. At the noise level η the state is
(1 - η) r + κ √η ε: pure noise at η = 1, and the residual at η = 0.
Training and inference share these functions, so they accept NumPy arrays and tensors.
"""

from __future__ import annotations

from typing import Any, TypeVar

ArrayT = TypeVar("ArrayT", bound=Any)


def get_noise_schedule(steps: int, min_noise_level: float) -> list[float]:
    """Return η for each of `steps` steps, decreasing geometrically from 1 to `min_noise_level`."""
    return [min_noise_level ** (step / max(steps - 1, 1)) for step in range(steps)]


def add_noise(residual: ArrayT, noise: ArrayT, noise_level: ArrayT | float, kappa: float) -> ArrayT:
    """Return the state of the forward process at `noise_level`, given the true `residual`."""
    return residual * (1 - noise_level) + noise * (kappa * noise_level**0.5)


def reverse_step(
    state: ArrayT,
    estimate: ArrayT,
    noise: ArrayT,
    noise_level: ArrayT | float,
    next_noise_level: ArrayT | float,
    kappa: float,
) -> ArrayT:
    """Return the state at `next_noise_level`, taking `estimate` as the true residual. Replaces Eq. 8."""
    ratio = next_noise_level / noise_level
    return state * ratio + estimate * (1 - ratio) + noise * (kappa * (next_noise_level * (1 - ratio)) ** 0.5)
