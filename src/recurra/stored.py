"""Dataclasses to JSON plus named arrays, and back. Only registered classes are ever built from a file."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}
Class = TypeVar("Class", bound=type)


def stored(name: str) -> Callable[[Class], Class]:
    """Register a dataclass. `name` and its field names become part of the model folder's format."""

    def register(cls: Class) -> Class:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def pack(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """JSON for `value`. Its arrays go into `arrays`, named by their place under `path`."""
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
        return {"type": "array", "name": path}
    if type(value) in _NAMES:
        parts = {part.name: pack(getattr(value, part.name), arrays, f"{path}.{part.name}") for part in fields(value)}
        return {"type": _NAMES[type(value)], **parts}
    if isinstance(value, list):
        return [pack(entry, arrays, f"{path}.{index}") for index, entry in enumerate(value)]
    return value


def unpack(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [unpack(entry, arrays) for entry in value]
    if not isinstance(value, dict):
        return value
    if value["type"] == "array":
        return arrays[value["name"]]
    return _CLASSES[value["type"]](**{key: unpack(entry, arrays) for key, entry in value.items() if key != "type"})
