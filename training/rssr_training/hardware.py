"""Capabilities of the training device."""

from functools import cache

import torch


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively; emulation is many times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
