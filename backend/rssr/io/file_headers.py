"""The file sizes that binary headers declare, for formats whose truncation GDAL does not report.

Each function takes the open file. It raises EOFError if the header itself is truncated.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import IO, Any

from rssr.core.windows import round_up

# The item size of each netCDF and TIFF type, by its number.
_NETCDF_ITEM_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))
_TIFF_ITEM_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8), start=1))
_HFA_BLOCK = struct.Struct("<hIIhh")  # File code, offset, size, whether it is valid, and compression.


def _read_fields(file: IO[bytes], layout: str, offset: int | None = None) -> tuple[Any, ...]:
    if offset is not None:
        file.seek(offset)
    content = file.read(struct.calcsize(layout))
    if len(content) < struct.calcsize(layout):
        raise EOFError
    return struct.unpack(layout, content)


def read_netcdf_size(file: IO[bytes]) -> int:
    """Return the end of the last variable of a classic netCDF file; 0 for netCDF-4, which HDF5 checks."""
    signature, version = _read_fields(file, "3sB")
    if signature != b"CDF":
        return 0
    count_code, offset_code = "q" if version == 5 else "I", "I" if version == 1 else "q"

    def read_integer(code: str = count_code) -> int:
        return _read_fields(file, f">{code}")[0]

    def skip_array(item_bytes: int) -> None:
        file.seek(round_up(read_integer() * item_bytes, 4), 1)

    def iterate_named_items() -> Iterator[None]:
        read_integer("I")  # The type of the list.
        for _ in range(read_integer()):
            skip_array(1)
            yield

    def skip_attributes() -> None:
        for _ in iterate_named_items():
            skip_array(_NETCDF_ITEM_BYTES[read_integer("I")])

    record_count = read_integer(count_code.replace("I", "i"))  # -1 if the file was streamed.
    lengths = [read_integer() for _ in iterate_named_items()]
    skip_attributes()
    ends, record_variables = [0], []
    for _ in iterate_named_items():
        shape = [lengths[read_integer()] for _ in range(read_integer())]
        skip_attributes()
        size = _NETCDF_ITEM_BYTES[read_integer("I")] * math.prod(filter(None, shape))
        read_integer()  # The padded size, which overflows for a large variable.
        end = read_integer(offset_code) + size
        if 0 in shape:  # The unlimited dimension.
            record_variables.append((end, size))
        else:
            ends.append(end)
    if record_count > 0:
        alignment = 4 if len(record_variables) > 1 else 1
        record_bytes = sum(round_up(size, alignment) for _, size in record_variables)
        ends += [end + (record_count - 1) * record_bytes for end, _ in record_variables]
    return max(ends)


def read_tiff_size(file: IO[bytes]) -> int:
    """Return the end of the last tag of a TIFF. GDAL ignores a missing georeference or mask directory."""
    order = "<" if _read_fields(file, "2s") == (b"II",) else ">"
    is_big = _read_fields(file, f"{order}H") == (43,)
    count_code, offset_code = "QQ" if is_big else "HI"
    offset_bytes = struct.calcsize(f"{order}{offset_code}")
    (offset,) = _read_fields(file, f"{order}{offset_code}", offset_bytes)
    visited, size = {0}, 0
    while offset not in visited:
        visited.add(offset)
        for _ in range(_read_fields(file, f"{order}{count_code}", offset)[0]):
            item_type, item_count, value_offset = _read_fields(file, f"{order}2xH2{offset_code}")
            value_bytes = item_count * _TIFF_ITEM_BYTES.get(item_type, 0)
            size = max(size, value_offset + value_bytes if value_bytes > offset_bytes else 0)
        (offset,) = _read_fields(file, f"{order}{offset_code}")
    return size


def read_sqlite_size(file: IO[bytes]) -> int:
    """Return the size of an SQLite database, such as a GeoPackage; 0 if its header does not record one."""
    signature, page_bytes, change_count, page_count, valid_change_count = _read_fields(file, ">16sH6xII60xI")
    is_recorded = signature.startswith(b"SQLite") and change_count == valid_change_count
    return page_count * (2**16 if page_bytes == 1 else page_bytes) if is_recorded else 0


def read_pcidsk_size(file: IO[bytes]) -> int:
    """Return the end of the untiled pixels of a PCIDSK file, or the start of its last segment if later.

    The size in the header includes space that is only reserved for tiles.
    """
    signature, image_start, image_blocks, table_start, table_blocks = _read_fields(
        file, "6s298x16s16s104x16s8s"
    )
    if signature != b"PCIDSK":
        return 0
    (table,) = _read_fields(file, f"{512 * int(table_blocks)}s", 512 * (int(table_start) - 1))
    starts = [int(start) for state, start in struct.iter_unpack("c11x11s9x", table) if state in b"AL"]
    return 512 * max([int(image_start) - 1 + int(image_blocks), *starts])


def read_hfa_size(file: IO[bytes]) -> int:
    """Return the end of the last node or pixel block of an Erdas Imagine file."""
    signature, header_offset = _read_fields(file, "<16sI")
    if not signature.startswith(b"EHFA_HEADER_TAG"):
        return 0
    pending, visited, size = list(_read_fields(file, "<8xI", header_offset)), {0}, 0
    while pending:
        if (offset := pending.pop()) in visited:
            continue
        visited.add(offset)
        sibling, child, data_offset, data_bytes, node_type = _read_fields(file, "<I8xIII64x32s", offset)
        pending += [sibling, child]
        size = max(size, data_offset + data_bytes if data_offset else 0)
        if node_type.startswith(b"Edms_State\0"):
            (block_count,) = _read_fields(file, "<14xI4x", data_offset)
            (table,) = _read_fields(file, f"{min(block_count, data_bytes) * _HFA_BLOCK.size}s")
            for _, block_offset, block_bytes, is_valid, _ in _HFA_BLOCK.iter_unpack(table):
                size = max(size, block_offset + block_bytes if is_valid else 0)
    return size
