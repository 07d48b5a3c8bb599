"""Diffusion models, which refine the output of a base model.

Each sample runs three graphs: the guide, the denoising steps, and the correction. They preserve their input's
size, so each output is cropped by its graph's halo here. The guide's maps stay on a GPU, where later graphs
crop them. Each step runs on whole attention windows, and the halo decreases by half a window per step,
which shifts the windows between steps.

Much of the generated texture depends on the image rather than the noise, so the samples' standard deviation
would underestimate it. Each sample therefore uses another of the eight flips and rotations.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rssr.core.diffusion import get_noise_schedule, reverse_step
from rssr.core.dihedral import DihedralTransform
from rssr.core.noise import generate_gaussian_noise
from rssr.core.resampling import CUBIC_HALO_PX, Image, center_crop, upsample_bicubic_subpixels
from rssr.core.scene import SceneAnalysis
from rssr.core.windows import round_up
from rssr.errors import RssrError
from rssr.inference.bundle import Bundle, get_stage_file_name
from rssr.inference.constraints import CONTRAST_HALO_PX, compute_texture_weights
from rssr.inference.feedforward import FeedForwardPredictor
from rssr.inference.graphs import open_graph
from rssr.inference.low_frequency import LOW_FREQUENCY_HALO_PX
from rssr.inference.model import BundleModel, Prediction, Predictor
from rssr.inference.onnx_runtime import OnnxModel
from rssr.options import Options, SamplingOptions

_GUIDE_MAPS = ("features", "shares", "contrast", "base")
# The largest strip heights. The correction's maps are at high resolution.
_STRIP_PX, _CORRECTION_STRIP_PX = 128, 54


class DiffusionStages(NamedTuple):
    """The graphs of one band group."""

    guide: OnnxModel
    step: OnnxModel
    correction: OnnxModel


@dataclass(frozen=True)
class _Core:
    """A tile's core on the raster grid, and the transform of the images that it crops."""

    top: int
    left: int
    rows: int
    columns: int
    transform: DihedralTransform = DihedralTransform.from_index(0)

    @property
    def shape(self) -> tuple[int, int]:
        return (self.columns, self.rows) if self.transform.transpose else (self.rows, self.columns)

    def crop(self, image: Image, halo_px: int) -> Image:
        return center_crop(image, *self.shape, halo_px)

    def get_coordinate_ranges(self, halo_px: int) -> tuple[range, range]:
        rows = range(self.top - halo_px, self.top + self.rows + halo_px)
        return rows, range(self.left - halo_px, self.left + self.columns + halo_px)


class DiffusionModel(BundleModel):
    """A stochastic bundle, such as `diffusion`."""

    def validate_options(self, options: Options) -> None:
        """Reject more steps than the manifest allows."""
        manifest = self.bundle.manifest
        assert manifest.sampler is not None
        if options.steps and options.steps > (max_steps := manifest.sampler.max_steps):
            raise RssrError(
                f"The model {manifest.name} cannot take {options.steps} steps. Use 1 to {max_steps}."
            )

    def create_predictor(
        self, analysis: SceneAnalysis, scale: int, device: str, precision: str, sampling: SamplingOptions
    ) -> Predictor:
        """Return a `DiffusionPredictor`."""
        return DiffusionPredictor(self.bundle, analysis, scale, device, precision, sampling)


class DiffusionPredictor:
    """The `Predictor` of a diffusion bundle."""

    def __init__(
        self,
        bundle: Bundle,
        analysis: SceneAnalysis,
        scale: int,
        device: str,
        precision: str,
        sampling: SamplingOptions,
    ) -> None:
        manifest, sampler = bundle.manifest, bundle.manifest.sampler
        assert sampler is not None and bundle.base is not None and analysis.base is not None
        steps = sampling.steps or sampler.steps
        self._base = FeedForwardPredictor(bundle.base, analysis.base, scale, device, precision)
        self._bundle, self._analysis, self._scale, self._device = bundle, analysis, scale, device
        self._sampling, self._kappa = sampling, sampler.kappa
        self._noise_levels = get_noise_schedule(steps, sampler.min_noise_level)
        self._stages: dict[int, DiffusionStages] = {}
        self._lock = threading.Lock()

        # The halo of each stage's input, from the last stage to the first.
        self._correction_halo_px = round_up(
            LOW_FREQUENCY_HALO_PX + sampler.correction_halo_px, manifest.halo_px
        )
        self._step_halos_px = [
            self._correction_halo_px + count * manifest.halo_px for count in range(steps, 0, -1)
        ]
        self._guide_halo_px = round_up(
            self._step_halos_px[0] + sampler.guide_halo_px, self._base.alignment_px
        )
        self.halo_px = self._guide_halo_px + self._base.halo_px
        self.alignment_px = math.lcm(manifest.alignment_px, self._base.alignment_px)
        self.groups = self._base.groups

    def get_stages(self, group: int) -> DiffusionStages:
        """Return the graphs for band group `group`, which are opened on first use."""
        with self._lock:
            if group not in self._stages:
                constants = {"vector": np.array([self._analysis.embeddings[group]], np.float32)}
                files = (get_stage_file_name(stage, self._scale) for stage in DiffusionStages._fields)
                graphs = (open_graph(self._bundle, file, self._device, constants) for file in files)
                self._stages[group] = DiffusionStages(*graphs)
            return self._stages[group]

    def predict(self, tile: Image, group: int, origin: tuple[int, int]) -> Iterator[Prediction]:
        """Run the base model once, and yield its refinement for each sample."""
        core = _Core(*origin, tile.shape[1] - 2 * self.halo_px, tile.shape[2] - 2 * self.halo_px)
        base_prediction = next(self._base.predict(tile, group, origin)).apply_gain()
        base, base_residual = (core.crop(array, LOW_FREQUENCY_HALO_PX) for array in base_prediction)
        weights = self._compute_texture_weights(base_prediction, core, group)
        if not weights.any():
            yield from (Prediction(base, base_residual) for _ in range(self._sampling.samples))
            return
        inputs = {
            "image": core.crop(tile, self._guide_halo_px)[:, None],
            "y": self._assemble_base_output(base_prediction, core),
        }
        base_residual = base_residual.copy()  # This releases the base model's halo.
        del base_prediction
        for sample in range(self._sampling.samples):
            transform = DihedralTransform.from_index(self._sampling.seed + sample)
            residual = self._sample_residual(inputs, replace(core, transform=transform), group, sample)
            residual = transform.inverse.apply(
                residual.reshape(-1, self._scale**2, *residual.shape[2:])[: len(tile)]
            )
            yield Prediction(base, base_residual + weights * residual)

    def _compute_texture_weights(
        self, base_prediction: tuple[Image, Image], core: _Core, group: int
    ) -> Image:
        """Return the weight of the sampled residual, which is 0 on terrain and on water."""
        analysis, bands = self._analysis, self.groups[group]
        base, residual = (
            core.crop(array, LOW_FREQUENCY_HALO_PX + CONTRAST_HALO_PX) for array in base_prediction
        )
        noise = [analysis.noise[band] / (analysis.band_scales[band] or 1) for band in bands]
        weights = compute_texture_weights(base + residual.mean(axis=1), np.array(noise, np.float32))
        return weights * analysis.texture_weights[group] if analysis.texture_weights else weights

    def _assemble_base_output(self, base_prediction: tuple[Image, Image], core: _Core) -> Image:
        """Return y, the base model's output, as subpixel channels."""
        base, residual = base_prediction
        bicubic = upsample_bicubic_subpixels(
            core.crop(base, self._guide_halo_px + CUBIC_HALO_PX), self._scale
        )
        return core.crop(residual, self._guide_halo_px) + bicubic.swapaxes(1, 2)

    def _to_graph_input(self, channels: Image, core: _Core) -> Image:
        """Transform `channels`, pad missing bands with 0, and flatten the bands into a batch of 1."""
        missing_count = self._bundle.manifest.bands_per_pass - len(channels)
        padded = np.pad(core.transform.apply(channels), [(0, missing_count), (0, 0), (0, 0), (0, 0)])
        return padded.reshape(1, -1, *padded.shape[2:])

    def _sample_residual(self, inputs: dict[str, Image], core: _Core, group: int, sample: int) -> Image:
        """Sample one residual (Eqs. 19 and 27), with a halo of LOW_FREQUENCY_HALO_PX."""
        stages = self.get_stages(group)
        guide = self._run_guide(stages.guide, inputs, core)

        halos_px = [*self._step_halos_px, self._correction_halo_px]
        shape = (1, self._bundle.manifest.bands_per_pass * self._scale**2)
        state = np.zeros((*shape, *(side + 2 * halos_px[0] for side in core.shape)), np.float32)
        estimate = np.broadcast_to(np.float32(0), state.shape)
        for step, noise_level in enumerate(self._noise_levels):
            # Strips begin at a boundary between attention windows.
            strip_px = round_up(_choose_strip_px(core.shape[0] + 2 * halos_px[step + 1]), self.alignment_px)
            state = core.crop(state, halos_px[step])
            self._update_state(state[0], estimate[0], core, group, sample, step)
            (estimate,) = self._run_stage(
                stages.step,
                {"state": state, "previous": estimate, **{name: guide[name] for name in _GUIDE_MAPS[:2]}},
                core,
                halos_px[step : step + 2],
                strip_px,
                level=np.array([[noise_level]], np.float32),
            )
        del state
        (residual,) = self._run_stage(
            stages.correction,
            {**guide, "estimate": estimate},
            core,
            (halos_px[-1], LOW_FREQUENCY_HALO_PX),
            _CORRECTION_STRIP_PX,
        )
        return residual

    def _update_state(
        self, state: Image, estimate: Image, core: _Core, group: int, sample: int, step: int
    ) -> None:
        """Advance `state` to the input of `step` in place, one band at a time to save memory."""
        subpixel_count, bands = self._scale**2, self.groups[group]
        ranges = core.get_coordinate_ranges(self._step_halos_px[step])
        for index in range(len(state) // subpixel_count):
            channels = slice(index * subpixel_count, (index + 1) * subpixel_count)
            noise = np.zeros((), np.float32)  # For an absent band.
            if index < len(bands):
                key = (self._sampling.seed, sample, step, bands[index])
                noise = core.transform.apply(generate_gaussian_noise(key, subpixel_count, *ranges)[None])[0]
            if step:
                previous_level, level = self._noise_levels[step - 1 : step + 1]
                state[channels] = reverse_step(
                    state[channels], estimate[channels], noise, previous_level, level, self._kappa
                )
            else:
                state[channels] = self._kappa * noise

    def _run_guide(self, graph: OnnxModel, inputs: dict[str, Image], core: _Core) -> dict[str, Any]:
        maps = {name: self._to_graph_input(channels, core) for name, channels in inputs.items()}
        if self._device != "cpu":
            return dict(zip(_GUIDE_MAPS, graph.run(maps, _GUIDE_MAPS)))
        halos_px = self._guide_halo_px, self._step_halos_px[0]
        outputs = self._run_stage(
            graph, maps, core, halos_px, _choose_strip_px(core.shape[0] + 2 * halos_px[1])
        )
        # Only the correction reads the last two maps.
        outputs[2:] = [core.crop(values, self._correction_halo_px).copy() for values in outputs[2:]]
        return dict(zip(_GUIDE_MAPS, outputs))

    def _run_stage(
        self,
        graph: OnnxModel,
        maps: dict[str, Any],
        core: _Core,
        halos_px: Sequence[int],
        strip_px: int,
        **scalars: Any,
    ) -> list[Image]:
        """Run `graph` on `maps` with the first of `halos_px`, and return its outputs with the second.

        On the CPU it computes `strip_px` rows at a time, since a whole tile would take twice the memory.
        """
        input_halo_px, output_halo_px = halos_px
        maps = {
            name: core.crop(values, input_halo_px) if isinstance(values, np.ndarray) else values
            for name, values in maps.items()
        }
        if self._device != "cpu":
            return [core.crop(output, output_halo_px) for output in graph.run({**maps, **scalars})]
        rows, columns = (side + 2 * output_halo_px for side in core.shape)
        outputs: list[Image] = []
        for top in range(0, rows, strip_px):
            row_count = min(strip_px, rows - top)
            input_rows = slice(top, top + row_count + 2 * (input_halo_px - output_halo_px))
            strips = graph.run(
                {**{name: values[:, :, input_rows] for name, values in maps.items()}, **scalars}
            )
            outputs = outputs or [np.empty((*strip.shape[:2], rows, columns), np.float32) for strip in strips]
            for output, strip in zip(outputs, strips):
                output[:, :, top : top + row_count] = center_crop(strip, row_count, columns)
            del strips, strip
        return outputs


def _choose_strip_px(row_count: int) -> int:
    """Return the height of the fewest equal strips that cover `row_count` rows, up to _STRIP_PX."""
    return math.ceil(row_count / math.ceil(row_count / _STRIP_PX))
