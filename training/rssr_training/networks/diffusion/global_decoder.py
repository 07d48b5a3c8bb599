"""The global decoder D_G (Eqs. 12-13): a Transformer in each window of WINDOW_PX low-resolution pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WINDOW_PX = 16
GLOBAL_CHANNELS = 16
_PATCH_PX = 4
_TOKENS_PER_SIDE = WINDOW_PX // _PATCH_PX
_WIDTH, _HEAD_COUNT, _BLOCK_COUNT = 64, 2, 2


class Msa(nn.Module):
    """Multi-head self-attention over (windows, tokens, width)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.w_qkv, self.w_o = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, z: Tensor) -> Tensor:
        """Attend between all tokens of each window of `z`."""
        q, k, v = self.w_qkv(z).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).float().unbind()
        with torch.autocast(z.device.type, enabled=False):
            attended = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
        return self.w_o(attended.transpose(1, 2).flatten(2))


class TransformerBlock(nn.Module):
    """Pre-norm self-attention with a residual connection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.msa = nn.LayerNorm(width), Msa(width, heads)

    def forward(self, z: Tensor) -> Tensor:
        """Transform the tokens `z`, of shape (windows, tokens, width)."""
        return self.msa(self.norm(z)) + z  # Eq. 13


class GlobalDecoder(nn.Module):
    """Windowed attention over features whose height and width are multiples of WINDOW_PX."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.patch_embed = nn.Conv2d(channels, _WIDTH, _PATCH_PX, stride=_PATCH_PX)
        self.positions = nn.Parameter(0.1 * torch.randn(_TOKENS_PER_SIDE * _TOKENS_PER_SIDE, _WIDTH))
        self.blocks = nn.Sequential(*(TransformerBlock(_WIDTH, _HEAD_COUNT) for _ in range(_BLOCK_COUNT)))
        self.unembed = nn.Linear(_WIDTH, _PATCH_PX * _PATCH_PX * GLOBAL_CHANNELS)

    def forward(self, f_0: Tensor) -> Tensor:
        """Map `f_0` to GLOBAL_CHANNELS channels of the same height and width."""
        tokens = F.relu(self.patch_embed(f_0)).permute(0, 2, 3, 1)
        batch_size, window_rows, window_columns = (
            len(tokens),
            tokens.shape[1] // _TOKENS_PER_SIDE,
            tokens.shape[2] // _TOKENS_PER_SIDE,
        )
        windows = tokens.reshape(
            batch_size * window_rows, _TOKENS_PER_SIDE, window_columns, _TOKENS_PER_SIDE, _WIDTH
        ).transpose(1, 2)
        z = self.blocks(windows.reshape(-1, _TOKENS_PER_SIDE * _TOKENS_PER_SIDE, _WIDTH) + self.positions)
        patches = self.unembed(z).reshape(
            batch_size * window_rows, window_columns, _TOKENS_PER_SIDE, _TOKENS_PER_SIDE, _PATCH_PX, -1
        )
        pixels = patches.permute(0, 2, 4, 1, 3, 5).reshape(
            batch_size, window_rows * WINDOW_PX, -1, GLOBAL_CHANNELS
        )
        return pixels.permute(0, 3, 1, 2)
