"""Finds a column that alone gives a target away, such as the star rating beside a sentiment label."""

import numpy as np
import polars as pl

from recurra.data.table import Table
from recurra.data.values import as_labels, as_numbers

_FEWEST_ROWS = 10
# The share of a blind guess's error that a giveaway still makes.
_ERROR_LEFT = 0.02


def gives_away(table: Table, column: str, kind: str, target: str, target_kind: str) -> bool:
    """Whether each row's target is told by the next row in order of `column`, which never sees its own answer."""
    cells = table.frame[column]
    per_step = cells.dtype == pl.List and kind != "multi-label"
    if per_step and (table.group is None or (cells.list.drop_nulls().list.n_unique() > 1).any()):
        return False
    if (kind in ("text", "audio") and not per_step) or (kind == "multi-label" and target_kind != kind):
        return False

    def read(name: str, name_kind: str) -> pl.Series:
        values = as_numbers(table, name) if name_kind == "number" else as_labels(table, name)
        if values.dtype != pl.List:
            return values
        return (
            values.list.sort().list.join(",") if name_kind == "multi-label" else values.list.drop_nulls().list.first()
        )

    rows = pl.DataFrame({"key": read(column, kind), "answer": read(target, target_kind)}).drop_nulls("answer")
    if len(rows) < _FEWEST_ROWS or rows["answer"].n_unique() < 2:
        return False
    # Shuffled first, so that a file sorted by its target does not pass for a leak.
    rows = rows[np.random.default_rng(0).permutation(len(rows))].sort("key", maintain_order=True)
    keys = rows["key"].rle_id().to_numpy()
    answers = rows["answer"].to_numpy() if target_kind == "number" else rows["answer"].rank("dense").to_numpy()
    comparable = np.ones(len(rows) - 1, bool) if kind == "number" else np.diff(keys) == 0
    if comparable.sum() < len(rows) / 2:
        return False
    if target_kind == "number":
        if kind == "number" and (np.diff(keys) == 0).sum() < len(rows) / 2:
            known = rows.drop_nulls()
            return len(known) > 0.9 * len(rows) and abs(known.select(pl.corr("key", "answer")).item() or 0) > 0.9995
        return bool(np.mean(np.diff(answers)[np.diff(keys) == 0] ** 2) <= 0.001 * 2 * answers.var())
    shares = np.bincount(answers) / len(answers)
    changes = np.count_nonzero((answers[1:] != answers[:-1]) & comparable)
    if kind == "number":
        changes -= np.count_nonzero(shares) - 1  # sorted numbers pass from class to class this often
    blind = (1 - (shares**2).sum()) * comparable.sum()
    return bool(blind >= 4 + (np.count_nonzero(shares) - 1) * (kind == "number") and changes <= _ERROR_LEFT * blind)
