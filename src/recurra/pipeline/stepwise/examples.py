"""From the user's data to training and validation sequences with known inputs and targets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from recurra.data.conll import is_conll
from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.splits import MOST_ROWS, split_in_time
from recurra.data.steps import Steps
from recurra.data.table import Table, listing
from recurra.data.values import as_text
from recurra.errors import DataError, SettingsError
from recurra.features.labels import Label
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.features.series import with_numbers
from recurra.features.trends import SPANS
from recurra.notes import note, warn
from recurra.pipeline.holdout import FLATTERED, fingerprints, seen_after, seen_before, split_unseen
from recurra.pipeline.run import Run
from recurra.pipeline.stepwise.columns import choose_targets, find_token_column, series_columns
from recurra.pipeline.targets import fit_targets, note_columns
from recurra.sequences import runs
from recurra.settings import Settings, flag
from recurra.tasks.stepwise import SeriesTagger, TextTagger
from recurra.tasks.stepwise.sentences import as_lists, find_targets, named_lists, tagged_steps
from recurra.tasks.stepwise.series import named_steps, series_steps

_FEWEST_SEQUENCES = 5  # to hold some out whole
_LONGEST_SENTENCE, _ENOUGH_TOKENS = 200, 12_000
# Steps of a series that are enough to judge by, in all and of a rare class.
_ENOUGH_STEPS, _ENOUGH_RARE_STEPS = 200_000, 2000
_TELLING_STEPS = 64  # a sequence is known by these first ones, also after it has grown
_CONTEXT = 2 * SPANS[-1]  # rows before a validation tail, which the model reads but is not scored on


@dataclass(frozen=True)
class Examples:
    settings: Settings  # with the layout that an `--init-from` model had
    inputs: dict[str, str]
    fields: list[Field]
    train: Steps
    valid: Steps
    scored: np.ndarray  # which steps of `valid` count
    everything: Steps | None  # where the split was ours
    seen: np.ndarray  # the low half of every sequence's fingerprint, a parent model's included

    @property
    def is_text(self) -> bool:
        return "text" in self.inputs.values()


def prepare(run: Run, data: Any, valid_data: Any) -> Examples:
    parent = run.parent_task(TextTagger) or run.parent_task(SeriesTagger)
    table = _read(run.settings, data, list(parent.target_kinds) if parent else [])
    settings = _inherited(run.settings, parent, table) if parent else run.settings
    targets = choose_targets(table, settings.target)
    if isinstance(parent, TextTagger):
        tokens: str | None = parent.inputs.column
    else:
        tokens = None if parent else find_token_column(table, settings, targets)
    if tokens:
        _check_layout(settings, table, tokens)
        steps = _text_steps(table, settings, tokens, targets)
        inputs, kinds = {tokens: "text"}, dict.fromkeys(targets, "label")
    else:
        table = table.with_columns_named(parent.input_kinds if parent else (), "an input of the --init-from model")
        steps = _series_steps(table, settings, targets)
        inputs, kinds = series_columns(steps, settings, targets)
    fields = fit_targets(run, steps.table, kinds)
    hashes, seen = _fingerprints(steps, inputs), seen_before(run)
    table = with_numbers(steps.table, inputs | kinds)
    table = replace(table, frame=table.frame.select(pl.selectors.by_name(*inputs | kinds)))
    steps = Steps(table, steps.lengths)

    if valid_data is None:
        train, valid, scored = _hold_out(steps, hashes, fields, seen, run.split_seed, is_text=bool(tokens))
    else:
        train, valid = steps, _validation_steps(_read(settings, valid_data, targets), settings, inputs, targets)
        scored = np.ones(len(valid.table), bool)
        if repeated := int(np.isin(_fingerprints(valid, inputs), hashes).sum()):
            warn(f"{repeated:,} of {len(valid):,} validation sequences are also in training, which flatters the score.")
    if not any(field.truth(valid.table).known[scored].any() for field in fields):
        way_out = "Add more rows" if valid_data is None else "Spell the labels of --valid as the training data does"
        raise DataError(f"{valid.table.source} has no {listing(targets)} to validate on. {way_out}.")
    # The set of classes is no secret, but a number's scale comes from the training rows alone.
    fields = [Number.fit(train.table, field.column) if isinstance(field, Number) else field for field in fields]
    seen = seen_after(run, hashes)
    examples = Examples(settings, inputs, fields, train, valid, scored, steps if valid_data is None else None, seen)
    _describe(examples)
    return examples


def _read(settings: Settings, data: Any, usual_targets: list[str]) -> Table:
    layout = [name for name in (settings.group, settings.time_column) if name]
    options = reading_options(
        settings, (*(settings.target or usual_targets or ["label"]), *(settings.input or ()), *layout)
    )
    return read_table(named_steps(named_lists(data)), replace(options, conll=not layout))


def _inherited(settings: Settings, parent: TextTagger | SeriesTagger, table: Table) -> Settings:
    """What an `--init-from` model says of the columns, where the options are silent."""
    own_layout = settings.group or settings.time_column or is_conll(table)
    if not own_layout and all(table.find(name) for name in (parent.group, parent.time) if name):
        settings = replace(settings, group=parent.group, time_column=parent.time)
    if not settings.target and (not is_conll(table) or all(map(table.find, parent.target_kinds))):
        settings = replace(settings, target=list(parent.target_kinds))
    if isinstance(parent, TextTagger):
        return settings
    kinds = {name: kind for name, kind in parent.target_kinds.items() if name in (settings.target or ())}
    kinds |= settings.kinds() | parent.input_kinds
    ahead = parent.ahead if settings.ahead is None else settings.ahead
    given = [f"{name}={kind}" for name, kind in kinds.items()]
    return replace(settings, input=list(parent.input_kinds), kind=given, ahead=ahead)


def _check_layout(settings: Settings, table: Table, tokens: str) -> None:
    own = table.find(tokens)
    if own is None or table.frame[own].dtype == pl.List:
        settings.refuse(("group", "time_column"), "to a table whose rows are whole sentences")
    elif settings.group:
        table.column(settings.group, "--group")
    elif not as_text(table, own).str.contains(r"\S\s+\S|^\[.*\]$").any():
        raise SettingsError(f"{table.source} has one token a row. Set --group to the column that names each sentence.")


def _text_steps(table: Table, settings: Settings, tokens: str, targets: list[str]) -> Steps:
    found = find_targets(table, targets)
    if len(found) < len(targets):
        table.with_columns_named(targets, "--target")
    return tagged_steps(table, tokens, found, settings.group, settings.time_column)


def _series_steps(table: Table, settings: Settings, targets: list[str]) -> Steps:
    """Lists in a column that is not read say nothing of the layout."""
    ignored = {table.column(name, "--ignore") for name in settings.ignore or ()}
    named = {table.column(name, "--input") for name in settings.input or ()} or set(table.frame.columns)
    read = (named - ignored) | set(targets)
    lists = [name for name in table.frame.columns if as_lists(table.frame[name]) is not None]
    if own := [name for name in lists if name in read]:
        for name in ("group", "time_column"):
            if getattr(settings, name):
                raise SettingsError(
                    f"{flag(name)} does not apply to a table whose rows are whole sequences, as the lists in "
                    f"{listing(own, 3)} are. Leave it out, or --ignore those columns."
                )
    blanks = [pl.lit(None, pl.String).alias(name) for name in lists if name not in read]
    table = replace(table, frame=table.frame.with_columns(blanks))
    return series_steps(table, [*targets, *table.frame.columns], settings.group, settings.time_column)


def _validation_steps(table: Table, settings: Settings, inputs: dict[str, str], targets: list[str]) -> Steps:
    if "text" in inputs.values():
        return _text_steps(table, settings, next(iter(inputs)), targets)
    table = table.with_columns_named(targets, "--target").with_columns_named(inputs, "an input")
    return series_steps(table, [*targets, *inputs], settings.group, settings.time_column)


def _fingerprints(steps: Steps, inputs: dict[str, str]) -> np.ndarray:
    heads = steps.heads(np.minimum(steps.lengths, _TELLING_STEPS))
    lists = pl.DataFrame([heads.lists(as_text(heads.table, name).cast(pl.String)) for name in inputs])
    return fingerprints(Table(lists, ""), {}, inputs)


def _hold_out(
    steps: Steps, hashes: np.ndarray, fields: list[Field], seen: np.ndarray, seed: int, *, is_text: bool
) -> tuple[Steps, Steps, np.ndarray]:
    """Whole sequences where there are enough of them, and otherwise the end of each."""
    rare = np.zeros(len(steps.table), bool)
    if not is_text and (labels := [field for field in fields if isinstance(field, Label)]):
        rare = labels[0].truth(steps.table).values == np.argmin(labels[0].counts)
    if len(np.unique(hashes)) >= _FEWEST_SEQUENCES or (is_text and steps.lengths.max() <= _LONGEST_SENTENCE):
        has_rare = np.bincount(steps.ragged(rare).owners(), rare, len(steps)) > 0
        enough = _ENOUGH_TOKENS if is_text else _enough_steps(rare)
        most = max(_FEWEST_SEQUENCES, round(enough / steps.lengths.mean()))
        most = most if is_text else min(most, MOST_ROWS)
        train, valid = map(steps.take, split_unseen(hashes, has_rare, seen, seed, most))
        return train, valid, np.ones(len(valid.table), bool)
    if np.isin(hashes.astype(np.uint32), seen).any():
        warn(FLATTERED)
    heads = _later_cuts(steps, split_in_time(steps.lengths, rare), rare)
    context = np.minimum(heads, 0 if is_text else _CONTEXT)
    lengths = steps.lengths - heads + context
    valid = Steps(steps.table.take(runs(steps.starts + heads - context, lengths)), lengths)
    return steps.heads(heads), valid, valid.positions >= np.repeat(context, lengths)


def _enough_steps(rare: np.ndarray) -> float:
    return max(_ENOUGH_STEPS, _ENOUGH_RARE_STEPS / rare.mean() if rare.any() else 0)


def _later_cuts(steps: Steps, heads: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """Tails that are longer than a score needs give their start to training, unless their rare steps lie there."""
    tails = steps.lengths - heads
    later = steps.lengths - np.ceil(tails * min(1, _enough_steps(rare) / max(1, tails.sum()))).astype(np.int64)
    left = rare[runs(steps.starts + later, steps.lengths - later)].sum()
    return later if left >= _ENOUGH_RARE_STEPS / 2 or not rare.any() else heads


def _describe(examples: Examples) -> None:
    ahead = examples.settings.ahead
    note_columns(examples.inputs, examples.fields, f", {ahead} rows later" if ahead else "")
    train, valid = examples.train, examples.valid
    unit, sequences = ("Tokens", "sentences") if examples.is_text else ("Rows", "sequences")
    trained, held = (
        f"{len(part.table):,}" + f" in {len(part):,} {sequences}" * (len(part) > 1) for part in (train, valid)
    )
    if examples.everything and len(train) == len(examples.everything):
        held = f"the {np.count_nonzero(examples.scored):,} that follow them"
    note(f"{unit}: {trained} to train on, {held} to validate on")
