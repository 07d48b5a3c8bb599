"""The public functions. docs/python.md is their user guide."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from rssr.analysis.patch_cache import PatchCache
from rssr.assessment.report import Report
from rssr.core.nodata import compute_valid_mask
from rssr.core.resampling import upsample_nearest
from rssr.core.scene import SceneAnalysis
from rssr.core.statistics import BandStatistics, summarize_statistics
from rssr.errors import RssrError
from rssr.inference.loader import resolve_model
from rssr.inference.precision import choose_model_precision
from rssr.io.array_input import convert_array
from rssr.io.atomic import OutputFile, translate_write_errors
from rssr.io.cutline import project_cutline
from rssr.io.georeference import find_area
from rssr.io.inputs import SourceArgument, open_input, resolve_input
from rssr.io.limits import validate_area_size, validate_free_space
from rssr.io.reader import wrap_array
from rssr.io.resolution import choose_scale
from rssr.io.snapshot import FileSnapshot
from rssr.io.vector import read_vector_layer
from rssr.io.writer import OutputSpec
from rssr.options import WindowLike
from rssr.pipeline.array_job import create_array_job
from rssr.pipeline.device_choice import choose_job_device
from rssr.pipeline.executor import write_geotiff, write_partitions
from rssr.pipeline.job import Job
from rssr.pipeline.job_source import JobSource
from rssr.pipeline.partitions import Partition, PartitionStore
from rssr.pipeline.preparation import analyze_source, resolve_job_model
from rssr.pipeline.preview_cache import CachedModel, analyze_source_once

_logger = logging.getLogger("rssr")
_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".vrt": "VRT"}


@dataclass(frozen=True)
class Result:
    """The outcome of `upscale`. The "result" JSON event has the same keys.

    Attributes:
        source: The source's name.
        destination: The output's absolute path.
        uncertainty: The uncertainty raster's absolute path, if one was written.
        model: The model's name; "fusion" at scale 1.
        device: The device that ran the model.
        scale: The upscaling factor.
        width: The output's width in pixels.
        height: The output's height in pixels.
        blur_px: The estimated blur in source pixels; None at scale 1 or without valid image pixels.
        noise: The estimated noise standard deviation of each image band, in source units.
        seconds: The elapsed time.
        measurements: How each image band differs from the source.
    """

    source: str
    destination: Path
    uncertainty: Path | None
    model: str
    device: str
    scale: int
    width: int
    height: int
    blur_px: float | None
    noise: tuple[float, ...]
    seconds: float
    measurements: tuple[BandStatistics, ...]


def _ignore_progress(fraction: float) -> None:
    pass


def upscale(
    source: SourceArgument,
    destination: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    scale: int | None = None,
    resolution: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    bands: Sequence[int | str] | None = None,
    nodata: float | None = None,
    input_range: Sequence[float] | None = None,
    data_range: Sequence[float] | None = None,
    sharpness: float = 0.0,
    steps: int | None = None,
    seed: int = 0,
    samples: int = 1,
    tile: int | None = None,
    threads: int | None = None,
    bounds: Sequence[float] | None = None,
    window: Sequence[int] | WindowLike | None = None,
    cutline: object = None,
    uncertainty: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    cog: bool = False,
    external_overviews: bool = False,
    scheduler: str | None = None,
    survey: str | os.PathLike[str] | None = None,
    keep: Collection[Path] = (),
    on_progress: Callable[[float], None] = _ignore_progress,
    on_message: Callable[[str], None] = _logger.warning,
) -> Result:
    """Upscale a raster to a GeoTIFF with the same extent, CRS, data type and units.

    Args:
        source: A path or any GDAL dataset name; a Sentinel-2 or Landsat product; a STAC item as a file,
            URL, dictionary or object with `to_dict()`; a list of rasters, whose bands are stacked; or an
            open rasterio dataset.
        destination: A .tif file, or a .vrt file for a resumable, partitioned output.
        model: The name of a bundled model, or the path of a bundle or .onnx file. Default: "fast".
        scale: 2, 3 or 4. Default: the model's smallest, which is 2 for the bundled models.
            It refers to the finest band, and 1 only fuses the coarser bands.
        resolution: The output's pixel size in CRS units, instead of `scale`.
        device: "auto", "cpu", "webgpu", "cuda" or another ONNX Runtime execution provider.
        precision: "auto" (by device and raster size), "float32", "float16" or "int8".
        bands: Band numbers from 1 or names, in output order. Default: all; of a product, the reflective ones.
        nodata: The value of invalid pixels, instead of the one that the source declares.
        input_range: The (minimum, maximum) that an .onnx model expects.
        data_range: The (minimum, maximum) of the source that is mapped to `input_range`.
        sharpness: A correction of the estimated blur, from -1 (softer) to 1 (sharper).
        steps: The sampling steps of a stochastic model. Default: the model's.
        seed: The random seed of a stochastic model.
        samples: The number of a stochastic model's samples to average.
        tile: The tile size in source pixels. It does not affect the output.
        threads: The number of tiles computed concurrently. Default: all cores.
        bounds: The area as (xmin, ymin, xmax, ymax) in the raster's CRS. Default: the whole raster.
        window: The area as (column, row, width, height) in pixels or a rasterio Window, instead of `bounds`.
        cutline: Polygons that limit the area, outside which the output is nodata: a vector file, GeoJSON
            as a dictionary, an object with `__geo_interface__`, or a list of geometries.
        uncertainty: A file for the standard deviation of the `samples`, in the format of `destination`.
        overwrite: Whether to replace existing outputs. The source's files are never replaced.
        cog: Whether to write a Cloud Optimized GeoTIFF, with overviews.
        external_overviews: Whether to write overviews to `destination` + ".ovr", which is faster than `cog`.
        scheduler: The address of a Dask scheduler that writes the partitions of a .vrt.
        survey: A patch cache file, which speeds up repeated runs on one source. With it, the process also
            keeps the latest analyses and networks in memory.
        keep: Further paths that must not be replaced.
        on_progress: Receives the completed fraction. If it raises, the run stops and leaves no partial file.
        on_message: Receives each warning. Default: the "rssr" logger.

    Returns:
        The output's properties and statistics.

    Raises:
        RssrError: An argument is invalid, or the source, model, device or destination cannot be used.
    """
    settings, start_time = dict(locals()), time.monotonic()
    if not isinstance(destination, (str, os.PathLike)):
        raise RssrError(
            f"destination has the type {type(destination).__name__}. Pass the path of a .tif or .vrt."
        )
    paths = [Path(path).absolute() for path in (destination, uncertainty) if path is not None]
    is_partitioned = _validate_output_names(paths, scheduler)
    if external_overviews and (cog or is_partitioned):
        raise RssrError("--external-overviews does not apply to --cog or to a .vrt output. Use only --cog.")
    loaded_model, options = resolve_job_model(settings, uncertainty is not None)
    layer = None if cutline is None else read_vector_layer(cutline)
    spec = resolve_input(source, options, on_message)
    with open_input(spec, on_message) as raster, translate_write_errors(paths[0]):
        if (chosen_scale := choose_scale(spec, raster, options)) != options.scale or options.resolution:
            settings.update(scale=chosen_scale, resolution=None)
            loaded_model, options = resolve_job_model(settings, uncertainty is not None)
        source_files = spec.list_files()
        protected_paths, snapshot = source_files | set(keep), FileSnapshot(source_files)
        result, *others = (OutputFile(path, overwrite, protected_paths, snapshot) for path in paths)
        output = OutputSpec(result, others[0] if others else None, cog, external_overviews)
        for file in output.files:
            file.validate()
        raster_info, area = raster.raster_info, find_area(raster.dataset, spec.name, options)
        polygons = project_cutline(layer, raster.dataset, spec.name, area) if layer else None
        area = polygons.extent.intersection(area) if polygons else area
        validate_area_size(spec.name, raster_info, area)
        job_source = JobSource(spec, raster, options, "cpu")

        def create_store(device: str) -> PartitionStore:
            precision = choose_model_precision(loaded_model.info, options.precision, device, raster_info)
            return PartitionStore(
                job_source, area, options, loaded_model.info.digest, precision, output, polygons
            )

        started_device = create_store("cpu").find_started_device() if is_partitioned else None
        choose_device = partial(
            choose_job_device, loaded_model.info, options, raster_info, area, bool(scheduler), started_device
        )
        device = _choose_job_device(choose_device, scheduler, on_message)
        if started_device not in (None, device):
            on_message(f"The job was started on {started_device}, and this run uses {device}.")
        for warning in loaded_model.list_warnings(raster_info, options):
            on_message(warning)
        job_source = replace(job_source, device=device)
        cache = PatchCache(Path(survey).absolute(), protected_paths) if survey else None

        def create_job(analysis: SceneAnalysis | None) -> Job:
            job = Job(raster_info, area, options, loaded_model, device, analysis, polygons)
            for warning in job.list_warnings():
                on_message(warning)
            return job

        if is_partitioned:
            store = create_store(device)
            with store.lock():
                pending = store.list_pending()
                pending_px = sum(partition.window.pixel_count for partition in pending)
                validate_free_space(result.path, raster_info, pending_px * options.scale**2)
                if not store.has_analysis():
                    job_source, analysis = analyze_source(job_source, area, loaded_model, cache)
                    store.save_analysis(analysis, job_source.fusion, device)
                analysis, fusion = store.load_analysis()
                job, job_source = create_job(analysis), replace(job_source, stored_fusion=fusion)
                _write_pending_partitions(job, job_source, pending, scheduler, on_progress, on_message)
                totals = store.commit()
        else:
            validate_free_space(result.path, raster_info, area.pixel_count * options.scale**2)
            if cache:
                job_source, analysis = analyze_source_once(job_source, area, loaded_model, cache)
                loaded_model = CachedModel(loaded_model.info, loaded_model)
            else:
                job_source, analysis = analyze_source(job_source, area, loaded_model, None)
            job = create_job(analysis)
            totals = write_geotiff(job, job_source, area, output, on_progress)
    on_progress(1.0)
    return Result(
        source=spec.name,
        destination=result.path,
        uncertainty=others[0].path if others else None,
        model=loaded_model.info.name if options.scale > 1 else "fusion",
        device=device,
        scale=options.scale,
        width=area.width * options.scale,
        height=area.height * options.scale,
        blur_px=job.analysis.blur_px if job.analysis else None,
        noise=job.analysis.noise if job.analysis else (),
        seconds=time.monotonic() - start_time,
        measurements=summarize_statistics(totals, raster_info) if options.scale > 1 else (),
    )


def upscale_array(
    array: np.ndarray,
    *,
    model: str | os.PathLike[str] | None = None,
    scale: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    bands: Sequence[int] | None = None,
    input_range: Sequence[float] | None = None,
    data_range: Sequence[float] | None = None,
    sharpness: float = 0.0,
    steps: int | None = None,
    seed: int = 0,
    samples: int = 1,
    tile: int | None = None,
    threads: int | None = None,
    nodata: float | None = None,
    uncertainty: np.ndarray | None = None,
    on_progress: Callable[[float], None] = _ignore_progress,
) -> np.ndarray:
    """Upscale an array in memory. Every band is treated as an image.

    Args:
        array: Integers or floats of shape (bands, rows, columns) or (rows, columns), optionally masked.
            Of an xarray DataArray, the values and the nodata attribute are used.
        model: The name of a bundled model, or the path of a bundle or .onnx file. Default: "fast".
        scale: 2, 3 or 4. Default: the model's smallest, which is 2 for the bundled models.
        device: "auto", "cpu", "webgpu", "cuda" or another ONNX Runtime execution provider.
        precision: "auto" (by device and raster size), "float32", "float16" or "int8".
        bands: Band numbers from 1, in output order. Default: all.
        input_range: The (minimum, maximum) that an .onnx model expects.
        data_range: The (minimum, maximum) of the source that is mapped to `input_range`.
        sharpness: A correction of the estimated blur, from -1 (softer) to 1 (sharper).
        steps: The sampling steps of a stochastic model. Default: the model's.
        seed: The random seed of a stochastic model.
        samples: The number of a stochastic model's samples to average.
        tile: The tile size in source pixels. It does not affect the output.
        threads: The number of tiles computed concurrently. Default: all cores.
        nodata: The value of invalid pixels. NaN, infinity and masked pixels are invalid too.
        uncertainty: A float array of the output's shape, which receives the `samples`' standard deviation.
        on_progress: Receives the completed fraction. If it raises, the run stops.

    Returns:
        An array with the data type, units and number of dimensions of `array`; masked if that is.

    Raises:
        RssrError: An argument is invalid, or the model or device cannot be used.
    """
    loaded_model, options = resolve_model({**locals(), "nodata": None}, uncertainty is not None)
    array, nodata = convert_array(array, nodata)
    source = wrap_array(array[None] if array.ndim == 2 else array, options.bands, nodata)
    raster_info, size = source.raster_info, source.raster_info.extent.scale(options.scale)
    shape = (len(raster_info.bands), size.height, size.width)
    returned_shape = shape[1:] if array.ndim == 2 and shape[0] == 1 else shape
    if uncertainty is not None:
        if uncertainty.shape != returned_shape or uncertainty.dtype.kind != "f":
            raise RssrError(
                f"uncertainty is a {uncertainty.dtype} array of shape {uncertainty.shape}. "
                f"Pass a float array of shape {returned_shape}."
            )
        uncertainty = uncertainty[None] if uncertainty.ndim == 2 else uncertainty
        uncertainty[...] = np.nan
    job = create_array_job(source, loaded_model, options, _logger.warning)
    result = job.upscale_window(source, raster_info.extent, uncertainty, on_progress)
    if np.ma.isMaskedArray(array):
        valid = compute_valid_mask(source.pixels, raster_info, range(len(raster_info.bands)))
        result = np.ma.masked_array(
            result, False if valid is None else upsample_nearest(~valid, options.scale)
        )
    return result.reshape(returned_shape)


def check(
    source: SourceArgument,
    *,
    models: Sequence[str | os.PathLike[str]] = (),
    scale: int | None = None,
    resolution: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    bands: Sequence[int | str] | None = None,
    nodata: float | None = None,
    input_range: Sequence[float] | None = None,
    data_range: Sequence[float] | None = None,
    sharpness: float = 0.0,
    steps: int | None = None,
    seed: int = 0,
    samples: int = 1,
    tile: int | None = None,
    threads: int | None = None,
    bounds: Sequence[float] | None = None,
    window: Sequence[int] | WindowLike | None = None,
    sheet: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    on_progress: Callable[[float], None] = _ignore_progress,
    on_message: Callable[[str], None] = _logger.warning,
) -> Report:
    """Downsample a sample of a raster, upscale it with bicubic and with each model, and compare.

    Args:
        source: As for `upscale`.
        models: The names or paths of the models. Default: the bundled ones.
        scale: 2, 3 or 4. Default: the model's smallest, which is 2 for the bundled models.
            It refers to the finest band, and 1 only fuses the coarser bands.
        resolution: The output's pixel size in CRS units, instead of `scale`.
        device: "auto", "cpu", "webgpu", "cuda" or another ONNX Runtime execution provider.
        precision: "auto" (by device and raster size), "float32", "float16" or "int8".
        bands: Band numbers from 1 or names, in output order. Default: all; of a product, the reflective ones.
        nodata: The value of invalid pixels, instead of the one that the source declares.
        input_range: The (minimum, maximum) that an .onnx model expects.
        data_range: The (minimum, maximum) of the source that is mapped to `input_range`.
        sharpness: A correction of the estimated blur, from -1 (softer) to 1 (sharper).
        steps: The sampling steps of a stochastic model. Default: the model's.
        seed: The random seed of a stochastic model.
        samples: The number of a stochastic model's samples to average.
        tile: The tile size in source pixels. It does not affect the output.
        threads: The number of tiles computed concurrently. Default: all cores.
        bounds: The area to sample, as (xmin, ymin, xmax, ymax) in the raster's CRS. Default: all.
        window: The area as (column, row, width, height) in pixels or a rasterio Window, instead of `bounds`.
        sheet: A .png file for a comparison image.
        overwrite: Whether to replace an existing `sheet`.
        on_progress: Receives the completed fraction. If it raises, the run stops.
        on_message: Receives each warning. Default: the "rssr" logger.

    Returns:
        Each model's scores, and a recommendation.

    Raises:
        RssrError: An argument is invalid, a model cannot be used, or the area has no detail to test.
    """
    settings = dict(locals())
    if isinstance(models, (str, os.PathLike)):
        raise RssrError(f"models is {models!r}. Pass a list of models, such as [{models!r}].")
    names = [os.fspath(model) for model in models]
    image_path = None if sheet is None else Path(sheet).absolute()
    from rssr.assessment.assess import assess_models  # At module level, this would delay `upscale`.

    return assess_models(source, names, settings, image_path, overwrite, on_progress, on_message)


def _validate_output_names(paths: list[Path], scheduler: str | None) -> bool:
    """Validate the output path and any uncertainty path, and return whether they are partitioned (.vrt)."""
    for path in paths:
        if path.suffix.lower() not in _DRIVERS:
            raise RssrError(
                f"The output has an unsupported extension: {path}. Use .tif, or .vrt for a partitioned "
                "output."
            )
    drivers = {_DRIVERS[path.suffix.lower()] for path in paths}
    if len(paths) == 2 and (len(drivers) == 2 or len({path.resolve() for path in paths}) == 1):
        raise RssrError(
            f"The uncertainty needs its own file of the output's format; got {paths[1]}. Use a name that "
            f"differs from the output's and ends in {paths[0].suffix}."
        )
    if scheduler and drivers != {"VRT"}:
        raise RssrError(
            f"--scheduler writes partitions, but the output is a single file: {paths[0]}. Use a .vrt output."
        )
    return drivers == {"VRT"}


def _choose_job_device(
    choose_device: Callable[[], str], scheduler: str | None, on_message: Callable[[str], None]
) -> str:
    if not scheduler:
        return choose_device()
    from rssr.pipeline.cluster import choose_cluster_device

    return choose_cluster_device(scheduler, choose_device, on_message)


def _write_pending_partitions(
    job: Job,
    source: JobSource,
    pending: Sequence[Partition],
    scheduler: str | None,
    on_progress: Callable[[float], None],
    on_message: Callable[[str], None],
) -> None:
    pending_px = sum(partition.window.pixel_count for partition in pending)

    def report_progress(done_px: float) -> None:
        on_progress(1 - (pending_px - done_px) / job.area.pixel_count)

    report_progress(0)
    if scheduler:
        from rssr.pipeline.cluster import write_partitions_on_cluster

        write_partitions_on_cluster(scheduler, job, source, pending, report_progress, on_message)
    else:
        write_partitions(job, source, pending, report_progress)
