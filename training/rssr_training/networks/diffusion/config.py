"""The diffusion model's settings: its base, the paper's ablation, the process and the losses."""

from dataclasses import dataclass

from rssr.errors import RssrError


@dataclass(frozen=True)
class DiffusionConfig:
    """The `network.` keys of a `diffusion` recipe."""

    base: str = "fast"  # the bundled model whose result is refined
    base_weights: str | None = None  # a checkpoint or bundle that replaces `base` during training

    dam: bool = True  # False: no step sees the degradation embedding
    lgdf: bool = True  # False: the local decoder works alone
    srg: bool = True  # False: no total variation or gradient consistency

    channels: int = 64
    steps: int = 4
    kappa: float = 1.0
    min_noise_level: float = 0.2
    corrections: int = 2  # K of Eq. 27

    tv_weight: float = 0.1  # λ_tv of Eq. 28
    gradient_weight: float = 1.0  # λ_grad of Eq. 28
    perceptual_weight: float = 100.0
    mean_weight: float = 14.0
    spread_error_weight: float = 10.0
    checkerboard_weight: float = 25.0
    diversity: float = 0.85  # β of the energy score: 0 gives plain L1, and 1 the full variance of the target
    label_weight: float = 0.3

    def __post_init__(self) -> None:
        if not 0 < self.min_noise_level < 1:
            raise RssrError(
                f"network.min_noise_level must be above 0 and below 1; got {self.min_noise_level}."
            )
        if not 0 <= self.diversity <= 1:
            raise RssrError(f"network.diversity must be from 0 to 1; got {self.diversity}.")
