"""Fixtures shared by the training tests."""

import pytest
import torch

from rssr_training.data.dataset import WeightedImageDataset, read_training_images
from rssr_training.losses.lpips import VggFeatures


@pytest.fixture(scope="session")
def images(sample_raster_directory):
    return WeightedImageDataset([(read_training_images(sample_raster_directory), 1)])


@pytest.fixture
def random_vgg(monkeypatch):
    """Replace the pretrained VGG-16, which needs a download, with a random one."""
    torch.manual_seed(0)
    vgg = VggFeatures().requires_grad_(False)
    monkeypatch.setattr("rssr_training.losses.lpips.load_training_vgg", lambda device: vgg)
