"""Fits the targets, and refuses those that cannot be learned."""

from collections import Counter
from dataclasses import replace

import numpy as np

from recurra import limits
from recurra.data.table import Table, listing, quote
from recurra.errors import DataError, SettingsError
from recurra.features.labels import Label
from recurra.features.multi_labels import MultiLabel
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.notes import note, warn
from recurra.pipeline.run import Run


def fit_targets(run: Run, table: Table, kinds: dict[str, str]) -> list[Field]:
    fields: list[Field] = []
    for name, kind in kinds.items():
        if kind == "multi-label":
            fields.append(MultiLabel.fit(table, name, blank_is_missing=len(kinds) > 1))
            if blanks := table.frame[name].null_count():
                meaning = "missing; write [] for a row with no label" if len(kinds) > 1 else "rows with no label"
                note(f"{blanks:,} blank cells of {name!r} count as {meaning}.")
        else:
            fields.append(Label.fit(table, name) if kind == "label" else Number.fit(table, name))
        _check(table, fields[-1])
    if run.parent:
        _warn_of_lost_classes(getattr(run.parent.task, "fields", []), fields)
    return _with_positive(fields, run.settings.positive)


def rows_with_a_target(table: Table, fields: list[Field]) -> Table:
    usable = np.any([field.truth(table).present for field in fields], axis=0)
    if usable.all():
        return table
    names, first = listing(field.column for field in fields), table.locate(int(usable.argmin()))
    note(f"Left out {np.count_nonzero(~usable):,} rows with no {names}, the first at {first}.")
    return table.take(np.flatnonzero(usable))


def choose_metrics(fields: list[Field], asked: str | None, for_flags: str | None = None) -> list[str]:
    """Each target's main score. `for_flags` replaces the default for a target of two classes."""
    if asked and not any(asked in field.metric_names for field in fields):
        possible = dict.fromkeys(name for field in fields for name in field.metric_names)
        raise SettingsError(f"--metric {asked} does not apply to these targets. Choose one of: {', '.join(possible)}.")
    return [
        next(m for m in (asked, for_flags, field.default_metric) if m and m in field.metric_names) for field in fields
    ]


def note_columns(inputs: dict[str, str], fields: list[Field], when: str = "") -> None:
    by_kind: dict[str, list[str]] = {}
    for name, kind in inputs.items():
        by_kind.setdefault(kind, []).append(name)
    note("Inputs: " + "; ".join(f"{listing(names, 8)} ({kind})" for kind, names in by_kind.items()))
    for field in fields:
        note(f"Target: {_describe(field)}{when}")


def _describe(field: Field) -> str:
    if isinstance(field, Number):
        return f"{field.column!r} (number)"
    positive = field.positive if isinstance(field, Label) else None
    which = "" if positive is None else f"; {quote(field.classes[positive])} is the positive one"
    return f"{field.column!r} ({field.kind}, {len(field.classes)} classes: {listing(field.classes, 8)}{which})"


def _check(table: Table, field: Field) -> None:
    name = field.column
    # First, because the truth of a multi-label target has a flag for each row and class.
    if not isinstance(field, Number) and (
        len(field.classes) > limits.CLASSES or (len(field.classes) >= 10 and max(field.counts) == 1)
    ):
        raise DataError(
            f"{table.source}: {name!r} has {len(field.classes):,} different values in {len(table):,} rows. "
            f"Classes must repeat, and the limit is {limits.CLASSES:,}. Is --target the right column?"
        )
    truth = field.truth(table)
    if not truth.present.any():
        raise DataError(f"{table.source} has no value in {name!r}. Fill it in, or set --target to another column.")
    if isinstance(field, Number):
        if not np.ptp(truth.values[truth.present]):
            raise DataError(f"{table.source}: every {name!r} is {field.mean:g}. A model needs values that differ.")
        return
    if len(field.classes) < 2:
        found = f"only one class, {quote(field.classes[0])}" if field.classes else "no class"
        raise DataError(f"{table.source}: {name!r} has {found}. Add rows of another class, or change --target.")
    spellings = Counter(label.casefold().rstrip(".") for label in field.classes)
    if alike := [label for label in field.classes if spellings[label.casefold().rstrip(".")] > 1]:
        warn(f"{name!r} has classes that are spelled almost alike: {listing(alike)}. Each is a class of its own.")


def _warn_of_lost_classes(before: list[Field], now: list[Field]) -> None:
    earlier = {field.column: field.classes for field in before if not isinstance(field, Number)}
    for field in now:
        kept = [] if isinstance(field, Number) else field.classes
        if lost := [name for name in earlier.get(field.column, ()) if name not in kept]:
            warn(f"The new rows have no {listing(lost)} in {field.column!r}, so this model never predicts that.")


def _with_positive(fields: list[Field], positive: str | None) -> list[Field]:
    chosen = [
        replace(field, positive=field.classes.index(positive))
        if isinstance(field, Label) and positive is not None and len(field.classes) == 2 and positive in field.classes
        else None
        for field in fields
    ]
    if positive is not None and not any(chosen):
        raise SettingsError(f"--positive {positive} is not a class of a target with two classes.")
    return [new or field for new, field in zip(chosen, fields, strict=True)]
