"""The stored models, with one value changed."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import recurra
from recurra import folder

FOLDERS = {path.parent.name: path.parent for path in sorted(Path(__file__).parent.glob("formats/1/*/config.json"))}
GONE = object()


def load(contents):
    with patch.object(folder, "read", return_value=contents):
        return recurra.load("forged")


def places(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


def changed(contents, path, value):
    """With a copy of only those parts of the config that lead to `path`."""

    def rebuilt(part, key, *rest):
        part = part.copy()
        if not rest and value is GONE:
            del part[key]
        else:
            part[key] = rebuilt(part[key], *rest) if rest else deepcopy(value)
        return part

    return replace(contents, config=rebuilt(contents.config, *path))


def stand_ins(value):
    yield from (GONE, None, "../x", [], {"type": "array", "name": "model.seen"})
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from (-1, 0, value + 1, 60 * value + 7, 10**9, 0.5, float("nan"))
    elif isinstance(value, str):
        yield from ("", 2 * value, "\ud800", 7)
    elif isinstance(value, list):
        yield from (value[:-1], value + value[-1:], 40 * value)
