"""Position-keyed noise, the diffusion process and sample statistics."""

import numpy as np
import pytest

from rssr.core.diffusion import add_noise, get_noise_schedule, reverse_step
from rssr.core.noise import generate_gaussian_noise
from rssr.inference.assembly import compute_mean_and_std

KEY = (2**63 - 1, 0, 1, 2)


def test_noise_depends_on_position_and_not_on_window():
    full_noise = generate_gaussian_noise(KEY, 9, range(-20, 30), range(-7, 40))
    np.testing.assert_allclose(
        generate_gaussian_noise(KEY, 9, range(-3, 5), range(11, 40)), full_noise[:, 17:25, 18:], atol=1e-6
    )


def test_noise_is_standard_normal():
    noise = generate_gaussian_noise(KEY, 4, range(-200, 200), range(2**20, 2**20 + 400))
    assert noise.dtype == np.float32
    assert [np.mean(noise**power) for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.03)


def test_noise_is_uncorrelated_across_keys_channels_and_neighbors():
    keys = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]
    channels = [
        channel for key in keys for channel in generate_gaussian_noise(key, 3, range(200), range(200))
    ]
    channels += [np.roll(channels[0], 1, 0), np.roll(channels[0], 1, 1), channels[0].T]
    assert (
        np.abs(np.corrcoef([channel.ravel() for channel in channels]) - np.eye(len(channels))).max() < 0.025
    )


def test_noise_schedule_has_same_range_for_any_step_count():
    assert get_noise_schedule(1, 0.25) == [1]
    assert get_noise_schedule(3, 0.25) == [1, 0.5, 0.25]
    assert get_noise_schedule(5, 0.25)[::2] == [1, 0.5, 0.25]


def test_reverse_step_with_true_residual_matches_forward_process():
    first, second = np.random.default_rng(0).normal(size=(2, 200_000))
    state = reverse_step(add_noise(3.0, first, 0.8, kappa=2), 3.0, second, 0.8, 0.25, kappa=2)
    assert (state.mean(), state.std()) == pytest.approx((0.75 * 3, 2 * 0.25**0.5), abs=0.01)


def test_running_mean_and_std_match_numpy():
    samples = np.random.default_rng(0).normal(1000, 1, (5, 2, 6, 4)).astype(np.float32)
    strips = [(band, rows) for band in range(2) for rows in (slice(0, 4), slice(4, 6))]
    mean, deviation = compute_mean_and_std(
        ([(*strip, sample[strip]) for strip in strips] for sample in samples), (2, 6, 4), samples.dtype
    )
    np.testing.assert_allclose(mean, samples.mean(0), atol=1e-3)
    np.testing.assert_allclose(deviation, samples.std(0, ddof=1), atol=1e-3)
