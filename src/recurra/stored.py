"""Dataclasses to JSON plus named arrays, and back.

A file may be anyone's. Only registered classes are built from it, and only from values of their fields' declared types.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np

from recurra import limits

_CLASSES: dict[str, Any] = {}
_NAMES: dict[type, str] = {}
Class = TypeVar("Class", bound=type)
Bounds = tuple[float, float]
Rules = Mapping[str, Callable[[Any], Any]]

_USUAL_BOUNDS: dict[type, Bounds] = {int: (0, 2**40), float: (-math.inf, math.inf)}
_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "a text", list: "a list"}


class Misfit(ValueError):
    """A stored value is not what its place holds."""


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


def unpack(
    value: Any, arrays: Mapping[str, np.ndarray], wanted: Any = object, path: str = "model", rules: Rules | None = None
) -> Any:
    """What `pack` made `value` of, which must be of the type `wanted`.

    Numbers must lie within `limits.STORED`, and each object must pass the one of `rules` that has its stored name.
    """
    return _Unpacker(arrays, rules or {}).read(value, wanted, path)


@dataclass(frozen=True)
class _Unpacker:
    arrays: Mapping[str, np.ndarray]
    rules: Rules

    def read(self, value: Any, wanted: Any, path: str, bounds: Bounds | None = None) -> Any:
        choices = get_args(wanted) if get_origin(wanted) in (Union, UnionType) else (wanted,)
        for choice in choices:
            origin, inner = get_origin(choice), get_args(choice)
            if choice is Any or (origin is Literal and value in inner):
                return value
            if choice is type(value) and choice in (NoneType, bool, str):
                return _whole_characters(value) if choice is str else value
            if choice is Real and (type(value) is float or (type(value) is int and abs(value) < 2**63)):
                return value  # a score, which may be NaN or infinite
            if choice in _USUAL_BOUNDS and type(value) in (int, choice):
                return _within(value, bounds or _USUAL_BOUNDS[choice], path)
            if origin is list and type(value) is list:
                if inner == (str,) and set(map(type, value)) == {str}:  # a vocabulary, too long for a call a word
                    _whole_characters("".join(value))
                    return value
                return [self.read(entry, inner[0], f"{path}.{index}", bounds) for index, entry in enumerate(value)]
            if type(value) is dict and (found := self._from_dict(value, choice, path)) is not None:
                return found
        raise Misfit(f"{path} is {value!r:.40}, not {' or '.join(map(_describe, choices))}")

    def _from_dict(self, value: dict[str, Any], wanted: Any, path: str) -> Any:
        if get_origin(wanted) is dict:
            return {key: self.read(entry, get_args(wanted)[1], f"{path}.{key}") for key, entry in value.items()}
        if is_typeddict(wanted):
            if missing := wanted.__required_keys__ - value.keys():
                raise Misfit(f"{path} has no {min(missing)!r}")
            types = _field_types(wanted)
            return {key: self.read(entry, types.get(key, Any), f"{path}.{key}") for key, entry in value.items()}
        name = str(value.get("type"))
        if name == "array":
            return self.arrays.get(str(value.get("name"))) if wanted is np.ndarray else None
        if name in _CLASSES and isinstance(wanted, type) and issubclass(_CLASSES[name], wanted):
            return self._build(name, {key: entry for key, entry in value.items() if key != "type"}, path)
        return None

    def _build(self, name: str, given: dict[str, Any], path: str) -> Any:
        cls, parts = _CLASSES[name], {}
        for part in fields(cls):
            if part.name in given:
                bounds = limits.STORED.get(f"{name}.{part.name}") or limits.STORED.get(part.name)
                wanted = _field_types(cls)[part.name]
                parts[part.name] = self.read(given[part.name], wanted, f"{path}.{part.name}", bounds)
            elif part.default is part.default_factory is MISSING:
                raise Misfit(f"{path} has no {part.name!r}")
        if unknown := given.keys() - parts.keys():
            raise Misfit(f"{path} has a field {min(unknown)!r:.40}, which only a newer Recurra may know")
        built, misfit = cls(**parts), Misfit(f"the parts of {path} do not fit together")
        try:
            fits = name not in self.rules or self.rules[name](built)
        except Exception as error:  # a rule uses the object, and libraries with errors of their own
            raise misfit from error
        if not fits:
            raise misfit
        return built


_field_types = cache(get_type_hints)


def _within(number: float, bounds: Bounds, path: str) -> float:
    if not (bounds[0] <= number <= bounds[1] and math.isfinite(number)):
        raise Misfit(f"{path} is {number!r:.40}, not a number from {bounds[0]:,.12g} to {bounds[1]:,.13g}")
    return number


def _whole_characters(text: str) -> str:
    """JSON can spell half a character, which nothing else takes."""
    text.encode()
    return text


def _describe(wanted: Any) -> str:
    if get_origin(wanted) is Literal:
        return " or ".join(map(repr, get_args(wanted)))
    names = _DESCRIPTIONS | {NoneType: "null", Real: "a number", np.ndarray: "a stored array"}
    return names.get(get_origin(wanted) or wanted, f"a {_NAMES[wanted]}" if wanted in _NAMES else "a known object")
