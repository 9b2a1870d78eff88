"""Sequences that come without column names: NumPy arrays, lists of them, and `.ts` files."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import polars as pl

from recurra.data.files import File
from recurra.data.records import from_columns, from_pandas, to_series
from recurra.data.table import Origin, Table, check_columns, find_name, listing, quote
from recurra.errors import DataError
from recurra.notes import note

_SHAPES = "Give texts, [cases, steps], [cases, steps, channels] or a list of [steps, channels] arrays."


def from_arrays(inputs: Any, targets: Any, source: str) -> pl.DataFrame:
    if hasattr(inputs, "columns"):
        frame = inputs if isinstance(inputs, pl.DataFrame) else from_pandas(inputs, source)
    else:
        frame = _inputs(inputs, source)
    if targets is None:
        return frame
    if hasattr(targets, "columns"):
        labels = [(name, targets[name]) for name in targets.columns]
    elif isinstance(targets, np.ndarray) and targets.ndim == 2:
        check_columns(source, targets.shape[1])
        names = ["label"] if targets.shape[1] == 1 else [f"label_{index}" for index in range(targets.shape[1])]
        labels = list(zip(names, targets.T, strict=True))
    else:
        labels = [("label", targets)]
    return from_columns([*frame.to_dict().items(), *labels], source)


def _inputs(inputs: Any, source: str) -> pl.DataFrame:
    if isinstance(inputs, str) or not hasattr(inputs, "__len__") or getattr(inputs, "ndim", 1) == 0:
        raise DataError(f"{source} is a single value. {_SHAPES}")
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "UST" and inputs.shape[1:] in ((), (1,)):
        inputs = inputs.ravel().tolist()
    if not len(inputs) or any(isinstance(case, str | bytes) for case in inputs):
        return pl.DataFrame({"text": to_series(inputs)})
    cases = []
    for number, case in enumerate(inputs, 1):
        try:
            steps = np.asarray(case, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"{source} row {number} is not an array of numbers. {_SHAPES}") from error
        if steps.ndim not in (1, 2) or steps.shape[1:] == (0,):
            raise DataError(f"{source} row {number} has the shape {list(steps.shape)}. {_SHAPES}")
        cases.append(steps[:, None] if steps.ndim == 1 else steps)
        if cases[-1].shape[1] != cases[0].shape[1]:
            raise DataError(
                f"{source} row {number} has {cases[-1].shape[1]} channels and row 1 has {cases[0].shape[1]}. {_SHAPES}"
            )
    longest, channels = max(map(len, cases)), cases[0].shape[1]
    check_columns(source, channels)
    if channels > longest:
        note(f"{source}: read as {longest} steps of {channels} channels. If it is the other way round, transpose it.")
    return _channels(cases)


def _channels(cases: Sequence[np.ndarray]) -> pl.DataFrame:
    """Cases of [steps, channels] as one list column a channel. Steps at the end that are all NaN are padding."""
    lengths = np.array([np.flatnonzero(~np.isnan(case).all(axis=1)).max(initial=-1) + 1 for case in cases])
    values = np.concatenate([case[:length] for case, length in zip(cases, lengths, strict=True)])
    names = [f"channel_{index}" for index in range(values.shape[1])]
    steps = pl.DataFrame(dict(zip(names, values.T, strict=True)), nan_to_null=True)
    grouped = steps.with_columns(case=np.repeat(np.arange(len(cases)), lengths)).group_by("case").agg(names)
    every_case = pl.DataFrame({"case": np.arange(len(cases))}).join(grouped, "case", "left", maintain_order="left")
    return every_case.select(pl.col(names).fill_null([]))


def read_numpy(file: File) -> Iterator[Table]:
    try:
        loaded = np.load(file.stream, allow_pickle=False)
        arrays = {"X": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, OSError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{file.name} is damaged, or holds pickled objects, which could run code and are not loaded. "
            "Save plain arrays; pad sequences of unequal length with NaN."
        ) from error
    names = list(arrays)
    if not all(isinstance(array, np.ndarray) and array.size for array in arrays.values()):
        raise DataError(f"{file.name} holds an array with no values. {_SHAPES}")
    target = next(filter(None, (find_name(name, names) for name in ("y", "label", "labels", "y_train", "arr_1"))), None)
    if len(names) == 2 and target is None:
        target = next((name for name in names if name.lower().startswith("y")), None)
    inputs = [name for name in names if name != target]
    if len(inputs) != 1:
        raise DataError(f"{file.name} holds the arrays {listing(names)}. Save the inputs as X and any targets as y.")
    frame = from_arrays(arrays[inputs[0]], arrays[target] if target else None, file.name)
    yield Table.at(frame, Origin(file.name))


def read_ts(file: File, text: IO[str]) -> Iterator[Table]:
    """The format of aeon and sktime: `@` lines, then a case a line, with `:` between channels and before the target."""
    origin = Origin(file.name, "line")
    text.seek(0)
    lines = ((number, line) for number, raw in enumerate(text, 1) if (line := raw.strip()) and line[0] not in "#%")
    flags = set()
    for _, line in lines:
        tag, *values = line.lower().split()
        if tag == "@data":
            break
        if values[:1] == ["true"]:
            flags.add(tag)
    else:
        raise DataError(f"{file.name} has no @data line. A .ts file has @ lines, then @data, then one case a line.")
    cases, labels, positions = [], [], []
    for number, line in lines:
        if "@timestamps" in flags:
            line = re.sub(r"\([^()]*,([^(),]*)\)", r"\1", line)
        fields = line.split(":")
        if flags & {"@classlabel", "@targetlabel"}:
            labels.append(fields.pop().strip())
        if not fields or (labels and "," in labels[-1]):
            raise DataError(f"{origin.locate(number)} has no target. End the line with ':' and its target.")
        cases.append(_ts_case(fields, origin.locate(number)))
        positions.append(number)
        if len(fields) != cases[0].shape[1]:
            raise DataError(
                f"{origin.locate(number)} has {len(fields)} channels and the first case has {cases[0].shape[1]}. "
                "Give every case the same channels."
            )
    if cases:
        frame = _channels(cases)
        if labels:
            frame = frame.with_columns(label=pl.Series([None if label in ("", "?") else label for label in labels]))
        yield Table.at(frame, origin, positions)


def _ts_case(fields: list[str], place: str) -> np.ndarray:
    check_columns(place, len(fields))
    channels = [field.replace("?", "nan").strip(", \t").split(",") if field.strip() else [] for field in fields]
    case = np.full((max(map(len, channels)), len(channels)), np.nan)
    for index, values in enumerate(channels):
        try:
            case[: len(values), index] = list(map(float, values))
        except ValueError as error:
            value = str(error).partition(": ")[2].strip("'")
            raise DataError(f"{place}: {quote(value)} is not a number. Write ? for a missing value.") from error
    return case
