"""An untrained diffusion model, exported once at one scale, and run by the backend."""

import json
import shutil
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import rssr
from rssr.analysis import analyze_scene
from rssr.core.dihedral import DihedralTransform
from rssr.core.noise import generate_gaussian_noise
from rssr.errors import RssrError
from rssr.inference import DiffusionPredictor, FeedForwardPredictor, load_bundle
from rssr.options import SamplingOptions
from rssr_export import bundle_writer, cli
from rssr_export.verification import generate_test_image, verify_bundle
from rssr_training.engine.factory import create_checkpoint, load_network, load_pretrained
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES
from rssr_training.image_ops import crop, crop_like, upsample_bicubic

from ..rasters import make_urban_image, read_pixels

pytestmark = pytest.mark.slow
SCALE = 3


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    directory = tmp_path_factory.mktemp("diffusion")
    recipe = apply_overrides(RECIPES["diffusion"], {"network": {"channels": 16, "steps": 2, "base": "fast"}})
    stored_recipe = apply_overrides(recipe, {"network": {"base": "other", "base_weights": "deleted.pt"}})
    replace(create_checkpoint(recipe, []), recipe=stored_recipe).save(directory / "last.pt")
    with pytest.MonkeyPatch.context() as patch:
        # The feed-forward export tests run this timing, which takes many seconds for a diffusion model.
        patch.setattr(bundle_writer, "measure_core_seconds_per_megapixel", lambda _: 100.0)
        cli.main([str(directory / "last.pt"), "-o", str(directory / "new"), "--base", "fast", "--scale", "3"])
    return load_bundle(directory / "new")


@pytest.fixture
def pixels():
    return make_urban_image()[:, :40, :52].astype(np.float32)


@pytest.fixture
def upscale(bundle):
    return partial(rssr.upscale_array, scale=SCALE, model=bundle.directory)


def create_predictor(bundle, band_count, sampling):
    analysis = analyze_scene(generate_test_image(band_count, 64, 64)[None], bundle, SCALE)
    return DiffusionPredictor(bundle, analysis, SCALE, "cpu", "float32", sampling), analysis


def test_output_is_determined_by_seed_and_steps(upscale, pixels):
    default_output = upscale(pixels)
    np.testing.assert_array_equal(upscale(pixels, seed=0, steps=2), default_output)
    for settings in ({"seed": 1}, {"steps": 1}, {"steps": 3}):
        assert np.abs(upscale(pixels, **settings) - default_output).mean() > 0.02


@pytest.mark.parametrize("steps", [1, 4])
def test_output_is_independent_of_tile_size_and_window(bundle, sample_raster_directory, tmp_path, steps):
    def upscale_and_read(**settings):
        source, output = sample_raster_directory / "0.tif", tmp_path / "out.tif"
        settings |= {"scale": SCALE, "steps": steps, "seed": 7, "overwrite": True}
        rssr.upscale(source, output, model=bundle.directory, **settings)
        return read_pixels(output).astype(int)

    single_tile = upscale_and_read(window=(0, 0, 64, 48))
    expected_window = single_tile[:, 21 * SCALE : 41 * SCALE, 37 * SCALE : 60 * SCALE]
    for actual, expected in (
        (upscale_and_read(window=(0, 0, 64, 48), tile=32), single_tile),
        (upscale_and_read(window=(37, 21, 23, 20), tile=16), expected_window),
    ):
        assert np.abs(actual - expected).max() <= 1 and np.mean(actual != expected) < 1e-3


def test_constant_region_and_band_stay_constant_with_zero_uncertainty(upscale, pixels):
    pixels = np.pad(pixels, [(0, 0), (0, 0), (0, 60)], constant_values=70)
    pixels[2] = 9
    uncertainty = np.empty((3, 40 * SCALE, 112 * SCALE), np.float32)
    result, constant_region = upscale(pixels, samples=2, uncertainty=uncertainty), np.s_[:2, :, -30 * SCALE :]
    assert np.abs(result[constant_region] - 70).max() < 0.01 and uncertainty[constant_region].max() < 0.01
    assert (result[2] == 9).all() and not uncertainty[2].any()
    assert uncertainty[:2, :, : 50 * SCALE].mean() > 0.1


def test_samples_are_averaged_and_uncertainty_is_in_source_units(upscale, pixels):
    pixels = 100 * pixels + 20_000
    uncertainty = np.empty((3, 40 * SCALE, 52 * SCALE), np.float32)
    first_sample, mean = upscale(pixels), upscale(pixels, samples=2, uncertainty=uncertainty)
    np.testing.assert_allclose(uncertainty, np.sqrt(2) * np.abs(first_sample - mean), atol=0.05)
    assert uncertainty.mean() > 10


def test_six_band_output_is_independent_of_units(upscale, pixels):
    pixels = np.concatenate([pixels, pixels[:, ::-1]]).astype(np.float64) + 500
    np.testing.assert_allclose((upscale(pixels * 1e-3 + 4) - 4) * 1e3, upscale(pixels), atol=0.05)


@torch.no_grad()
def test_sampler_matches_pytorch_for_the_same_noise(bundle, monkeypatch):
    """With one step, the backend's attention windows do not shift, and so match PyTorch's."""
    network = load_network(load_pretrained(bundle.directory))
    predictor, analysis = create_predictor(bundle, 3, SamplingOptions(steps=1, seed=8))
    tile = generate_test_image(3, *[16 + 2 * predictor.halo_px] * 2)
    # The backend alone fades texture out in flat regions.
    monkeypatch.setattr("rssr.inference.constraints.compute_fade", lambda measure, *_: np.ones_like(measure))
    (prediction,) = predictor.predict(tile, 0, (32, 48))

    base_predictor = FeedForwardPredictor(bundle.base, analysis.base, SCALE, "cpu", "float32")
    base, residual = map(torch.from_numpy, next(base_predictor.predict(tile, 0, (0, 0))).apply_gain())
    window = torch.empty(64, 64)
    residual = crop_like(residual, window)
    base_output = (
        crop_like(F.pixel_unshuffle(upsample_bicubic(base[:, None], SCALE), SCALE), window) + residual
    )
    base_output = F.pad(base_output.flatten(0, 1), (0, 0, 0, 0, 0, 9))[None]
    noise = [generate_gaussian_noise((8, 0, 0, band), 9, range(8, 72), range(24, 88)) for band in range(4)]
    noise = torch.from_numpy(np.concatenate(noise))[None]
    monkeypatch.setattr("rssr_training.networks.diffusion.model._sample_noise", lambda *_: noise)
    image = crop_like(torch.from_numpy(tile), window)[None]
    conditioning = network.build_conditioning(image, base_output, torch.tensor(analysis.embeddings), SCALE)
    expected = residual + network.sample(conditioning, 1, None).reshape(4, 9, 64, 64)[:3]
    actual = torch.from_numpy(prediction.residual)
    torch.testing.assert_close(crop(actual, 7), crop(expected, 24), atol=1e-3, rtol=0)


@pytest.mark.parametrize("index", range(8))
def test_dihedral_transform_commutes_with_pixel_unshuffle(index):
    transform, image = DihedralTransform.from_index(index), torch.randn(2, 1, 4 * SCALE, 5 * SCALE)
    subpixels = F.pixel_unshuffle(image, SCALE).numpy()
    expected = F.pixel_unshuffle(torch.tensor(transform.apply(image.numpy()).copy()), SCALE)
    np.testing.assert_array_equal(transform.apply(subpixels), expected)
    np.testing.assert_array_equal(transform.inverse.apply(transform.apply(subpixels)), subpixels)


def test_eight_samples_differ_without_noise_and_keep_the_input_orientation(upscale, pixels, monkeypatch):
    monkeypatch.setattr(
        "rssr.inference.diffusion.generate_gaussian_noise", lambda *args: 0 * generate_gaussian_noise(*args)
    )
    pixels[:, :, 12:] = 70
    samples = np.stack([upscale(pixels, seed=seed, steps=1) for seed in range(8)])
    assert all(np.abs(first - second).max() > 0.1 for first, second in combinations(samples, 2))
    assert np.abs(samples[..., -10 * SCALE :] - 70).max() < 0.01
    np.testing.assert_allclose(upscale(pixels, samples=8, steps=1), samples.mean(0), atol=0.01)


def test_each_state_follows_the_reverse_process(bundle, monkeypatch):
    predictor, _ = create_predictor(bundle, 1, SamplingOptions(steps=2))
    step_graph, calls = predictor.get_stages(0).step, []
    run_step = step_graph.run
    monkeypatch.setattr(step_graph, "run", lambda inputs: calls.append(deepcopy(inputs)) or run_step(inputs))
    list(predictor.predict(generate_test_image(1, *[16 + 2 * predictor.halo_px] * 2), 0, (0, 0)))
    (first, second), interior = calls, np.s_[0, :9, 8:-8, 8:-8]
    estimate = run_step(first)[0][interior]
    noise = generate_gaussian_noise((0, 0, 1, 0), 9, range(-24, 40), range(-24, 40))
    level, kappa = bundle.manifest.sampler.min_noise_level, bundle.manifest.sampler.kappa
    expected = level * first["state"][interior] + (1 - level) * estimate
    expected += kappa * np.sqrt(level * (1 - level)) * noise
    assert [first["level"].item(), second["level"].item()] == pytest.approx([1, level])
    np.testing.assert_array_equal(second["previous"][0, :9], estimate)
    np.testing.assert_allclose(second["state"][0, :9], expected, atol=1e-5)


def test_cpu_strips_match_a_single_gpu_pass(bundle, monkeypatch):
    monkeypatch.setattr("rssr.inference.diffusion._STRIP_PX", 48)
    predictor, _ = create_predictor(bundle, 1, SamplingOptions(steps=1))
    tile = generate_test_image(1, 64 + 2 * predictor.halo_px, 16 + 2 * predictor.halo_px)
    (in_strips,) = predictor.predict(tile, 0, (0, 0))
    monkeypatch.setattr(predictor, "_device", "cuda")  # The graphs are already open, and stay on the CPU.
    (single_pass,) = predictor.predict(tile, 0, (0, 0))
    np.testing.assert_allclose(in_strips.residual, single_pass.residual, atol=1e-5)


def test_more_than_max_steps_is_rejected(upscale, pixels):
    with pytest.raises(RssrError, match=r"1 to 12"):
        upscale(pixels, steps=13)


def test_manifest_names_the_base_model_and_no_path_of_the_run(bundle):
    assert bundle.base.manifest.name == "fast"
    assert "deleted.pt" not in (bundle.directory / "manifest.json").read_text()


@pytest.mark.parametrize("change", [{"base": None}, {"sampler": {"steps": 4}}])
def test_invalid_manifest_is_rejected(bundle, tmp_path, change):
    manifest_path = shutil.copytree(bundle.directory, tmp_path / "copy") / "manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | change))
    with pytest.raises(RssrError, match=r"manifest\.json"):
        load_bundle(manifest_path)


def test_verification_detects_a_small_halo_and_different_weights(bundle):
    network = load_network(load_pretrained(bundle.directory))
    sampler = replace(bundle.manifest.sampler, guide_halo_px=0, correction_halo_px=0)
    with pytest.raises(RssrError, match="beyond the halo"):
        verify_bundle(replace(bundle, manifest=replace(bundle.manifest, sampler=sampler)), network)
    network.denoiser.head.logit.data += 1
    with pytest.raises(RssrError, match="step graph differs"):
        verify_bundle(bundle, network)
