"""From the user's data to training and validation rows with known inputs and targets."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from recurra.data.reading import read_table
from recurra.data.splits import split_rows
from recurra.data.table import Table, listing, quote
from recurra.data.values import as_labels, as_text, is_numeric, is_time
from recurra.errors import DataError
from recurra.features.columns import Columns, choose_columns
from recurra.features.labels import Label
from recurra.features.multi_labels import MultiLabel
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.features.text import read_texts
from recurra.model import reading_options
from recurra.notes import note, warn
from recurra.pipeline.run import Run
from recurra.tasks.whole import LongLayout

MOST_CLASSES = 2000
FIELD_KINDS: dict[str, Any] = {"label": Label, "multi-label": MultiLabel, "number": Number}


@dataclass(frozen=True)
class Examples:
    """Rows, with their text columns normalised once."""

    table: Table
    texts: dict[str, list[str]]

    @classmethod
    def of(cls, table: Table, columns: Columns) -> Self:
        return cls(table, {name: read_texts(table, name) for name, kind in columns.inputs.items() if kind == "text"})

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray) -> "Examples":
        places = rows.tolist()
        return Examples(self.table.take(rows), {name: [texts[i] for i in places] for name, texts in self.texts.items()})

    def sample_rows(self, characters: float) -> np.ndarray:
        """All rows, or a fixed random part of them that holds about this many characters."""
        total = sum(sum(map(len, texts)) for texts in self.texts.values())
        count = max(min(len(self), 200), int(len(self) * min(1, characters / max(1, total))))
        return np.sort(np.random.default_rng(0).permutation(len(self))[:count])


@dataclass(frozen=True)
class Dataset:
    layout: LongLayout | None
    columns: Columns
    targets: list[Field]
    train: Examples
    valid: Examples
    everything: Examples | None  # training and validation rows together, where the split was ours


def prepare(run: Run, data: Any, valid_data: Any) -> Dataset:
    settings, parent = run.settings, run.parent
    wanted = settings.target or (list(parent.targets) if parent else ["label"])
    options = reading_options(settings, (*wanted, *(settings.input or ()), *filter(None, [settings.group])))
    table = read_table(data, options)
    targets = list(dict.fromkeys(table.column(name, "--target") for name in wanted))
    layout = _find_layout(table, run, targets)
    table = layout.sequences(table, targets) if layout else table
    if parent:
        table = table.with_columns_named(parent.inputs, "an input of the --init-from model")
        kinds = [*(settings.kind or ()), *(f"{name}={kind}" for name, kind in parent.inputs.items())]
        settings = replace(settings, input=list(parent.inputs), kind=kinds)
    columns = choose_columns(table, settings, targets, run.preset.target_kind)
    everything = Examples.of(_rows_with_a_target(table, columns), columns)
    fields = [_fit_target(everything.table, name, kind) for name, kind in columns.targets.items()]

    if valid_data is None:
        train_rows, valid_rows = split_rows(_duplicates([everything], columns), _strata(everything, fields), run.seed)
        if not len(valid_rows):
            raise DataError(
                f"{table.source} has too few different rows ({len(everything)}) to hold some out for validation. "
                "Give at least two for each class."
            )
        train, valid = everything.take(train_rows), everything.take(valid_rows)
    else:
        other = read_table(valid_data, options).with_columns_named(targets, "--target")
        other = (layout.sequences(other, targets) if layout else other).with_columns_named(columns.inputs, "an input")
        train, valid = everything, Examples.of(_rows_with_a_target(other, columns), columns)
        if repeated := int((_duplicates([train, valid], columns)[len(train) :] < len(train)).sum()):
            warn(f"{repeated:,} of the {len(valid):,} validation rows are training rows too, which flatters the score.")
    # The set of classes is no secret, but a number's scale comes from the training rows alone.
    fields = [Number.fit(train.table, field.column) if isinstance(field, Number) else field for field in fields]
    _describe(columns, fields, len(train), len(valid))
    return Dataset(layout, columns, fields, train, valid, everything if valid_data is None else None)


def _find_layout(table: Table, run: Run, targets: list[str]) -> LongLayout | None:
    settings = run.settings
    if settings.group or settings.time_column:
        return LongLayout(settings.group, settings.time_column)
    if run.parent:
        return run.parent.task.layout
    others = [name for name in table.frame.columns if name not in targets]
    files = pl.Series(table.origin_numbers)
    if (
        files.n_unique() < 4
        or len(table) < 4 * files.n_unique()
        or any(table.frame[n].dtype == pl.List for n in others)
    ):
        return None
    one_target_a_file = all(
        pl.DataFrame([files, as_labels(table, name)]).drop_nulls().n_unique() <= files.n_unique() for name in targets
    )
    if not one_target_a_file or not all(is_numeric(table, name) or is_time(table, name) for name in others):
        return None
    note("Each file holds numbers and has one target, so each file is read as one sequence.")
    return LongLayout(None, None)


def _rows_with_a_target(table: Table, columns: Columns) -> Table:
    present = [FIELD_KINDS[kind].fit(table, name).truth(table).present for name, kind in columns.targets.items()]
    for name, rows in zip(columns.targets, present, strict=True):
        if not rows.any():
            raise DataError(f"{table.source} has no value in {name!r}. Fill it in, or set --target to another column.")
    usable = np.flatnonzero(np.any(present, axis=0))
    if len(usable) < len(table):
        first = table.locate(int(np.argmin(np.any(present, axis=0))))
        note(f"Left out {len(table) - len(usable):,} rows with no {listing(columns.targets)}, the first at {first}.")
    return table.take(usable)


def _fit_target(table: Table, name: str, kind: str) -> Field:
    field: Field = FIELD_KINDS[kind].fit(table, name)
    if isinstance(field, Number):
        truth = field.truth(table)
        if not np.ptp(truth.values[truth.present]):
            raise DataError(f"{table.source}: every {name!r} is {field.mean:g}. A model needs values that differ.")
    elif len(field.classes) < 2:
        found = f"only one class, {quote(field.classes[0])}" if field.classes else "no class"
        raise DataError(f"{table.source}: {name!r} has {found}. Add rows of another class, or change --target.")
    elif len(field.classes) > MOST_CLASSES or (len(table) >= 10 and max(field.counts) == 1):
        raise DataError(
            f"{table.source}: {name!r} has {len(field.classes):,} different values in {len(table):,} rows. "
            f"Classes must repeat, and the limit is {MOST_CLASSES:,}. Is --target the right column?"
        )
    else:
        spellings = Counter(label.casefold().rstrip(".") for label in field.classes)
        if alike := [label for label in field.classes if spellings[label.casefold().rstrip(".")] > 1]:
            warn(f"{name!r} has classes that are spelled almost alike: {listing(alike)}. Each is a class of its own.")
    return field


def _duplicates(parts: list[Examples], columns: Columns) -> np.ndarray:
    """For each row of `parts` in turn, the first row whose sequences are the same."""

    def key(examples: Examples, name: str) -> pl.Series:
        if name in examples.texts:
            return pl.Series(examples.texts[name], dtype=pl.String).str.to_lowercase()
        cells = as_text(examples.table, name)
        return cells.list.eval(pl.element().fill_null("")).list.join(" ") if cells.dtype == pl.List else cells

    frame = parts[0].table.frame
    sequences = [
        name for name, kind in columns.inputs.items() if kind in ("text", "audio") or frame[name].dtype == pl.List
    ]
    names = sequences or list(columns.inputs)
    keys = pl.DataFrame({f"key{i}": pl.concat([key(part, name) for part in parts]) for i, name in enumerate(names)})
    return keys.with_row_index().select(pl.col("index").min().over(keys.columns)).to_series().to_numpy()


def _strata(examples: Examples, fields: list[Field]) -> np.ndarray:
    """Each row's rarest class over all targets, so that rare ones reach both sides."""
    strata, rarest, first = np.full(len(examples), -1), np.full(len(examples), np.inf), 0
    for field in fields:
        if not isinstance(field, Number):
            entries = field.entries(examples.table).ids
            counts = np.array(field.counts)[entries.values]
            order = np.argsort(-counts, kind="stable")
            rows, ids, counts = entries.owners()[order], entries.values[order], counts[order]
            rarer = counts < rarest[rows]
            strata[rows[rarer]], rarest[rows[rarer]] = first + ids[rarer], counts[rarer]
            first += len(field.classes)
    return strata


def _describe(columns: Columns, fields: list[Field], train_rows: int, valid_rows: int) -> None:
    by_kind: dict[str, list[str]] = {}
    for name, kind in columns.inputs.items():
        by_kind.setdefault(kind, []).append(name)
    note("Inputs: " + "; ".join(f"{listing(names, 8)} ({kind})" for kind, names in by_kind.items()))
    for field in fields:
        classes = "" if isinstance(field, Number) else f", {len(field.classes)} classes: {listing(field.classes, 8)}"
        note(f"Target: {field.column!r} ({field.kind}{classes})")
    note(f"Rows: {train_rows:,} to train on, {valid_rows:,} to validate on")
