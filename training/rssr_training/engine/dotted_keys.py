"""Conversion between nested dictionaries and dotted keys such as `data.batch_size`."""

from collections.abc import Mapping
from typing import Any


def flatten_keys(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `nested` under dotted keys that start with `prefix`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= (
            flatten_keys(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
        )
    return flat


def unflatten_keys(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return the nested dictionaries that the dotted keys of `flat` describe."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, name = key.split(".")
        section = nested
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
    return nested
