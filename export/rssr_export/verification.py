"""Check that a bundle's graphs match their PyTorch network, and that its stated halo is large enough."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from rssr.analysis import analyze_scene
from rssr.core.normalization import normalize_bands
from rssr.core.resampling import Image, center_crop
from rssr.core.scene import SceneAnalysis
from rssr.errors import RssrError
from rssr.inference import Bundle, DiffusionPredictor, FeedForwardPredictor
from rssr.options import SamplingOptions
from rssr_export.graphs.diffusion import build_stages
from rssr_training.networks.base import Network
from rssr_training.networks.diffusion import Diffusion

# The maximum RMS difference from PyTorch, relative to the RMS of its output. The backend checks float16 on
# the GPU that runs it.
_RELATIVE_TOLERANCES = {"float32": 2e-3, "int8": 0.25}
_ABSOLUTE_TOLERANCE = 1e-3
_EMBEDDING_TOLERANCE = 0.01


@torch.no_grad()
def verify_bundle(bundle: Bundle, network: Network) -> None:
    """Run `bundle` in the backend at each of its scales, and compare it with `network`.

    Raises:
        RssrError: A graph differs from PyTorch, or its output depends on pixels beyond the halo.
    """
    for scale in bundle.manifest.scales:
        if isinstance(network, Diffusion):
            _verify_diffusion(bundle, network, scale)
        else:
            _verify_feedforward(bundle, network, scale)


def generate_test_image(band_count: int, height: int, width: int) -> Image:
    """Return blurred random blocks with noise, correlated across bands. The left third is constant."""
    rng = np.random.default_rng(0)
    # Blocks of equal size would be detected as an upsampled image, which the backend only interpolates.
    rows, columns = ((rng.random(size) < 0.17).cumsum() for size in (height, width))
    blocks = gaussian_filter(rng.normal(size=(height + 1, width + 1))[rows][:, columns], 0.5)
    image = (blocks + rng.normal(0, 0.03, (band_count, height, width))).astype(np.float32)
    image[..., : width // 3] = 0
    return image


def _verify_feedforward(bundle: Bundle, network: Network, scale: int) -> None:
    size_px = 2 * network.halo_px + 31
    for band_count in range(1, bundle.manifest.bands_per_pass + 1):
        image = generate_test_image(band_count, size_px, size_px + 6)
        analysis, tile = _verify_encoder(bundle, network, image, scale)
        restoration = network.restore(torch.from_numpy(tile)[None], torch.tensor(analysis.embeddings), scale)
        for precision in _RELATIVE_TOLERANCES:
            predictor = FeedForwardPredictor(bundle, analysis, scale, "cpu", precision)
            (prediction,) = predictor.predict(tile, 0, (0, 0))
            for actual, expected in zip(prediction.apply_gain(), restoration, strict=True):
                _compare_outputs(actual, expected, precision, f"{precision} x{scale} restorer")
    _verify_feedforward_halo(bundle, analysis, scale)


def _verify_feedforward_halo(bundle: Bundle, analysis: SceneAnalysis, scale: int) -> None:
    """Replace every pixel beyond the halo of the center pixel, whose output must stay bit-identical."""
    halo_px = bundle.manifest.halo_px
    predictor = FeedForwardPredictor(bundle, analysis, scale, "cpu", "float32")
    tile = generate_test_image(len(analysis.band_means), 4 * halo_px + 65, 4 * halo_px + 65)
    modified_tile = np.random.default_rng(1).normal(0, 1e3, tile.shape).astype(np.float32)
    center_crop(modified_tile, 1, 1, halo_px)[...] = center_crop(tile, 1, 1, halo_px)
    predictions = (next(predictor.predict(image, 0, (0, 0))).apply_gain() for image in (tile, modified_tile))
    for expected, actual in zip(*predictions, strict=True):
        cropped_px = (tile.shape[-1] - expected.shape[-1]) // 2
        if cropped_px > halo_px or not np.array_equal(center_crop(expected, 1, 1), center_crop(actual, 1, 1)):
            raise _create_halo_error(halo_px, scale)


def _verify_diffusion(bundle: Bundle, network: Diffusion, scale: int) -> None:
    analysis, _ = _verify_encoder(bundle, network, generate_test_image(3, 64, 70), scale)
    predictor = DiffusionPredictor(bundle, analysis, scale, "cpu", "float32", SamplingOptions(steps=2))
    alignment_px = predictor.alignment_px
    for name, stage in build_stages(network, scale).items():
        inputs = stage.create_example_inputs(2 * alignment_px, alignment_px)
        expected_outputs = stage.forward(*inputs.values(), torch.tensor(analysis.embeddings))
        outputs = getattr(predictor.get_stages(0), name).run({key: x.numpy() for key, x in inputs.items()})
        for actual, expected in zip(outputs, expected_outputs, strict=True):
            _compare_outputs(actual, expected, "float32", f"x{scale} {name}")
    # A window that is sampled from its own halo must equal that window of a larger sample.
    tile = generate_test_image(3, *[3 * alignment_px + 2 * predictor.halo_px] * 2)
    center = np.s_[..., alignment_px:-alignment_px, alignment_px:-alignment_px]
    (full,) = predictor.predict(tile, 0, (0, 0))
    (window,) = predictor.predict(tile[center], 0, (alignment_px, alignment_px))
    if not np.allclose(window.residual, full.residual[center], rtol=0, atol=1e-4):
        raise _create_halo_error(predictor.halo_px, scale)


def _verify_encoder(
    bundle: Bundle, network: Network, image: Image, scale: int
) -> tuple[SceneAnalysis, Image]:
    """Compare the embeddings of `image`. Return the backend's analysis, and `image` normalized by it."""
    analysis = analyze_scene(image[None], bundle, scale)
    tile = normalize_bands(image, np.array(analysis.band_means), np.array(analysis.band_scales))
    expected = network.encode_images(torch.from_numpy(tile)[None], scale).embedding.numpy()
    if not np.allclose(analysis.embeddings, expected, atol=_EMBEDDING_TOLERANCE):
        raise RssrError(
            f"The encoder graph differs from PyTorch at x{scale}, by up to "
            f"{np.abs(analysis.embeddings - expected).max():.3g}. Nothing was written."
        )
    return analysis, tile


def _compare_outputs(actual: Image, expected: torch.Tensor, precision: str, graph_name: str) -> None:
    error = _compute_rms(actual.ravel() - expected.numpy().ravel())
    tolerance = _RELATIVE_TOLERANCES[precision] * _compute_rms(expected.numpy()) + _ABSOLUTE_TOLERANCE
    if not error <= tolerance:
        raise RssrError(
            f"The {graph_name} graph differs from PyTorch: the RMS error is {error:.3g}, and the tolerance "
            f"is {tolerance:.3g}. Nothing was written."
        )


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _create_halo_error(halo_px: int, scale: int) -> RssrError:
    return RssrError(
        f"The x{scale} output depends on pixels beyond the halo of {halo_px} px, so tiles would have seams. "
        "Nothing was written. Increase the network's halo_px."
    )
