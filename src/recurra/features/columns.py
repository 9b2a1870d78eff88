"""Which columns are targets and inputs, and of what kind."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from recurra.data.cells import flatten
from recurra.data.table import Table, listing
from recurra.data.values import as_labels, as_numbers, as_text, is_numeric, is_time
from recurra.errors import DataError, SettingsError
from recurra.features.leaks import gives_away
from recurra.features.multi_labels import find_separator
from recurra.features.series import MOST_STEP_LABELS
from recurra.notes import note
from recurra.settings import Settings

_ID_NAME = re.compile(
    r"(?i:^(unnamed: ?\d+|index|idx|no\.?|#|row(_?(name|no|num(ber)?))?|file(name)?|순번)$|(^|[\W_])(uu|gu)?id$)"
    r"|번호$|[a-z]I[dD]$"
)
_TEXT_NAME = re.compile(r"(?i)text|title|subject|body|comment|review|message|sentence|제목|내용|본문|리뷰|댓글|문장")
_SOUND_FILE = r"(?i)\.(wav|flac|ogg|mp3|aiff?)$"
_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Columns:
    """Kinds by column name."""

    targets: dict[str, str]
    inputs: dict[str, str]


def choose_columns(table: Table, settings: Settings, targets: list[str], target_kind: str) -> Columns:
    """Obey `--input`, `--ignore` and `--kind`, infer the rest, and say what is left out and why."""
    asked = {table.column(name, "--kind"): kind for name, kind in settings.kinds().items()}
    if "image" in asked.values():
        raise SettingsError("Only `recurra train caption` reads images. Leave out that --kind.")
    sample = table.take(np.sort(np.random.default_rng(0).permutation(len(table))[:_SAMPLE_ROWS]))
    chosen = {name: asked.get(name) or _target_kind(sample, name, target_kind, len(targets)) for name in targets}
    for name, kind in chosen.items():
        if kind in ("text", "audio"):
            raise SettingsError(f"The target {name!r} cannot be {kind}. Set --kind to label, multi-label or number.")

    ignored = {table.column(name, "--ignore") for name in settings.ignore or ()}
    named = list(dict.fromkeys(table.column(name, "--input") for name in settings.input or ()))
    for name in named:
        if name in targets or name in ignored:
            raise SettingsError(f"{name!r} is given as --input and as a target or --ignore. Choose one.")
    not_inputs = {*targets, *ignored, table.group, table.find(settings.time_column or "")}
    inputs, left_out = {}, {}
    for name in named or [name for name in table.frame.columns if name not in not_inputs]:
        kind = asked.get(name) or input_kind(sample, name)
        if not named and name not in asked and (reason := unusable(sample, name, kind)):
            left_out[name] = reason
        else:
            inputs[name] = kind
    _settle_sequences(sample, inputs, asked)
    for name, kind in list(inputs.items()) if not named else ():
        for target in targets:
            if gives_away(sample, name, kind, target, chosen[target]):
                left_out[name] = f"it alone gives {target!r} away"
                inputs.pop(name, None)
    for name, reason in left_out.items():
        note(f"Left out {name!r}: {reason}. To use it, name it with --input.")
    if unused := [name for name in asked if name not in inputs and name not in targets]:
        raise SettingsError(f"--kind names {listing(unused)}, which is neither an input nor a target. Leave it out.")
    if not inputs:
        raise DataError(
            f"{table.source} has no column to learn from. Its columns: {listing(table.frame.columns)}. "
            "Name one with --input."
        )
    return Columns(chosen, inputs)


def _target_kind(table: Table, name: str, usual: str, targets: int) -> str:
    numeric = table.frame[name].dtype != pl.List and is_numeric(table, name)
    if usual == "number" and (numeric or targets == 1):
        return "number"
    labels = as_labels(table, name).drop_nulls()
    if labels.dtype == pl.List:
        return "multi-label" if (labels.list.len() != 1).any() else "label"
    distinct = labels.n_unique()
    if numeric and distinct > 20 and (labels.str.contains(".", literal=True).any() or distinct > len(labels) / 3):
        if targets == 1:
            raise DataError(
                f"{table.source}: {name!r} holds {distinct:,} different numbers, which is no set of classes. "
                f"Use `recurra train regress`, or insist with --kind {name}=label."
            )
        return "number"
    # 1,5 and 2,5 may be ratings with a decimal comma, but then no part is a label on its own.
    decimal_commas = numeric and labels.str.contains(r"^-?\d+(,[05]0?)?$").all()
    return "multi-label" if len(labels) and not decimal_commas and find_separator(labels) else "label"


def input_kind(table: Table, name: str) -> str:
    if is_numeric(table, name):
        # 404 200 200 could be one number with spaces between its thousands, but not in every cell.
        codes = table.frame[name].drop_nulls()
        is_codes = codes.dtype == pl.String and codes.str.contains(r"^\d{3}( \d{3})*$").all()
        return "text" if is_codes and codes.str.contains(" .* ").any() else "number"
    cells = as_labels(table, name).drop_nulls()
    if cells.dtype == pl.List:
        items = cells.explode(empty_as_null=False).drop_nulls()
        if table.group is not None:
            return "label" if items.n_unique() <= MOST_STEP_LABELS else "text"
        is_set = (cells.list.n_unique() == cells.list.len()).all() and items.n_unique() <= len(items) / 5
        return "multi-label" if is_set else "text"
    if cells.is_empty():
        return "text"
    if cells.str.contains(_SOUND_FILE).all():
        return "audio"
    words = int(cells.str.count_matches(r"\S+").sum()) / len(cells)
    if words <= 8 and (separator := find_separator(cells)):
        parts = cells.str.split(separator).explode().str.strip_chars()
        if parts.n_unique() <= len(parts) / 5 and int(parts.str.count_matches(r"\S+").sum()) <= 2 * len(parts):
            return "multi-label"
    if words > 1 and _TEXT_NAME.search(name):
        return "text"
    distinct = cells.n_unique() / len(cells)
    return "label" if (distinct <= 0.2 and words <= 3) or (distinct <= 0.5 and words == 1) else "text"


def unusable(table: Table, name: str, kind: str) -> str | None:
    cells = as_text(table, name)
    is_list = cells.dtype == pl.List
    values = flatten(cells)
    filled = values.drop_nulls()
    if filled.is_empty():
        return "it is empty"
    if values.n_unique() == 1 and len(values) > 1:
        return "it has one value only"
    if kind == "audio":
        return None
    if is_time(table, name):
        return "it holds dates"
    if is_list and table.group is None:
        return None
    distinct = filled.n_unique() / len(filled)
    one_word = kind == "number" or not filled.str.contains(r"\s").any()
    if _ID_NAME.search(name) and distinct > 0.2 and (one_word or name == "file"):
        return "it is an id"
    if distinct == 1 and len(filled) >= 10 and one_word:
        if kind == "number":
            numbers = flatten(as_numbers(table, name)).drop_nulls().to_numpy()
            counts_up = (np.diff(numbers) > 0).all() or np.ptp(numbers) == len(numbers) - 1
            return "it is an id" if counts_up and (numbers % 1 == 0).all() else None
        if filled.str.contains(r"^[[:alpha:]_-]{0,12}[0-9a-fA-F_-]+$").all() and filled.str.contains(r"\d").sum():
            return "it is an id"
    return None


def _settle_sequences(table: Table, inputs: dict[str, str], asked: dict[str, str]) -> None:
    """Choices that depend on the other inputs."""
    per_step = {name for name in inputs if table.frame[name].dtype == pl.List and inputs[name] != "multi-label"}
    guessed = [name for name, kind in inputs.items() if kind in ("label", "multi-label") and name not in asked]
    if not any(inputs[name] == "number" for name in per_step):
        # Events with no sensor beside them are symbols, which have an embedding and n-grams.
        inputs |= {name: "text" for name in guessed if name in per_step}
    if len(inputs) == len(guessed) == 1:
        # Short texts that repeat look like labels, but a lone input is what the user means the model to read.
        inputs[guessed[0]] = "text"
