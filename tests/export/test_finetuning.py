import numpy as np
import pytest
from rasterio.transform import Affine
from scipy import ndimage

import rssr
from rssr.core.resampling import downsample_average
from rssr.inference import load_bundle
from rssr_export.finetuning import cli, finetune
from rssr_export.finetuning.coregistration import read_pair_samples
from rssr_export.finetuning.holdout import is_improvement
from rssr_export.finetuning.samples import Sample, split_train_validation
from rssr_training.engine.optimizer import OptimizerConfig

from ..rasters import write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def get_transform(pixel_size_m, x_offset_m=0):
    """Return a transform whose origin is `x_offset_m` east of the default 10 m grid's."""
    return Affine(pixel_size_m, 0, 500_000 + x_offset_m, 0, -pixel_size_m, 4_000_000)


def make_random_field(size_px, sigma_px, seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size_px, size_px)), sigma_px)
    return (field / field.std()).astype(np.float32)[None]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def run_finetune(*args):
    cli.main(list(map(str, args)))


@pytest.mark.slow
def test_finetuning_improves_validation_and_unseen_imagery_of_the_same_kind(tmp_path, capsys):
    train_path, test_path = (
        write_raster(tmp_path / name, np.round(3 * make_random_field(192, 12, seed)) * 50 + 1000)
        for seed, name in enumerate(["train.tif", "test.tif"])
    )
    output_directory = tmp_path / "my terraces"
    run_finetune(train_path, "-o", output_directory, "--scale", 2, "--steps", 30)
    manifest, base_manifest = load_bundle(output_directory).manifest, load_bundle("fast").manifest
    assert (manifest.name, manifest.scales) == ("my_terraces", (2,))
    assert manifest.training.steps == base_manifest.training.steps + 30
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("x2 sensor"))
    before, after, change = map(float, row.split()[2:])
    assert after == pytest.approx(manifest.scores_db["x2 sensor, per band"], abs=0.006)
    assert change == pytest.approx(after - before, abs=0.011)
    report = rssr.check(test_path, models=["fast", output_directory])
    gains_db = {model_report.model: model_report.gain_db for model_report in report.models}
    assert gains_db[str(output_directory)] > gains_db["fast"] + 0.1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my terraces", "test.tif", "train.tif"]


@pytest.mark.slow
def test_finetuning_on_pairs_learns_their_degradation(tmp_path):
    def degrade(image):
        """Downsample with a horizontal ghosting kernel, unlike any blur in the training mix."""
        kernel = [0.2, 0, 0.6, 0, 0.2]
        return ndimage.convolve1d(downsample_average(image, 2), kernel, axis=2).astype(np.float32)

    train_image, test_image = (100 + 30 * make_random_field(256, 2, seed) for seed in (0, 1))
    low_res_path = write_raster(tmp_path / "low.tif", degrade(train_image))
    high_res_path = write_raster(tmp_path / "high.tif", 3 * train_image + 7, transform=get_transform(5))
    run_finetune("--pairs", low_res_path, high_res_path, "-o", tmp_path / "new", "--steps", 30)
    before, after = (
        compute_rms(rssr.upscale_array(degrade(test_image), model=model) - test_image)
        for model in ("fast", tmp_path / "new")
    )
    assert 20 * np.log10(before / after) > 0.3


@pytest.mark.slow
def test_run_without_improvement_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(finetune, "_OPTIMIZER", OptimizerConfig(muon_lr=0, adam_lr=0))
    path = write_raster(tmp_path / "train.tif", make_random_field(96, 1))
    with pytest.raises(SystemExit, match="not better than fast, so nothing was written"):
        run_finetune(path, "-o", tmp_path / "new", "--scale", 2, "--minutes", 1e-4)
    output = capsys.readouterr().out
    assert "Trained for 1 steps" in output
    assert output.split()[-1] in ("+0.00", "-0.00")
    assert list(tmp_path.iterdir()) == [path]


def test_improvement_needs_a_mean_gain_and_no_large_regression():
    before = {"x2": 1.0, "x4": 1.0}
    assert is_improvement(before, {"x2": 1.2, "x4": 0.95})
    assert not is_improvement(before, {"x2": 2.0, "x4": 0.8})
    assert not is_improvement(before, {"x2": 1.01, "x4": 1.01})


@pytest.mark.parametrize(("count", "height", "width"), [(1, 200, 90), (2, 64, 128), (12, 40, 40)])
def test_validation_set_is_a_quarter_and_disjoint_from_the_training_set(count, height, width):
    pixel_ids = np.arange(count * height * width).reshape(count, 1, height, width)
    train_ids, validation_ids = (
        np.concatenate([sample.high_res.ravel() for sample in subset])
        for subset in split_train_validation([*map(Sample, pixel_ids)])
    )
    assert sorted([*train_ids, *validation_ids]) == list(range(pixel_ids.size))
    assert validation_ids.size == pixel_ids.size / 4


@pytest.mark.parametrize("error_m", [0, 4, -10])
def test_high_res_raster_is_resampled_registered_and_converted_to_low_res_units(tmp_path, error_m):
    image = 100 + 30 * make_random_field(600, 8)
    low_res_path = write_raster(tmp_path / "low.tif", downsample_average(image, 5))
    transform = get_transform(2, 200 + error_m)
    high_res_path = write_raster(tmp_path / "high.tif", 40 * image[:, :, 100:] - 9, transform=transform)
    (sample,) = read_pair_samples(low_res_path, high_res_path, 2, None)
    assert sample.scale == 2
    assert 90 <= sample.low_res.shape[2] <= 100
    assert compute_rms(downsample_average(sample.high_res, 2) - sample.low_res) < 1.2  # 7 for a 4 m shift


def test_pair_without_crs_excludes_the_nodata_of_both_rasters(tmp_path):
    high_res = 100 + 10 * make_random_field(256, 4)
    low_res = downsample_average(high_res, 2)
    low_res[:, :20], high_res[:, :, :60] = -9999, -9999
    paths = (
        write_raster(tmp_path / f"{index}.tif", pixels, crs=None, nodata=-9999)
        for index, pixels in enumerate([low_res, high_res])
    )
    (sample,) = read_pair_samples(*paths, 2, None)
    assert sample.low_res.shape[1] == 108
    assert 95 <= sample.low_res.shape[2] <= 98
    assert compute_rms(downsample_average(sample.high_res, 2) - sample.low_res) < 0.01


@pytest.mark.parametrize(
    ("high_res", "transform", "message"),
    [
        (make_random_field(256, 3, seed=5), get_transform(5), "No matching features"),
        (make_random_field(256, 3), get_transform(5, 30), "No matching features"),
        (make_random_field(256, 3), get_transform(5, 9000), "overlap .* is less than"),
        (make_random_field(256, 3), get_transform(8), "too low for x2"),
        (make_random_field(256, 3).repeat(2, 0), get_transform(5), "have 1 and 2 bands"),
    ],
)
def test_mismatched_pair_is_rejected(tmp_path, high_res, transform, message):
    low_res_path = write_raster(tmp_path / "low.tif", downsample_average(make_random_field(256, 3), 2))
    high_res_path = write_raster(tmp_path / "high.tif", high_res, transform=transform)
    with pytest.raises(rssr.RssrError, match=message):
        read_pair_samples(low_res_path, high_res_path, 2, None)


@pytest.mark.parametrize(
    ("size_px", "options", "message"),
    [
        (40, [], "too little imagery"),
        (96, ["--name", "a b"], "Invalid --name 'a b'"),
        (96, ["--minutes", 0], "must be positive; got --minutes=0"),
        (96, ["--model", "diffusion"], "stochastic model cannot be fine-tuned"),
        (96, ["--model", "network.onnx"], "ONNX file cannot be fine-tuned"),
        (96, ["-o", "."], "already exists"),
        (96, ["-o", load_bundle("fast").directory, "--overwrite"], "is the pretrained model"),
    ],
)
def test_invalid_arguments_are_rejected_before_training(tmp_path, monkeypatch, size_px, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(finetune, "Trainer")
    with pytest.raises(SystemExit, match=message):
        run_finetune(write_raster("train.tif", make_random_field(size_px, 1)), "-o", "new", *options)
