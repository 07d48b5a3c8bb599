"""Training steps that a CUDA graph can capture and replay."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rssr_training.data.batches import BatchDataset
from rssr_training.data.loader import iterate_batches
from rssr_training.engine.cuda_graph import ConstantCache, CudaGraphStep
from rssr_training.engine.factory import build_network
from rssr_training.engine.optimizer import CombinedOptimizer
from rssr_training.engine.recipe import apply_overrides
from rssr_training.engine.recipes import RECIPES


def make_recipe(name):
    return apply_overrides(
        RECIPES[name],
        {"data": {"batch_size": 2, "encoder_only_batch_size": 0, "patch_px": 32, "scales": [2]}},
    )


class HostTransferRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.name() in ("aten::_local_scalar_dense", "aten::lift_fresh", "aten::nonzero"):
            self.operators.append(function.name())
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "name", ["fast", *(pytest.param(name, marks=pytest.mark.slow) for name in ("gdrnet", "diffusion"))]
)
def test_second_step_makes_no_host_transfer(images, random_vgg, name):
    recipe = make_recipe(name)
    network, batch = build_network(recipe), BatchDataset(images, recipe.data, 0)[0]
    optimizer = CombinedOptimizer(network, recipe.optimizer)
    first, second = HostTransferRecorder(), HostTransferRecorder()
    with ConstantCache():
        for recorder in (first, second):
            with recorder:
                optimizer.step(sum(network.compute_losses(batch, 0.5, torch.Generator()).values()))
    assert first.operators and not second.operators


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_replayed_steps_match_eager_steps(images):
    recipe, device = make_recipe("fast"), torch.device("cuda")

    def iterate_losses(use_cuda_graph):
        torch.manual_seed(0)
        network, generator = build_network(recipe).to(device), torch.Generator(device)
        optimizer = CombinedOptimizer(network, recipe.optimizer)

        def run_step(batch):
            loss = sum(network.compute_losses(batch, 0, generator).values())
            optimizer.step(loss)
            return {"loss": loss.detach(), "noise": torch.rand((), generator=generator, device=device)}

        train_step = CudaGraphStep(run_step, lambda: None, generator) if use_cuda_graph else run_step
        for step, batch in enumerate(
            iterate_batches(BatchDataset(images, recipe.data, 0), range(12), 0, device)
        ):
            generator.manual_seed(step)
            optimizer.set_learning_rate(step, 0)
            yield from (value.item() for value in train_step(batch).values())

    assert list(iterate_losses(True)) == pytest.approx(list(iterate_losses(False)), abs=0.01)
