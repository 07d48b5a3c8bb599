"""The entry point for every kind of input: a raster, a stack, a product or a STAC item."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Union, runtime_checkable

from rasterio.io import DatasetReader

from rssr.core.raster_info import BandRole, RasterInfo
from rssr.errors import RssrError
from rssr.io.bands import cast_nodata, choose_common_nodata
from rssr.io.multi_grid import MultiGridRaster, wrap_file
from rssr.io.physical_zero import compute_zero
from rssr.io.products.band_files import describe_stack, identify_band_file
from rssr.io.products.discovery import describe_item, find_product
from rssr.io.products.product import Product
from rssr.io.reader import FileSource, list_source_files, open_source, to_gdal_name
from rssr.io.replication import split_replicated_bands
from rssr.io.stack import open_stack
from rssr.io.user_datasets import can_reopen, is_dataset, list_dataset_names, validate_readable
from rssr.options import Options


@runtime_checkable
class StacItem(Protocol):
    """A STAC item as pystac provides it."""

    def to_dict(self) -> dict[str, Any]:
        """Return the item's JSON."""


SourceName = Union[str, "os.PathLike[str]"]
SourceArgument = Union[SourceName, Sequence[SourceName], StacItem, Mapping[str, Any], DatasetReader]


@dataclass(frozen=True)
class InputSpec:
    """An input with its band selection and nodata override. It is picklable, so that workers can open it.

    Attributes:
        name: The name in messages; without a `product`, also the GDAL dataset name.
        product: The bands, unless the input is a single raster.
        bands: The selected band numbers or names, or None for the default ones.
        nodata: The value that replaces the nodata value of every image band.
        dataset: The caller's open dataset, which this process reads instead of opening `name`.
    """

    name: str
    product: Product | None = None
    bands: tuple[int | str, ...] | None = None
    nodata: float | None = None
    dataset: DatasetReader | None = None

    def to_absolute(self) -> InputSpec:
        """Return an equal input that does not depend on the working directory."""
        return self if self.product else replace(self, name=to_gdal_name(self.name), dataset=None)

    def list_files(self) -> set[Path]:
        """Return every local file or directory that belongs to the input."""
        if self.dataset:
            return set().union(*map(list_source_files, list_dataset_names(self.dataset)))
        if not self.product:
            return list_source_files(self.name)
        names = {band.path for band in self.product.bands if not band.is_missing}
        # An archive is among `files`, and opening each member of a compressed one would be slow.
        loose_names = [
            name for name in names if "://" not in name and not (self.product.files and "/vsi" in name)
        ]
        return {path.resolve() for path in self.product.files}.union(*map(list_source_files, loose_names))

    def get_fingerprint(self, raster: MultiGridRaster) -> list[object]:
        """Return a JSON-serializable value that changes with the files, bands or nodata of `raster`."""
        if self.dataset and not can_reopen(self.dataset):
            raise RssrError(
                f"The open dataset cannot be reopened, as a .vrt output and a survey require: {self.name}. "
                "Write a .tif without a survey, or save the dataset to a file first."
            )
        if not self.product:
            return raster.files[0].get_fingerprint() + ([] if self.nodata is None else [repr(self.nodata)])
        # The query of a signed URL is a secret, and changes with each signature.
        files = [(file.name.partition("?")[0], file.get_fingerprint()[1:]) for file in raster.files]
        bands = [
            (band.description, band.role.value, band.nodata, band.zero) for band in raster.raster_info.bands
        ]
        return [hashlib.sha256(repr([files, bands, raster.band_sources]).encode()).hexdigest()]


def resolve_input(source: SourceArgument, options: Options, on_message: Callable[[str], None]) -> InputSpec:
    """Identify `source`: a name, a sequence of names to stack, a STAC item or a dataset. Raises RssrError."""
    if is_dataset(source):
        dataset: DatasetReader = source
        validate_readable(dataset)
        return InputSpec(dataset.name, None, options.bands, options.nodata, dataset)
    if isinstance(source, (str, os.PathLike)):
        name = os.fspath(source)
        product = find_product(name, on_message)
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        if not source:
            raise RssrError("The list of sources is empty. Pass at least one raster.")
        names = [_get_member_name(member) for member in source]
        name = " + ".join(names)
        product = find_product(name, on_message) if len(names) == 1 else None
        product = product or describe_stack(names, on_message)
    else:
        item = _get_item_json(source)
        name = str(item.get("id", "the STAC item"))
        product = describe_item(name, item, None, on_message)
    return InputSpec(name, product, options.bands, options.nodata)


def _get_member_name(member: Any) -> str:
    if isinstance(member, (str, os.PathLike)):
        return os.fspath(member)
    if is_dataset(member) and can_reopen(member):
        return member.name
    raise RssrError(
        f"The list of sources holds a value of type {type(member).__name__}. Pass only paths or URLs."
    )


def _get_item_json(source: Any) -> Mapping[str, Any]:
    if isinstance(source, Mapping) and "assets" in source:
        return source
    if hasattr(source, "get_self_href") and hasattr(source, "geometry"):
        return source.to_dict(transform_hrefs=False)  # By default, pystac downloads the root catalog.
    # xarray and pandas objects have `to_dict` too, which would copy all of their values.
    if isinstance(source, StacItem) and not hasattr(source, "__array__"):
        return source.to_dict()
    raise RssrError(
        f"The source's type, {type(source).__name__}, is not supported. Pass a path, a list of paths, a STAC "
        "item or an open rasterio dataset; for arrays, use rssr.upscale_array or rssr.upscale_xarray."
    )


@contextmanager
def open_input(spec: InputSpec, on_message: Callable[[str], None]) -> Iterator[MultiGridRaster]:
    """Open the selected bands of `spec`. Raises RssrError if they are unknown, unreadable or misaligned."""
    if spec.product:
        bands = (
            replace(band, nodata=spec.nodata)
            if spec.nodata is not None and band.role is BandRole.IMAGE
            else band
            for band in spec.product.bands
        )
        product = replace(spec.product, bands=tuple(bands))
        with open_stack(spec.name, product, spec.bands, on_message) as raster:
            _validate_nodata(spec, raster.raster_info)
            yield raster
        return
    with open_raster(spec, on_message) as (selected, whole):
        split = split_replicated_bands(selected, whole)
        if split:
            numbers = [
                str(band.bidx) for band, ratio in zip(split.raster_info.bands, split.band_ratios) if ratio > 1
            ]
            on_message(
                f"Band{'s' * (len(numbers) > 1)} {', '.join(numbers)}: replicated from a coarser grid, and "
                "therefore fused with the finer bands."
            )
        yield split or wrap_file(selected)


@contextmanager
def open_raster(
    spec: InputSpec, on_message: Callable[[str], None]
) -> Iterator[tuple[FileSource, FileSource]]:
    """Open a single raster as two sources: of the selected bands, and of all bands."""
    with open_source(spec.name, spec.bands, on_message, spec.dataset) as source:
        whole = source if spec.bands is None else source.select_all_bands()
        _validate_nodata(spec, source.raster_info)
        yield _apply_band_facts(source, spec.nodata), _apply_band_facts(whole, spec.nodata)


def _validate_nodata(spec: InputSpec, raster_info: RasterInfo) -> None:
    if spec.nodata is not None and cast_nodata(spec.nodata, raster_info.dtype) is None:
        raise RssrError(
            f"The nodata value {spec.nodata:g} does not fit the {raster_info.dtype} pixels of {spec.name}. "
            "Pass a value that they can hold."
        )


def _apply_band_facts(source: FileSource, nodata: float | None) -> FileSource:
    """Apply the `nodata` override, and what the file name of a product's band implies."""
    raster_info = source.raster_info
    bands = raster_info.bands
    if source.dataset.count == 1 and not bands[0].colormap and (facts := identify_band_file(source.name)):
        bands = tuple(
            replace(
                band,
                role=facts.role if band.role is BandRole.IMAGE else band.role,
                nodata=cast_nodata(facts.nodata, raster_info.dtype) if band.nodata is None else band.nodata,
                zero=band.zero or compute_zero(facts.scale, facts.offset),
            )
            for band in bands
        )
    if nodata is not None:
        value = cast_nodata(nodata, raster_info.dtype)
        bands = tuple(band if band.role is BandRole.ALPHA else replace(band, nodata=value) for band in bands)
    if bands == raster_info.bands:
        return source
    common_nodata = choose_common_nodata(bands, raster_info.dtype, raster_info.band_masks, lambda _: None)
    return replace(source, raster_info=replace(raster_info, bands=bands, nodata=common_nodata))
