"""Partitioned output: GeoTIFFs that are each complete or absent, under a VRT that is written last."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from rssr.core.fusion import FusionAnalysis
from rssr.core.raster_info import BandRole
from rssr.core.scene import SceneAnalysis
from rssr.core.statistics import BandAccumulator
from rssr.core.windows import PixelBounds
from rssr.errors import RssrError
from rssr.io.atomic import OutputFile, commit_outputs, remove_stale_temp_directories, stage_output
from rssr.io.cutline import Cutline
from rssr.io.locks import LockHeldError, hold_lock
from rssr.io.mosaic import write_mosaic
from rssr.io.reader import DatasetSource
from rssr.io.writer import OutputSpec, read_statistics
from rssr.options import Options
from rssr.version import __version__

PARTITION_PX = 2048
_FORMAT = 1
_KEYED_FILE = re.compile(r"([0-9a-f]{12})(\.json|_\d+_\d+\.tif(\.aux\.xml|\.ovr)?)")
# The options that KEY.json stores under their own names. The others do not affect pixels, or are
# stored in resolved form.
_STORED_OPTIONS = ("scale", "bands", "input_range", "data_range", "sharpness", "steps", "seed", "samples")


@dataclass(frozen=True)
class Partition:
    """One window of the source, and the files that it is written to."""

    window: PixelBounds
    output: OutputSpec

    def is_complete(self) -> bool:
        """Return whether all files of the partition exist."""
        return all(file.path.exists() for file in self.output.files)


class PartitionStore:
    """The partitions of one job, in the directory NAME.parts beside NAME.vrt.

    Every file name starts with the job's key, so that jobs cannot mix. KEY.json holds the job's identity
    (everything that determines its pixels) and its scene and fusion analyses.

    Args:
        source: The raster.
        area: The source pixels to upscale.
        options: The job's options.
        model_digest: The hash of the job's model.
        precision: The resolved precision.
        output: The VRT files.
        cutline: The job's cutline, if any.
    """

    def __init__(
        self,
        source: DatasetSource,
        area: PixelBounds,
        options: Options,
        model_digest: str,
        precision: str,
        output: OutputSpec,
        cutline: Cutline | None = None,
    ) -> None:
        self._source, self._area, self._scale, self._output = source, area, options.scale, output
        self._fingerprint = source.get_fingerprint()
        stored_options = {name: getattr(options, name) for name in _STORED_OPTIONS}
        if cutline:
            stored_options["cutline"] = cutline.compute_digest()
        identity = {
            "format": _FORMAT,
            "source": self._fingerprint,
            "model": model_digest,
            "area": area,
            "part_px": PARTITION_PX,
            "options": {**stored_options, "cog": output.cog, "precision": precision},
        }
        # The fingerprint omits some files, such as the tiles of a tile index. Older records lack this key.
        identity["files"] = output.result.source_snapshot.compute_digest()
        identity_text = json.dumps(identity, sort_keys=True)
        self._identity = json.loads(identity_text)
        directory = _get_directory(output.result)
        # A key is looked up by identity, so a job resumes whichever version of RSSR derived its key.
        stored_keys = (
            path.stem for path in sorted(directory.glob("*.json")) if self._has_same_identity(path, precision)
        )
        self._key = next(stored_keys, hashlib.sha256(identity_text.encode()).hexdigest()[:12])
        self._record_path = directory / f"{self._key}.json"
        self._partitions = [
            self._create_partition(window) for window in area.split(PARTITION_PX, PARTITION_PX)
        ]

    @contextmanager
    def lock(self) -> Iterator[PartitionStore]:
        """Create and lock the directories. The other methods need this lock.

        Raises:
            RssrError: Another run has the lock, or a directory holds an input or another job's partitions.
        """
        with ExitStack() as locks:
            for file in self._output.files:
                locks.enter_context(self._lock_directory(file))
            yield self

    def list_pending(self) -> list[Partition]:
        """Return the partitions that are not yet written."""
        return [partition for partition in self._partitions if not partition.is_complete()]

    def has_analysis(self) -> bool:
        """Return whether `save_analysis` was called for this job, by any run."""
        return self._record_path.exists()

    def find_started_device(self) -> str | None:
        """Return the device on which this job was started in any precision, or None. It needs no lock."""
        for path in sorted(self._record_path.parent.glob("*.json")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(path.read_text("utf-8"))
                precision = record["options"]["precision"]
                if self._has_same_identity(path, precision):
                    # Older records lack the key. In them, "auto" gave float16 only on CUDA.
                    return str(record.get("device", "cuda" if precision == "float16" else "cpu"))
        return None

    def save_analysis(
        self, analysis: SceneAnalysis | None, fusion: FusionAnalysis | None, device: str
    ) -> None:
        """Write KEY.json, so that every later run uses the same `analysis`, `fusion` and `device`."""
        record = {**self._identity, "rssr": __version__, "survey": analysis and analysis.to_json()}
        record["device"] = device
        if fusion:
            record["fusion"] = fusion.to_json()
        with stage_output(self._record_path) as path:
            path.write_text(json.dumps(record, indent=1), "utf-8")
            commit_outputs((path, OutputFile(self._record_path)))

    def load_analysis(self) -> tuple[SceneAnalysis | None, FusionAnalysis | None]:
        """Return the saved analyses. Raises RssrError if KEY.json is damaged or has a newer format."""
        try:
            record = json.loads(self._record_path.read_text("utf-8"))
            if record["format"] != _FORMAT:
                raise ValueError(f"unknown format {record['format']!r}")
            analysis = None if record["survey"] is None else SceneAnalysis.from_json(record["survey"])
            return analysis, FusionAnalysis.from_json(record["fusion"]) if "fusion" in record else None
        except (ValueError, KeyError, TypeError) as error:
            raise RssrError(
                f"The job record is damaged or in a newer format: {self._record_path}. Delete its directory "
                "to start again."
            ) from error

    def commit(self) -> list[BandAccumulator]:
        """Write the VRTs, delete other jobs' partitions, and return the statistics of all partitions.

        Raises:
            RssrError: The source changed during the job, or a VRT cannot be written.
        """
        if self._source.get_fingerprint() != self._fingerprint:
            raise RssrError(
                f"The source changed during the job: {self._source.name}. Run it again with --overwrite."
            )
        statistics = (read_statistics(partition.output.result.path) for partition in self._partitions)
        totals = [reduce(BandAccumulator.merge, band_sums) for band_sums in zip(*statistics)]
        with ExitStack() as directories:
            files = [
                (directories.enter_context(stage_output(file.path)), file) for file in self._output.files
            ]
            for index, (path, _) in enumerate(files):
                windows = {
                    partition.output.files[index].path: partition.window.relative_to(self._area)
                    for partition in self._partitions
                }
                write_mosaic(path, windows, self._scale)
            commit_outputs(*reversed(files))
        for file in self._output.files:
            for path in self._list_other_job_files(file):
                path.unlink()
        return totals

    def _has_same_identity(self, record_path: Path, precision: str) -> bool:
        if not _KEYED_FILE.fullmatch(record_path.name):
            return False
        try:
            record = {"files": self._identity["files"], **json.loads(record_path.read_text("utf-8"))}
            # An older version may have interpolated a band that holds classes.
            image_count = len(self._source.raster_info.get_band_indexes(BandRole.IMAGE))
            has_same_roles = (
                not record["survey"] or len(SceneAnalysis.from_json(record["survey"]).noise) == image_count
            )
            identity = {**self._identity, "options": {**self._identity["options"], "precision": precision}}
            return has_same_roles and all(record[key] == value for key, value in identity.items())
        except (ValueError, KeyError, TypeError):
            return False

    def _create_partition(self, window: PixelBounds) -> Partition:
        offset = window.relative_to(self._area)
        name = f"{self._key}_{offset.top // PARTITION_PX:04}_{offset.left // PARTITION_PX:04}.tif"
        result, *others = (
            OutputFile(_get_directory(file) / name, overwrite=True) for file in self._output.files
        )
        return Partition(window, OutputSpec(result, others[0] if others else None, self._output.cog))

    def _list_other_job_files(self, mosaic: OutputFile) -> list[Path]:
        matches = ((path, _KEYED_FILE.fullmatch(path.name)) for path in _get_directory(mosaic).iterdir())
        return [path for path, match in matches if match and match[1] != self._key]

    @contextmanager
    def _lock_directory(self, mosaic: OutputFile) -> Iterator[None]:
        directory = _get_directory(mosaic)
        if any(directory.resolve() in path.parents for path in mosaic.protected_paths):
            raise RssrError(
                f"The partition directory holds an input, which is never overwritten: {directory}. Choose "
                "another output."
            )
        directory.mkdir(parents=True, exist_ok=True)
        lock = ExitStack()
        try:
            lock.enter_context(hold_lock(directory / ".lock"))
        except LockHeldError:
            raise RssrError(
                f"The output is being written by another run: {mosaic.path}. Wait for it to finish."
            ) from None
        with lock:
            if self._list_other_job_files(mosaic) and not mosaic.overwrite:
                raise RssrError(
                    "The directory holds partitions made from another source, model, options or area: "
                    f"{directory}. Repeat the original command to resume it, or pass --overwrite to start "
                    "again."
                )
            remove_stale_temp_directories(directory)
            yield
            remove_stale_temp_directories(directory)  # Those of workers that were killed.


def _get_directory(mosaic: OutputFile) -> Path:
    return mosaic.path.with_suffix(".parts")
