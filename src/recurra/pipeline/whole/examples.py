"""From the user's data to training and validation rows with known inputs and targets."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.table import Table, listing
from recurra.data.values import as_labels, is_numeric, is_time
from recurra.errors import DataError
from recurra.features.columns import Columns, choose_columns
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.features.text import read_texts
from recurra.notes import note, warn
from recurra.pipeline.holdout import fingerprints, hold_out, seen_after, seen_before
from recurra.pipeline.run import Run
from recurra.pipeline.targets import fit_targets, note_columns, rows_with_a_target
from recurra.tasks.whole import LongLayout, WholeTask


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
    seen: np.ndarray  # the low half of every row's fingerprint, a parent model's included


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
        inherited = [f"{name}={kind}" for name, kind in parent.targets.items() if name in targets]
        kinds = [*inherited, *(settings.kind or ()), *(f"{name}={kind}" for name, kind in parent.inputs.items())]
        settings = replace(settings, input=list(parent.inputs), kind=kinds)
    columns = choose_columns(table, settings, targets, run.preset.target_kind)
    fields = fit_targets(run, table, columns.targets)
    everything = Examples.of(rows_with_a_target(table, fields), columns)
    hashes = fingerprints(everything.table, everything.texts, columns.inputs)

    if valid_data is None:
        train_rows, valid_rows = hold_out(everything.table, hashes, fields, seen_before(run), run.split_seed)
        if not len(valid_rows):
            raise DataError(
                f"{table.source} has too few different rows to hold some out for validation. "
                "Give at least two different ones for each class."
            )
        train, valid = everything.take(train_rows), everything.take(valid_rows)
    else:
        train, valid = everything, _read_validation(read_table(valid_data, options), layout, columns, fields)
        if repeated := int(np.isin(fingerprints(valid.table, valid.texts, columns.inputs), hashes).sum()):
            warn(f"{repeated:,} of the {len(valid):,} validation rows are training rows too, which flatters the score.")
    # The set of classes is no secret, but a number's scale comes from the training rows alone.
    fields = [Number.fit(train.table, field.column) if isinstance(field, Number) else field for field in fields]
    note_columns(columns.inputs, fields)
    note(f"Rows: {len(train):,} to train on, {len(valid):,} to validate on")
    seen = seen_after(run, hashes)
    return Dataset(layout, columns, fields, train, valid, everything if valid_data is None else None, seen)


def _read_validation(table: Table, layout: LongLayout | None, columns: Columns, fields: list[Field]) -> Examples:
    table = table.with_columns_named(columns.targets, "--target")
    table = layout.sequences(table, columns.targets) if layout else table
    if not any(field.truth(table).known.any() for field in fields):
        raise DataError(
            f"{table.source} (--valid) has no {listing(columns.targets)} that the training rows have. "
            "Spell the labels the same way in both."
        )
    return Examples.of(rows_with_a_target(table.with_columns_named(columns.inputs, "an input"), fields), columns)


def _find_layout(table: Table, run: Run, targets: list[str]) -> LongLayout | None:
    settings = run.settings
    if settings.group or settings.time_column:
        return LongLayout(settings.group, settings.time_column)
    if parent := run.parent_task(WholeTask):
        return parent.layout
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
