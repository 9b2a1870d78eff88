"""Which rows to validate on: none that is a copy of a training row, or that an `--init-from` model has seen."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
import polars as pl

from recurra.data.splits import MOST_ROWS, split_rows
from recurra.data.table import Table
from recurra.data.values import as_text
from recurra.features.numbers import Number
from recurra.features.schema import Field, Texts
from recurra.notes import note, warn
from recurra.pipeline.run import Run
from recurra.sequences import distinct

FLATTERED = "The --init-from model has trained on these rows, so the score flatters it. Give new ones as --valid."
_FEWEST_NEW_ROWS = 10


def hashes_of(keys: Iterable[bytes]) -> np.ndarray:
    return np.fromiter((blake2b(key, digest_size=8).digest() for key in keys), "S8").view("<u8")


def seen_before(run: Run) -> np.ndarray:
    """The low half of each hash that the `--init-from` model has trained on."""
    return run.parent.task.seen if run.parent else np.zeros(0, np.uint32)  # type: ignore[attr-defined]


def seen_after(run: Run, hashes: np.ndarray) -> np.ndarray:
    return distinct(np.concatenate([seen_before(run), hashes.astype(np.uint32)]))


def fingerprints(table: Table, texts: Texts, kinds: dict[str, str]) -> np.ndarray:
    """A stable hash of each row's sequences, equal for duplicates."""

    def cells(name: str) -> pl.Series:
        if name in texts:
            return pl.Series(texts[name], dtype=pl.String).str.to_lowercase()
        text = as_text(table, name)
        return text.list.eval(pl.element().fill_null("")).list.join(" ") if text.dtype == pl.List else text

    def joined(names: list[str]) -> pl.Expr:
        return pl.concat_str(pl.lit(""), *(pl.lit(cells(name)).fill_null("") for name in names), separator="\t")

    per_step = [name for name, kind in kinds.items() if kind != "multi-label" and table.frame[name].dtype == pl.List]
    sequences = [name for name, kind in kinds.items() if kind in ("text", "audio") or name in per_step]
    keys = pl.select(key=joined(sequences or list(kinds)))
    if sequences and (others := [name for name in kinds if name not in sequences]):
        # A blank or a stock phrase makes no duplicates of rows that differ in their other columns.
        common = pl.len().over("key") > max(5, len(table) // 100)
        keys = keys.select(key=pl.when(common).then(pl.col("key") + joined(others)).otherwise("key"))
    return hashes_of(key.encode() for key in keys["key"])


def hold_out(
    table: Table, hashes: np.ndarray, fields: list[Field], seen: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation row numbers. `seen` holds the low half of each hash that a parent model trained on."""
    return split_unseen(hashes, _strata(table, fields), seen, seed)


def split_unseen(
    hashes: np.ndarray, strata: np.ndarray, seen: np.ndarray, seed: int, most: int = MOST_ROWS
) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(~np.isin(hashes.astype(np.uint32), seen))
    if len(rows) < len(hashes):
        if len(np.unique(hashes[rows])) < _FEWEST_NEW_ROWS:
            warn(FLATTERED)
            rows = np.arange(len(hashes))
        else:
            note(f"The --init-from model has seen {len(hashes) - len(rows):,} of the rows; validation uses the others.")
    valid = rows[split_rows(hashes[rows], strata[rows], seed, most)[1]]
    return np.delete(np.arange(len(hashes)), valid), valid


def _strata(table: Table, fields: list[Field]) -> np.ndarray:
    """Each row's rarest class over all targets, so that rare ones reach both sides."""
    strata, rarest, first = np.full(len(table), -1), np.full(len(table), np.inf), 0
    for field in fields:
        if not isinstance(field, Number):
            entries = field.entries(table).ids
            counts = np.array(field.counts)[entries.values]
            order = np.argsort(-counts, kind="stable")
            rows, ids, counts = entries.owners()[order], entries.values[order], counts[order]
            rarer = counts < rarest[rows]
            strata[rows[rarer]], rarest[rows[rarer]] = first + ids[rarer], counts[rarer]
            first += len(field.classes)
    return strata
