"""Whether a table is text or a series, which columns it is tagged from, and of what kind its targets are."""

from dataclasses import replace

import numpy as np
import polars as pl

from recurra.data.cells import flatten
from recurra.data.conll import TOKEN_NAMES, is_conll, last_column, token_column
from recurra.data.steps import Steps
from recurra.data.table import Table, listing, name_key
from recurra.data.values import as_labels, as_numbers, is_numeric
from recurra.errors import DataError, SettingsError
from recurra.features.columns import choose_columns, input_kind, unusable
from recurra.features.series import MOST_STEP_LABELS
from recurra.notes import note
from recurra.settings import Settings
from recurra.tasks.stepwise.sentences import as_lists, split_cells

_MOST_NUMBERED_CLASSES = 20
_SAMPLE_ROWS = 2000


def choose_targets(table: Table, wanted: list[str] | None) -> list[str]:
    if not wanted and is_conll(table):
        if last_column(table) == token_column(table):
            raise DataError(f"{table.source} has tokens but no tags. Put each token's tag after it, on its line.")
        return [last_column(table)]
    return list(dict.fromkeys(table.column(name, "--target") for name in wanted or ["label"]))


def find_token_column(table: Table, settings: Settings, targets: list[str]) -> str | None:
    """The column of tokens, or None if the table is a series."""
    named = [table.column(name, "--input") for name in settings.input or ()]
    asked = {table.column(name, "--kind"): kind for name, kind in settings.kinds().items()}
    skipped = {*targets, *(table.column(name, "--ignore") for name in settings.ignore or ())}
    skipped |= {table.find(name) or name for name in (settings.group, settings.time_column) if name}
    others = named or [name for name in table.frame.columns if name not in skipped]
    others.sort(key=lambda name: name_key(name) not in TOKEN_NAMES)
    found = [name for name in others if asked.get(name) == "text"]
    if is_conll(table):
        found += named or [token_column(table)]
    sample = table.take(np.arange(min(len(table), _SAMPLE_ROWS)))
    if not found and settings.ahead is None:
        found = [name for name in others if name not in asked and _holds_sentences(sample, name, targets[0])]
    if not found and settings.ahead is None and not any(_is_measured(table, name, asked) for name in targets):
        found = _words_by_row(sample, [name for name in others if name not in asked])
    if not found:
        return None
    if len(named) > 1 or found[0] in targets:
        raise SettingsError("A text tagger reads one column of tokens, and no target. Give only that as --input.")
    if wrong := [name for name, kind in asked.items() if kind != ("label" if name in targets else "text")]:
        raise SettingsError(f"A text tagger reads text and predicts labels. Leave out --kind for {listing(wrong)}.")
    return found[0]


def _holds_sentences(table: Table, name: str, target: str) -> bool:
    if table.frame[name].dtype not in (pl.String, pl.List(pl.String)) or is_numeric(table, name):
        return False
    if as_lists(table.frame[target]) is not None:
        return not is_numeric(Table(split_cells(table.frame[name]).to_frame(), ""), name)
    # Tags between spaces: as many as the text has words, or characters.
    tags, cells = split_cells(table.frame[target]).list.len(), table.frame[name]
    counts = [split_cells(cells).list.len(), *([cells.str.len_chars()] if cells.dtype == pl.String else [])]
    varied = tags.drop_nulls().n_unique() > 1 or name_key(name) in (*TOKEN_NAMES, "text", "sentence")
    return varied and (tags > 1).any() and any((tags == count).sum() > 0.8 * tags.count() for count in counts)


def _words_by_row(table: Table, columns: list[str]) -> list[str]:
    """In a long table: a column that is named like tokens, or symbols of many kinds with no sensor beside them."""
    kinds = {name: input_kind(table, name) for name in columns if not table.frame[name].dtype.is_nested()}
    usable = [name for name, kind in kinds.items() if not unusable(table, name, kind)]
    words = [name for name in usable if kinds[name] != "number"]
    alone = len(usable) == len(words) == 1 and table.frame[words[0]].n_unique() > MOST_STEP_LABELS
    return words if alone else [name for name in words if name_key(name) in TOKEN_NAMES]


def _is_measured(table: Table, name: str, asked: dict[str, str]) -> bool:
    """Whether a target is a quantity, and not the number of a class."""
    if name in asked or not is_numeric(table, name):
        return asked.get(name) == "number"
    values = flatten(as_numbers(table, name)).drop_nulls().to_numpy()
    distinct, changes = len(np.unique(values)), np.abs(np.diff(values))
    counts_down = distinct > 10 and np.mean(changes[changes > 0] == 1) > 0.9
    return bool(distinct > _MOST_NUMBERED_CLASSES or (distinct > 2 and (values % 1).any()) or counts_down)


def series_columns(steps: Steps, settings: Settings, targets: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The kinds of the inputs and of the targets."""
    table, ahead = steps.table, settings.ahead or 0
    asked = {table.column(name, "--kind"): kind for name, kind in settings.kinds().items()}
    if wrong := [name for name, kind in asked.items() if kind not in ("label", "number")]:
        raise SettingsError(f"In a series, --kind is label or number. Change it for {listing(wrong)}.")
    kinds = {name: "number" if _is_measured(table, name, asked) else "label" for name in targets}
    layout = [name for name in (settings.group, settings.time_column) if name and table.find(name)]
    named = {table.column(name, "--input") for name in settings.input or ()}
    # A target's present value gives nothing away, so `--input` may name it. Its later value then needs another name.
    answers = {name: f"{name} {ahead} rows later" if ahead and name in named else name for name in targets}
    if ahead:
        later = np.minimum(np.arange(len(table)) + ahead, np.repeat(steps.starts + steps.lengths - 1, steps.lengths))
        table = replace(table, frame=table.frame.with_columns(table.frame[t][later].alias(answers[t]) for t in targets))
    ignored = [*(settings.ignore or ()), *(name for name in (*layout, *targets) if table.find(name) not in named)]
    given = {name: kind for name, kind in (asked | kinds).items() if name not in targets or name in named}
    given |= {answers[name]: kind for name, kind in kinds.items()}
    settings = replace(settings, ignore=ignored, kind=[f"{name}={kind}" for name, kind in given.items()])
    chosen = choose_columns(table, settings, list(answers.values()), "label").inputs
    inputs = {name: "number" if kind == "number" else "label" for name, kind in chosen.items()}
    for name, kind in inputs.items():
        if kind == "label" and (count := as_labels(table, name).n_unique()) > MOST_STEP_LABELS:
            note(f"{name!r} has {count:,} different values; the model tells the {MOST_STEP_LABELS} commonest apart.")
    return inputs, kinds
