"""Named degradations for validation and evaluation."""

from typing import NamedTuple

from rssr_training.data.degradation import Degradation


class DegradationPreset(NamedTuple):
    """A degradation and the scale at which it applies."""

    scale: int
    degradation: Degradation


def _build_isotropic_presets(scale: int, *sigmas_px: float) -> dict[str, DegradationPreset]:
    return {
        f"x{scale} s{sigma_px}" if sigma_px else f"x{scale} clean": DegradationPreset(
            scale, Degradation((sigma_px, sigma_px))
        )
        for sigma_px in sigmas_px
    }


def _build_severity_presets(scale: int) -> dict[str, DegradationPreset]:
    """Return the diffusion paper's three levels. Blur is given at x4, and is proportional to `scale`."""
    levels = {"weak": (1.2, 2, None), "medium": (2.4, 8, 90), "strong": (3.6, 15, 70)}
    return {
        f"x{scale} {level}": DegradationPreset(
            scale, Degradation((sigma_px * scale / 4,) * 2, noise_std=noise_std, jpeg_quality=quality)
        )
        for level, (sigma_px, noise_std, quality) in levels.items()
    }


# The GDRNet paper's Table 4: two standard deviations and an angle.
_KERNELS = (
    (0.15, 2.5, 0),
    (0.6, 1.5, 18),
    (1.7, 3, 60),
    (1.2, 2.4, 90),
    (1.3, 3.2, 120),
    (1.1, 3.1, 144),
    (3.6, 2.9, 60),
    (3.8, 3.8, 180),
)
_TABLE_2 = (
    _build_isotropic_presets(2, 0.6, 1.2, 1.8)
    | _build_isotropic_presets(3, 0.8, 1.6, 2.4)
    | _build_isotropic_presets(4, 1.2, 2.4, 3.6)
)
_TABLE_4 = {
    f"x4 k{kernel_number} n{noise_std}": DegradationPreset(
        4, Degradation((sigma_1_px, sigma_2_px), angle_deg, noise_std)
    )
    for noise_std in (0, 5, 15)
    for kernel_number, (sigma_1_px, sigma_2_px, angle_deg) in enumerate(_KERNELS, 1)
}
_STANDARD = (
    _build_isotropic_presets(4, 0, 1.2, 2.4, 3.6)
    | {"x4 aniso n5": _TABLE_4["x4 k5 n5"], "x4 aniso n15": _TABLE_4["x4 k2 n15"]}
    | _build_isotropic_presets(3, 0, 0.8, 1.6, 2.4)
    | _build_isotropic_presets(2, 0, 0.6, 1.2, 1.8)
)

# Mild optical blur and a square detector, which aliases.
_SENSOR = {
    f"x{s} sensor": DegradationPreset(s, Degradation((0.3 * s, 0.3 * s), aliasing=1)) for s in (4, 3, 2)
}

PRESETS = (
    _STANDARD
    | _TABLE_4
    | _SENSOR
    | _build_severity_presets(4)
    | _build_severity_presets(3)
    | _build_severity_presets(2)
)
PRESET_GROUPS = {
    "standard": tuple(_STANDARD),
    "short": ("x4 clean", "x4 s2.4", "x2 clean", "x2 s1.2"),
    "table2": tuple(_TABLE_2),
    "table4": tuple(_TABLE_4),
    "sensor": tuple(_SENSOR),
    "strengths": tuple(_build_severity_presets(4)),
}
