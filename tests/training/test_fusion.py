"""Training of the `fusion` network, and its agreement with the backend."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from rssr.analysis import analyze_fusion
from rssr.assessment.fusion import fuse_arrays
from rssr.core.grids import GridSource
from rssr.errors import RssrError
from rssr.io import wrap_array
from rssr_training.cli import main
from rssr_training.fusion.checkpoint import load_fusion_checkpoint, load_pretrained_fusion
from rssr_training.fusion.linear_stage import Resampler, resample, run_linear_stage
from rssr_training.fusion.recipe import FusionRecipe

from ..rasters import make_urban_image, write_raster


@torch.no_grad()
def test_training_pipeline_matches_the_backend():
    pixels = torch.tensor(make_urban_image(side_px=160)[None], dtype=torch.float32) + 100
    guides, reference = functional.pad(pixels[:, :2], (0, 0, 0, 0, 0, 2)), pixels[:, 2:]
    resampler, offset_index = Resampler(2, 160, torch.device("cpu")), torch.zeros(1, 2, dtype=torch.long)
    coarse = resample(reference, resampler.get_matrices(torch.tensor([0.3]), offset_index)[0])
    arrays = pixels[0, :2].numpy(), coarse[0].numpy()
    grids = [
        GridSource(wrap_array(array, None, None), ratio) for array, ratio in zip(arrays, (1, 2), strict=True)
    ]
    geometry = torch.tensor([[analyze_fusion(grids).grids[1].blur, 0, 0]])

    batch = run_linear_stage(
        guides, coarse, reference, resampler.get_matrices(geometry[:, 0], offset_index), geometry
    )
    branch = load_pretrained_fusion("fusion").build_network()["x2"]
    correction = branch(branch.compute_features(batch.inputs))
    error = functional.pixel_shuffle(correction - batch.correction, 2)[0, 0].numpy() * batch.deviation.item()

    difference = fuse_arrays(*arrays, 2) - reference[0].numpy() - error
    assert difference[:, 30:-30, 30:-30].std() < 0.1 * error.std()


@pytest.mark.parametrize("overrides", [{"x3.steps": 1}, {"x2.steps": -1}, {"x4.channel_count": "wide"}])
def test_invalid_recipe_override_is_rejected_by_name(overrides):
    with pytest.raises(RssrError, match=next(iter(overrides))):
        FusionRecipe().apply_overrides(overrides)


@pytest.mark.slow
def test_command_trains_every_branch_and_resumes(tmp_path):
    image = make_urban_image()
    bands = np.concatenate([image, 255 - image[:1] // 2 - image[1:2] // 2, image // 2, 255 - image])
    raster = write_raster(tmp_path / "scene.tif", bands.repeat(2, 1).repeat(2, 2))
    arguments = ["fusion", "--data", str(raster), "--val", str(raster), "-o", str(tmp_path / "run"), "--set"]
    sizes = [
        f"{name}.{setting}"
        for name in ("sentinel2", "x2", "x4")
        for setting in ("batch_size=1", "steps_per_batch=2", "steps=2")
    ]
    main([*arguments, *sizes])
    first = load_fusion_checkpoint(tmp_path / "run/last.pt")
    main([*arguments, "x4.steps=3"])
    second = load_fusion_checkpoint(tmp_path / "run/last.pt")

    assert first.steps == {"sentinel2": 2, "x2": 2, "x4": 2}
    assert second.steps == first.steps | {"x4": 3}
    assert first.state_dict["sentinel2.output.weight"].abs().max() > 0
    assert first.state_dict["x2.output.weight"].abs().max() > 0
    assert torch.equal(first.state_dict["x2.output.weight"], second.state_dict["x2.output.weight"])
    assert not torch.equal(first.state_dict["x4.output.weight"], second.state_dict["x4.output.weight"])
