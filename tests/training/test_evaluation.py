import csv
import re

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import rssr
from rssr.core.resampling import downsample_average, upsample_bicubic
from rssr_training.data.degradation import Degradation
from rssr_training.data.presets import PRESET_GROUPS, PRESETS
from rssr_training.evaluation import cli
from rssr_training.evaluation.metrics import METRICS, compute_psnr
from rssr_training.evaluation.references import ReferenceImage
from rssr_training.evaluation.registration import estimate_offset
from rssr_training.evaluation.true_pairs import TruePair, match_raster_paths
from rssr_training.losses import lpips

from ..rasters import make_urban_image, write_raster

# From an independent implementation of the protocol, in the order of each group's presets.
BICUBIC_PSNR_DB = {
    "resisc45": "29.16 28.66 27.53 26.53 27.23 26.30 30.75 30.24 29.03 27.86 33.74 32.82 30.82 29.20",
    "ucmerced": "26.59 26.05 24.84 23.78 24.66 24.47 28.37 27.81 26.48 25.20 31.57 30.59 28.44 26.66",
    "naip": "26.56 24.04 33.17 28.99",
    "sentinel2": "36.11 34.05 41.20 37.97",
}


def run_evaluate(output_directory, *args):
    """Run rssr-evaluate, and return the rows of its CSV."""
    cli.main([*map(str, args), "--csv", str(output_directory / "scores.csv"), "--overwrite"])
    with (output_directory / "scores.csv").open() as file:
        return list(csv.DictReader(file))


def compute_metric(name, result, reference):
    return METRICS[name].compute(result, reference, 2)


def shift_exactly(image, offset):
    """Translate each band by the (row, column) `offset`, in the Fourier domain."""
    return np.fft.ifftn(ndimage.fourier_shift(np.fft.fftn(image), (0, *offset))).real


def write_pair(set_directory, low_res, high_res, **low_res_profile):
    for name, pixels, profile in (("lr", low_res, low_res_profile), ("hr", high_res, {})):
        (set_directory / name).mkdir(parents=True, exist_ok=True)
        write_raster(set_directory / name / "a.tif", pixels.astype(np.float32), **profile)


@pytest.fixture(scope="module")
def noisy_image():
    pixels = make_urban_image() + np.random.default_rng(0).normal(0, 2, (192, 192))
    return np.pad(pixels, [(0, 0), (4, 4), (4, 4)], mode="symmetric")


@pytest.mark.quality
@pytest.mark.parametrize(
    ("name", "group"),
    [("resisc45", "standard"), ("ucmerced", "standard"), ("naip", "short"), ("sentinel2", "short")],
)
def test_bicubic_psnr_matches_an_independent_implementation(shared_data, tmp_path, name, group):
    rows = run_evaluate(tmp_path, shared_data / "data/test" / name, "--conditions", group)
    actual = [float(row["psnr"]) for row in rows if row["image"] == "mean"]
    assert actual == pytest.approx(list(map(float, BICUBIC_PSNR_DB[name].split())), abs=0.03)


@pytest.mark.quality
def test_fast_beats_bicubic_on_every_set_of_real_pairs(shared_data, tmp_path):
    rows = run_evaluate(tmp_path, "--pairs", shared_data / "data/test/pairs", "--models", "fast")
    gains_db = {
        x["condition"]: float(x["gain_db"]) for x in rows if (x["model"], x["image"]) == ("fast", "mean")
    }
    min_gains_db = {"landsat_pan_x2": 1.17, "landsat_s2_x3": 1.12, "oli2msi_x4": 0.63, "s2_pnoa_x4": 0.29}
    assert all(gains_db[name] >= minimum for name, minimum in min_gains_db.items()), gains_db


def test_table_csv_and_comparison_image_match_the_api(sample_raster_directory, tmp_path, capsys):
    options = ["--conditions", "x3-s1.6", "--limit", 2, "--precision", "int8", "--sheet", tmp_path / "a.png"]
    rows = run_evaluate(tmp_path, sample_raster_directory, "--models", "fast", *options)
    scores = {(row["model"], row["image"]): float(row["psnr"]) for row in rows}
    reference = ReferenceImage.from_pixels("0.tif", make_urban_image())
    result = rssr.upscale_array(reference.create_low_res(PRESETS["x3 s1.6"]), scale=3, precision="int8")
    assert scores["fast", "0.tif"] == pytest.approx(compute_psnr(result, reference.pixels, 3), abs=1e-4)
    expected_mean = (scores["fast", "0.tif"] + scores["fast", "1.tif"]) / 2
    assert scores["fast", "mean"] == pytest.approx(expected_mean, abs=1e-3)
    gain_db = scores["fast", "mean"] - scores["bicubic", "mean"]
    assert gain_db > 2
    table = re.sub(" +", " ", capsys.readouterr().out)
    assert f"| x3 s1.6 | {scores['bicubic', 'mean']:.2f} | {gain_db:+.2f} |" in table
    cells = np.split(np.asarray(Image.open(tmp_path / "a.png"), float)[22:310, :], [292, 584], axis=1)
    bicubic_error, model_error = (np.abs(cell[:, :288] - cells[2]).mean() for cell in cells[:2])
    assert 0 < model_error < 0.8 * bicubic_error


def test_real_images_are_upscaled_without_degradation(sample_raster_directory, tmp_path):
    options = ["--real", 2, "--models", "fast", "--metrics", "detail"]
    rows = run_evaluate(tmp_path, sample_raster_directory / "0.tif", *options)
    detail = {row["model"]: float(row["detail"]) for row in rows}
    result = rssr.upscale_array(make_urban_image())
    assert detail["fast"] == pytest.approx(compute_metric("detail", result, result), rel=1e-4)
    assert detail["fast"] > detail["bicubic"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--conditions", "x5-clean"], "Unknown condition 'x5 clean'"),
        (["--real", "2", "--metrics", "psnr"], "needs a reference image"),
        (["--models", "absent"], "absent"),
        (["--csv", "0.tif", "--overwrite"], "is an input"),
        (["--limit", "0"], "--limit must be positive; got 0"),
        (["--pairs"], "No pair set found"),
        (["--pairs", "--real", "2"], "do not apply to true pairs"),
    ],
)
def test_invalid_arguments_exit_with_a_message(sample_raster_directory, monkeypatch, options, message):
    monkeypatch.chdir(sample_raster_directory)
    with pytest.raises(SystemExit, match=message):
        cli.main([".", *options])


@pytest.mark.parametrize("offset", [(0, 0), (0.4, -0.3), (-1.75, 2.5)])
def test_registration_recovers_a_subpixel_offset(offset):
    image = make_urban_image().astype(float)
    upsampled = upsample_bicubic(downsample_average(image, 2), 2)
    actual = estimate_offset([(upsampled, 40 * shift_exactly(image, offset) - 9)], 2, "pair")
    assert actual == pytest.approx(offset, abs=0.05)


def test_alignment_removes_shift_gain_offset_and_band_mix_but_not_errors():
    image = ndimage.gaussian_filter(make_urban_image().astype(float), (0, 1, 1))
    target = np.tensordot([20, 50, 5], shift_exactly(image, (1.3, -0.6)), 1)[None] + 900
    low_res = downsample_average(image, 2)
    infrared = np.random.default_rng(0).normal(size=(1, 192, 192))
    results = {"exact": np.concatenate([image, infrared]), "bicubic": upsample_bicubic(low_res, 2)}
    aligned = TruePair(low_res, target, 2).align_results(results, results["bicubic"], "pair")
    errors = {name: np.std((x - target)[:, 16:-16, 16:-16]) / target.std() for name, x in aligned.items()}
    assert errors["exact"] < 0.01 and errors["bicubic"] > 4 * errors["exact"]


def test_pair_gain_is_independent_of_registration_and_radiometry(tmp_path):
    image = make_urban_image().astype(float)
    low_res = downsample_average(ndimage.gaussian_filter(image, (0, 1, 1)), 3)
    # A fractional shift would also resample the outputs, which smooths their errors.
    panchromatic = 40 * shift_exactly(image, (2, -1)).mean(axis=0, keepdims=True) + 900
    write_pair(tmp_path / "pairs/aligned", low_res, image)
    write_pair(tmp_path / "pairs/shifted", low_res, panchromatic)
    options = ["--models", "fast", "--sheet", tmp_path / "a.png"]
    rows = run_evaluate(tmp_path, "--pairs", tmp_path / "pairs", *options)
    gains_db = {
        x["condition"]: float(x["gain_db"]) for x in rows if (x["model"], x["image"]) == ("fast", "mean")
    }
    assert gains_db["aligned"] > 1
    assert gains_db["shifted"] == pytest.approx(gains_db["aligned"], abs=0.1)
    assert gains_db["mean"] == pytest.approx((gains_db["aligned"] + gains_db["shifted"]) / 2, abs=1e-4)
    single_set_rows = run_evaluate(tmp_path, "--pairs", tmp_path / "pairs/aligned")
    assert {row["condition"] for row in single_set_rows} == {"aligned"}


@pytest.mark.parametrize(
    ("high_res", "low_res_profile", "message"),
    [
        (make_urban_image(seed=1), {}, "No matching features"),
        (make_urban_image()[:, :190], {}, "size ratio of a pair must be one of"),
        (make_urban_image(), {"nodata": 90}, "must have no nodata"),
    ],
)
def test_invalid_pair_is_rejected(tmp_path, high_res, low_res_profile, message):
    write_pair(tmp_path, downsample_average(make_urban_image(), 2), high_res, **low_res_profile)
    with pytest.raises(SystemExit, match=message):
        cli.main(["--pairs", str(tmp_path)])


def test_rasters_are_paired_by_name_without_extension(tmp_path):
    low, high = tmp_path / "low", tmp_path / "high"
    for path in (low / "a.tif", low / "b.tif", high / "a.tiff", high / "b.tif"):
        path.parent.mkdir(exist_ok=True)
        write_raster(path, np.ones((1, 8, 8), np.uint8))
    expected = [(low / "a.tif", high / "a.tiff"), (low / "b.tif", high / "b.tif")]
    assert match_raster_paths(low, high) == expected
    (high / "b.tif").rename(high / "a.tif")
    with pytest.raises(rssr.RssrError, match="Two rasters have the same name"):
        match_raster_paths(low, high)
    (high / "a.tif").unlink()
    with pytest.raises(rssr.RssrError, match=r"No matching raster for .*b\.tif"):
        match_raster_paths(low, high)


def test_preset_groups_match_the_papers():
    counts = [len(PRESET_GROUPS[name]) for name in ("standard", "table2", "table4", "strengths")]
    assert counts == [14, 9, 24, 3]
    assert PRESETS["x4 k6 n15"] == (4, Degradation((1.1, 3.1), 144, 15))
    assert PRESETS["x2 strong"] == (2, Degradation((1.8, 1.8), noise_std=15, jpeg_quality=70))


def test_noise_is_relative_to_the_peak_and_deterministic():
    reference = ReferenceImage.from_pixels("a", np.full((4, 256, 256), 5000, np.uint16))
    low_res = reference.create_low_res(PRESETS["x4 aniso n5"])
    assert low_res.std() == pytest.approx(5 / 255 * 10_000, rel=0.03)
    assert np.array_equal(low_res, reference.create_low_res(PRESETS["x4 aniso n5"]))


def test_simple_metrics_match_analytic_values():
    constant = np.full((4, 20, 20), 100.0)
    assert compute_metric("psnr", constant + 2.55, constant) == pytest.approx(40)
    assert compute_metric("rmse", constant[:3] + 2, constant[:3]) == pytest.approx(2 * 219.859 / 256)
    assert compute_metric("sam", constant[:2] * [[[3]], [[0]]], constant[:2]) == pytest.approx(45)
    assert compute_metric("sam", constant[:1], constant[:1]) is None
    assert compute_metric("detail", constant + 3 * (-1) ** np.arange(20), constant) == pytest.approx(6)


def test_ssim_and_vif_are_one_for_the_reference_and_decrease_with_blur(noisy_image):
    pytest.importorskip("skimage")
    constant = np.full((1, 30, 30), 100.0)
    expected_ssim = (1e4 + 2.55**2) / (1.25e4 + 2.55**2)
    assert compute_metric("ssim", constant / 2, constant) == pytest.approx(expected_ssim)
    for name in ("ssim", "vif"):
        images = (ndimage.gaussian_filter(noisy_image, (0, sigma, sigma)) for sigma in (0, 1, 2))
        scores = [compute_metric(name, image, noisy_image) for image in images]
        assert scores[0] == pytest.approx(1, abs=1e-4)
        assert 0.1 < scores[2] < scores[1] - 0.05 < 0.9


@pytest.mark.parametrize(("name", "threshold"), [("brisque", 25), ("niqe", 6)])
def test_no_reference_scores_increase_with_blur_and_noise(name, threshold):
    pytest.importorskip("brisque")
    original = pytest.importorskip("skimage.data").astronaut().transpose(2, 0, 1)[:, :388, :388].astype(float)
    noisy = original + np.random.default_rng(0).normal(0, 25, original.shape[1:])
    images = original, ndimage.gaussian_filter(original, (0, 2, 2)), noisy
    original_score, *degraded_scores = (compute_metric(name, image, image) for image in images)
    assert original_score < threshold < min(degraded_scores)


def test_lpips_matches_torchmetrics_on_the_same_network(noisy_image, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # torchmetrics's weights have an old format.
    from torchmetrics.functional.image import lpips as library

    torch.manual_seed(0)
    network = lpips.VggFeatures().eval()
    for layer in network.features:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    monkeypatch.setattr(lpips, "load_pretrained_vgg", lambda: network)
    monkeypatch.setattr(library, "_get_tv_model_features", lambda *_, **__: network.features)
    reference = noisy_image[:, :52, :52].clip(0, 255)
    result = ndimage.gaussian_filter(reference, (0, 1, 1))
    pair = (torch.tensor(image[None, :, 2:-2, 2:-2] / 255).float() for image in (result, reference))
    expected = library.learned_perceptual_image_patch_similarity(*pair, "vgg", normalize=True).item()
    assert compute_metric("lpips", result, reference) == pytest.approx(expected, rel=1e-3)
    assert expected > 0.005
