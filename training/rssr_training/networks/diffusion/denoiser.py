"""One step: the local-global decoding framework (Eqs. 9 and 14-16) as the f_θ of Eq. 18."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rssr_training.networks.diffusion.dam import TIME_EMBEDDING_SIZE, Injection, embed_noise_level
from rssr_training.networks.diffusion.global_decoder import GLOBAL_CHANNELS, GlobalDecoder
from rssr_training.networks.diffusion.local_decoder import LocalDecoder
from rssr_training.networks.diffusion.shortcut import Shortcut
from rssr_training.networks.diffusion.subpixel import SubpixelInput, SubpixelOutput


class Cfm(nn.Module):
    """The complementary fusion module. Its result holds the local channels, then the global ones."""

    def __init__(self, local_channels: int, global_channels: int) -> None:
        super().__init__()
        channels = local_channels + global_channels
        self.w_l = nn.Conv2d(local_channels, local_channels, 1)
        self.w_g = nn.Conv2d(global_channels, global_channels, 1)
        self.w_1, self.w_2 = nn.Conv2d(channels, channels, 1), nn.Conv2d(channels, channels, 1)

    def forward(self, f_l: Tensor, f_g: Tensor) -> Tensor:
        """Fuse the local features `f_l` and the global features `f_g`."""
        f_fusion = torch.cat([self.w_l(f_l), self.w_g(f_g)], 1)  # Eqs. 14-15
        return f_fusion + self.w_2(F.relu(self.w_1(f_fusion), inplace=True))  # Eq. 16


class Blend(nn.Module):
    """Eq. 9. Both heads are linear, so one convolution applies them with the weights alpha and 1 - alpha."""

    def __init__(self, local_channels: int, global_channels: int) -> None:
        super().__init__()
        self.sizes = local_channels, global_channels
        self.logit = nn.Parameter(torch.ones(1))
        self.heads = SubpixelOutput(local_channels + global_channels)

    @property
    def alpha(self) -> Tensor:
        """The weight of the local head."""
        return self.logit.sigmoid()

    def forward(self, fused: Tensor, scale: int) -> Tensor:
        """Map the `fused` features to the subpixel channels of `scale`."""
        weights = torch.cat([self.alpha.expand(self.sizes[0]), (1 - self.alpha).expand(self.sizes[1])])
        return F.conv2d(fused, self.heads.get_kernels(scale) * weights[:, None, None])


class Denoiser(nn.Module):
    """Estimates the clean residual from the state and, by time-wise recursion, the previous estimate."""

    def __init__(self, channels: int, condition_size: int, lgdf: bool) -> None:
        super().__init__()
        self.state, self.previous = SubpixelInput(channels), SubpixelInput(channels)
        self.injection = Injection(condition_size + TIME_EMBEDDING_SIZE, channels)
        self.local_decoder = LocalDecoder(channels)
        self.global_decoder = GlobalDecoder(channels) if lgdf else None
        self.cfm = Cfm(channels, GLOBAL_CHANNELS) if lgdf else None
        self.head = Blend(channels, GLOBAL_CHANNELS) if lgdf else SubpixelOutput(channels)
        self.shortcut = Shortcut(channels + lgdf * GLOBAL_CHANNELS)

    def forward(
        self,
        state: Tensor,
        previous: Tensor,
        features: Tensor,
        relative_contrast: Tensor,
        noise_level: Tensor,
        condition: Tensor,
        scale: int,
    ) -> Tensor:
        """Run one step. `features` and `relative_contrast` come from a Guide; `noise_level` is (batch, 1)."""
        f_0 = (
            features
            + self.state(state * relative_contrast, scale)
            + self.previous(previous * relative_contrast, scale)
        )
        f_0 = self.injection(f_0, torch.cat([embed_noise_level(noise_level), condition], 1))
        decoded = self.local_decoder(f_0)
        if self.cfm and self.global_decoder:
            decoded = self.cfm(decoded, self.global_decoder(f_0))
        return self.head(decoded, scale) + self.shortcut(state, relative_contrast, decoded, scale)
