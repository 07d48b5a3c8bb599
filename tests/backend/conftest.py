"""Fixtures of the backend tests. Each test runs in its own temporary working directory."""

import pytest

from rssr.inference import devices, graphs, list_bundles, probe
from rssr.pipeline import device_choice, device_trial


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def simulated_cuda(monkeypatch):
    """Make "cuda" a device whose graphs run on the CPU. Yield its output filters, by precision."""
    filters, open_graph = {}, graphs.open_graph

    def open_on_cpu(bundle, name, device, constants):
        graph = open_graph(bundle, name, "cpu", constants)
        if device == "cuda" and (apply_filter := filters.get(name.removesuffix(".onnx").split("_")[-1])):
            run_graph = graph.run
            graph.run = lambda inputs: [apply_filter(output) for output in run_graph(inputs)]
        return graph

    monkeypatch.setattr(graphs, "open_graph", open_on_cpu)
    monkeypatch.setattr(devices, "find_provider", {"cpu": "CPU", "cuda": "CUDA"}.get)
    monkeypatch.setattr(devices, "initialize_cuda", lambda: None)
    monkeypatch.setattr(device_choice, "run_trial", lambda request, _: device_trial.measure_device(request))
    monkeypatch.setattr(device_trial, "_MAX_CORE_PX", 32)
    monkeypatch.setattr(probe, "_FLOAT16_CORE_PX", 64)
    caches = (devices._find_device_failure, probe.find_float16_failure)
    for cache in caches:
        cache.cache_clear()
    yield filters
    for cache in caches:
        cache.cache_clear()


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning"))


@pytest.fixture
def stochastic_model():
    return next(bundle.manifest.name for bundle in list_bundles() if bundle.manifest.sampler)
