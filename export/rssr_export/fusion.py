"""Write a `fusion` checkpoint as a bundle: trace its graphs, verify them against PyTorch, publish them."""

import hashlib
import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rssr.core.fusion import GUIDE_COUNT
from rssr.errors import RssrError
from rssr.inference import (
    FUSION_MANIFEST_FILE,
    WEIGHTS_FILE,
    Bundle,
    Manifest,
    TrainingInfo,
    get_fusion_file_name,
    load_fusion_bundle,
    open_graph,
)
from rssr.io import OutputFile, commit_outputs, stage_output
from rssr_export.graphs.quantization import build_precision_variants
from rssr_export.graphs.tracing import trace_graph
from rssr_training.fusion.checkpoint import FusionCheckpoint
from rssr_training.fusion.network import CONDITION_COUNT, BranchLayout, FusionBranch, FusionInputs

_SUMMARY = "Corrects guided fusion and pansharpening, at ratios 2 and 4"
# The largest RMS error of each precision, relative to inputs of unit variance.
_TOLERANCES = {"float32": 1e-4, "int8": 0.1}
_DYNAMIC_AXES = dict(
    zip(FusionInputs._fields, [(3, 4), (2, 3), (1, 3, 4), (1, 2, 3), (1, 2, 3), (1,)], strict=True)
)


def export_fusion_bundle(
    checkpoint: FusionCheckpoint, output_directory: Path, version: str = "1", overwrite: bool = False
) -> Manifest:
    """Write the bundle of `checkpoint` to `output_directory`, and return its manifest.

    Raises:
        RssrError: If a file exists and `overwrite` is false, or verification fails. Nothing is written.
    """
    manifest_file = OutputFile(output_directory / FUSION_MANIFEST_FILE, overwrite)
    manifest_file.validate()
    if output_directory.is_dir() and any(output_directory.iterdir()) and not manifest_file.path.exists():
        raise RssrError(f"{output_directory} is neither empty nor a fusion bundle. Choose another directory.")
    weights = {key: weight.half() for key, weight in checkpoint.state_dict.items()}
    network = replace(checkpoint, state_dict=weights).build_network().eval()
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **{key: weight.numpy() for key, weight in weights.items()})
    branches = [cast(FusionBranch, branch) for branch in network.values()]
    files = {
        WEIGHTS_FILE: archive.getvalue(),
        **dict(x for name in network for x in _trace_branch(network, name)),
    }
    manifest = Manifest(
        name="fusion",
        version=version,
        summary=_SUMMARY,
        scales=tuple(sorted({branch.layout.ratio for branch in branches})),
        bands_per_pass=1,
        halo_px=max(branch.halo_px for branch in branches),
        alignment_px=1,
        precisions=tuple(_TOLERANCES),
        core_seconds_per_megapixel=0.0,  # It only ranks the upscaling models.
        training=TrainingInfo(asdict(checkpoint.recipe), tuple(checkpoint.data), checkpoint.total_steps),
        scores_db={name: round(gain_db, 3) for name, gain_db in checkpoint.gains_db.items()},
        files={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )
    files[FUSION_MANIFEST_FILE] = manifest.to_text().encode()
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        verify_fusion_bundle(load_fusion_bundle(Path(directory)), network)
    with ExitStack() as stack:
        staged = {name: stack.enter_context(stage_output(output_directory / name)) for name in files}
        for name, path in staged.items():
            path.write_bytes(files[name])
        commit_outputs(
            *((path, OutputFile(output_directory / name, overwrite)) for name, path in staged.items())
        )
    return manifest


@torch.no_grad()
def verify_fusion_bundle(bundle: Bundle, network: nn.ModuleDict) -> None:
    """Compare each graph of `bundle` with `network`, on inputs of another shape than the traced one.

    Raises:
        RssrError: If a graph's result differs by more than its precision's tolerance.
    """
    for branch_name, module in network.items():
        branch = cast(FusionBranch, module)
        inputs = _generate_inputs(branch.layout, 45, 33)
        expected = branch.predict_correction(inputs).numpy()
        for precision, tolerance in _TOLERANCES.items():
            name = get_fusion_file_name(branch_name, precision)
            (result,) = open_graph(bundle, name, "cpu", {}).run(
                {k: x.numpy() for k, x in inputs._asdict().items()}
            )
            if not (error := np.sqrt(np.square(result - expected).mean())) <= tolerance:
                raise RssrError(f"{name} differs from PyTorch by {error:.2g}. Export another checkpoint.")


def _generate_inputs(layout: BranchLayout, height: int, width: int) -> FusionInputs:
    (ratio, band_count), generator = layout, torch.Generator().manual_seed(0)
    leading_shapes = [
        (GUIDE_COUNT, ratio**2),
        (GUIDE_COUNT,),
        (band_count, ratio**2),
        (band_count,),
        (band_count,),
    ]
    planes = [torch.randn(1, *shape, height, width, generator=generator) for shape in leading_shapes]
    return FusionInputs._make(
        [*planes, 0.5 * torch.rand(1, band_count, CONDITION_COUNT, generator=generator)]
    )


def _trace_branch(network: nn.ModuleDict, name: str) -> Iterator[tuple[str, bytes]]:
    branch = cast(FusionBranch, network[name])

    def predict_correction(*inputs: Tensor) -> tuple[Tensor]:
        return (branch.predict_correction(FusionInputs(*inputs)),)

    # A branch that corrects one band per pass takes any number of bands.
    is_joint = branch.layout.band_count > 1
    layout = branch.layout if is_joint else branch.layout._replace(band_count=3)
    inputs = _generate_inputs(layout, 31, 37)._asdict()
    axes = {key: set(values) - ({1} if is_joint else set()) for key, values in _DYNAMIC_AXES.items()}
    model = trace_graph(cast(Any, network), predict_correction, inputs, axes, ["correction"])
    variants = build_precision_variants(model)
    for precision in _TOLERANCES:
        yield get_fusion_file_name(name, precision), variants[precision].SerializeToString()
