"""The training loop."""

import copy
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from rssr_training.data.batches import Batch, BatchDataset
from rssr_training.data.loader import iterate_batches
from rssr_training.engine.checkpoint import Checkpoint
from rssr_training.engine.cuda_graph import CudaGraphStep, Losses
from rssr_training.engine.curves import plot_training_curves
from rssr_training.engine.factory import load_network
from rssr_training.engine.optimizer import CombinedOptimizer
from rssr_training.engine.validation import Validation
from rssr_training.hardware import has_bfloat16

_SAVE_INTERVAL_SECONDS = 60
_EMA_INTERVAL_STEPS = 10


class Trainer:
    """Continues a run from a checkpoint, on CUDA if it is available.

    Args:
        checkpoint: The state to start from.
        dataset: The batch of each step.
        output_directory: Receives `last.pt`, and with `validation` also `best.pt`, `history.json` and
            `curves.png`.
        validation: The validation set, or None to skip validation.
        on_log: Receives one line of text after each validation.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        dataset: BatchDataset,
        output_directory: Path,
        validation: Validation | None = None,
        on_log: Callable[[str], None] | None = None,
    ) -> None:
        self._initial_checkpoint, self.recipe = checkpoint, checkpoint.recipe
        self._dataset, self._output_directory = dataset, output_directory
        self._validation, self._on_log = validation, on_log
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._ema_network = load_network(checkpoint).to(self._device)
        self._network = copy.deepcopy(self._ema_network).train()
        self._optimizer = CombinedOptimizer(self._network, self.recipe.optimizer)
        if checkpoint.state_dict:
            self._network.load_state_dict(checkpoint.state_dict)
            self._optimizer.load_state_dict(checkpoint.optimizer_state)
        self.step, self._seconds = checkpoint.step, checkpoint.seconds
        self._history = list(checkpoint.history)
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        self._generator = torch.Generator(self._device)
        self._start_time, self._last_save_seconds = 0.0, self._seconds
        self._step_function: Callable[[Batch], Losses] = self._train_step
        if self._device.type == "cuda":
            self._step_function = CudaGraphStep(
                self._train_step, lambda: self._network.get_training_phase(self.progress), self._generator
            )
        output_directory.mkdir(parents=True, exist_ok=True)

    @property
    def progress(self) -> float:
        """The completed fraction of the run, by steps or by time, whichever is greater."""
        time_fraction = self._seconds / 60 / self.recipe.minutes if self.recipe.minutes else 0
        return max(self.step / self.recipe.steps, time_fraction)

    # TensorFloat-32 is too imprecise for the spectra and the deblurring filter.
    @torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)
    def run(self, worker_count: int = 0, until_step: int | None = None) -> Checkpoint:
        """Train to the end of the recipe, and return the saved checkpoint.

        Args:
            worker_count: The number of processes that build batches; 0 builds them in this process.
            until_step: A step at which to stop early, without changing the schedule.
        """
        steps = range(self.step, min(until_step or self.recipe.steps, self.recipe.steps))
        with tqdm(total=self.recipe.steps, initial=self.step, unit="step", disable=None) as progress_bar:
            for batch in iterate_batches(self._dataset, steps, worker_count, self._device):
                if self.progress >= 1:
                    break
                self.take_step(batch)
                progress_bar.update()
        return self.save_checkpoint()

    def take_step(self, batch: Batch) -> None:
        """Train on `batch`, then validate and save if either is due."""
        self._start_time = self._start_time or time.monotonic() - self._seconds
        self._generator.manual_seed((self.recipe.seed << 32) + self.step)
        self._optimizer.set_learning_rate(self.step, self.progress)
        losses = self._step_function(batch)
        self.step += 1
        self._seconds = time.monotonic() - self._start_time
        self._update_ema()
        if self._validation:
            self._record_losses(losses)
            if self.step % self.recipe.validate_every == 0 or self.progress >= 1:
                self._validate(self._validation)
        if self._seconds - self._last_save_seconds > _SAVE_INTERVAL_SECONDS:
            self._last_save_seconds = self.save_checkpoint().seconds

    def _train_step(self, batch: Batch) -> Losses:
        use_bfloat16 = self.recipe.bfloat16 and has_bfloat16(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=use_bfloat16, cache_enabled=False):
            losses = self._network.compute_losses(batch, self.progress, self._generator)
        self._optimizer.step(torch.stack(list(losses.values())).sum())
        return {name: loss.detach() for name, loss in losses.items()}

    def _record_losses(self, losses: Losses) -> None:
        for name, loss in losses.items():
            self._losses[name].append(loss)

    @torch.no_grad()
    def _update_ema(self) -> None:
        if self.step % _EMA_INTERVAL_STEPS and self.progress < 1:
            return
        # The window is short at the start and the end of a run, when the latest weights are the best.
        window_steps = min(
            self.recipe.ema_window_steps, self.step / 20, self.step * max(1 - self.progress, 0)
        )
        weight = _EMA_INTERVAL_STEPS / max(window_steps, _EMA_INTERVAL_STEPS)
        pairs = zip(self._ema_network.state_dict().values(), self._network.state_dict().values(), strict=True)
        for average, current in pairs:
            average.lerp_(current, weight) if average.is_floating_point() else average.copy_(current)

    def _validate(self, validation: Validation) -> None:
        gains_db = validation.compute_gains_db(self._ema_network)
        mean_db = statistics.fmean(gains_db.values())
        is_best = all(mean_db > statistics.fmean(entry["gains_db"].values()) for entry in self._history)
        losses = {name: torch.stack(values).nanmean().item() for name, values in self._losses.items()}
        self._losses.clear()
        self._history.append(
            {"step": self.step, "seconds": self._seconds, "losses": losses, "gains_db": gains_db}
        )
        if is_best:
            replace(self._build_checkpoint(), state_dict={}, optimizer_state=[]).save(
                self._output_directory / "best.pt"
            )
        (self._output_directory / "history.json").write_text(json.dumps(self._history, indent=1))
        plot_training_curves(self._history, self._output_directory / "curves.png")
        preset_gains = ", ".join(f"{name} {gain:+.2f}" for name, gain in gains_db.items())
        if self._on_log:
            self._on_log(
                f"step {self.step}, {self._seconds / 60:.1f} min: "
                f"mean gain {mean_db:+.3f} dB ({preset_gains})"
            )

    def _build_checkpoint(self) -> Checkpoint:
        return replace(
            self._initial_checkpoint,
            step=self.step,
            seconds=self._seconds,
            ema_state_dict=self._ema_network.state_dict(),
            state_dict=self._network.state_dict(),
            optimizer_state=self._optimizer.state_dict(),
            history=self._history,
        )

    def save_checkpoint(self) -> Checkpoint:
        """Write `last.pt`, and return its contents."""
        checkpoint = self._build_checkpoint()
        checkpoint.save(self._output_directory / "last.pt")
        return checkpoint
