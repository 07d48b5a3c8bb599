"""The text of `rssr info`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rssr.core.text_table import format_table

if TYPE_CHECKING:
    from rssr.io.overview import Overview


def format_overview(overview: Overview) -> str:
    """Return the input's size and position, a table of its bands, and the planned output."""
    rows = [("Band", "Role", "Resolution", "Scale", "Offset", "Nodata", "Output")]
    for band in overview.bands:
        action = "replicated" if band.role != "image" else "fused" if band.ratio > 1 else "copied"
        if band.role == "image" and overview.output.scale > 1:
            action = "fused, upscaled" if band.ratio > 1 else "upscaled"
        rows.append(
            (
                f"{band.name} ({band.color})" if band.color else band.name,
                band.role,
                f"{band.resolution:.6g} {overview.unit}" if band.resolution else f"{band.ratio} px",
                f"{band.scale:g}",
                f"{band.offset:g}",
                "" if band.nodata is None else f"{band.nodata:g}",
                action if band.selected else "",
            )
        )
    output, crs = overview.output, overview.crs or "no CRS"
    bounds = " ".join(f"{edge:.12g}" for edge in overview.bounds) if overview.bounds else "unknown"
    return "\n".join(
        [
            f"{overview.source}: {overview.kind}",
            f"{overview.width} x {overview.height} pixels, bounds {bounds}, {crs}",
            "",
            *format_table(rows),
            "",
            overview.summary,
            f"Output: {output.width} x {output.height} pixels, {output.dtype}",
        ]
    )
