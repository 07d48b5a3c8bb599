"""The plot of a run's training losses and validation gains."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def plot_training_curves(history: list[dict[str, Any]], path: Path) -> None:
    """Plot a checkpoint's `history` to the image file `path`."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    panels = {"losses": "Training loss", "gains_db": "Validation gain over bicubic (dB)"}
    for axes, (key, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name in dict.fromkeys(name for entry in history for name in entry[key]):
            entries = [entry for entry in history if name in entry[key]]
            axes.plot(
                [entry["step"] for entry in entries],
                [entry[key][name] for entry in entries],
                ".-",
                label=name,
            )
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)
