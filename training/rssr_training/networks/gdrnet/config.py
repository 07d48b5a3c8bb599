"""GDRNet's settings: the paper's ablations, and additions to the paper."""

from dataclasses import dataclass

from rssr.errors import RssrError
from rssr_training.networks.fast import FastConfig

SEGMENTATIONS = ("ranked", "fixed", "none")


@dataclass(frozen=True)
class GdrnetConfig:
    """The `network.` keys of a `gdrnet` recipe."""

    contrastive_weight: float = 0.02  # Table 5: 0 leaves contrastive learning out
    modulation: float = 9.6  # λ of Table 9; Table 5: 0 gives plain MSCN
    segmentation: str = "ranked"  # Table 6: "none"; "fixed" splits without ranking
    blocks: int = 5  # Table 7
    channels: int = 64
    queue_size: int = 1024
    momentum: float = 0.99
    pretraining_fraction: float = 0.01  # in this part of the run, only the D-Encoder trains

    # The remaining settings are additions to the paper.
    log_sigma: bool = True  # the prior also sees the local deviation that MSCN-G divides by
    supervised: bool = True  # the degradation loss trains the De-R, not only its read-out
    frontend: bool = True  # deblur and normalize local contrast first, which allows int8 inference
    stem: bool = True  # use StemGdrnet, whose frontend and first layers are a `fast` network
    stem_network: FastConfig = FastConfig(kernels=4)  # the stem's architecture; its loss weights are unused
    stem_frozen: bool = False
    self_ensemble_flips: int = 0  # the stem also restores this many flipped copies, which are averaged
    log_loss: bool = True  # the logarithm of the RMS error instead of L1
    label_weight: float = 0.3
    harm_weight: float = 1.5  # as in FastConfig; it needs `log_loss`

    def __post_init__(self) -> None:
        if self.segmentation not in SEGMENTATIONS:
            raise RssrError(
                f"network.segmentation must be one of {SEGMENTATIONS}; got {self.segmentation!r}."
            )
        if self.self_ensemble_flips not in range(4):
            raise RssrError(
                f"network.self_ensemble_flips must be from 0 to 3; got {self.self_ensemble_flips}."
            )
        if self.stem and not self.frontend:
            raise RssrError(
                "network.frontend=false requires network.stem=false, since the stem has a frontend."
            )


PAPER_CONFIG = GdrnetConfig(
    contrastive_weight=1.0,
    queue_size=8192,
    momentum=0.999,
    pretraining_fraction=0.25,
    log_sigma=False,
    supervised=False,
    stem=False,
    frontend=False,
    log_loss=False,
)
