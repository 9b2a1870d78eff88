"""Which inputs to validate on: none that shares its input, its translation or its `--group` with a training one."""

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from recurra.data.values import as_labels
from recurra.errors import DataError
from recurra.pipeline.holdout import split_unseen
from recurra.tasks.generative.pairs import Pairs, sentence_key

# Outputs that many inputs share are a closed set of answers, not copies of a pair.
_MOST_INPUTS_A_TRANSLATION = 20


def split_pairs(pairs: Pairs, group: str | None, known: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """`known` marks the rows that an `--init-from` model has trained on."""
    rows = pl.DataFrame({"row": np.arange(len(pairs))})
    keys = [rows.with_columns(key=pl.Series(pairs.keys()))]
    if not pairs.images:
        written = rows.with_columns(key=pl.Series([sentence_key(found[0]) for found in pairs.references]))
        keys.append(written.filter(pl.len().over("key") <= min(_MOST_INPUTS_A_TRANSLATION, max(2, len(pairs) // 20))))
    if group:
        keys.append(rows.with_columns(key=as_labels(pairs.table, pairs.table.column(group, "--group"))).drop_nulls())
    edges = pl.concat(frame.select("row", first=pl.col("row").min().over("key")) for frame in keys).to_numpy()
    graph = coo_array((np.ones(len(edges)), (edges[:, 0], edges[:, 1])), shape=(len(pairs), len(pairs)))
    families = connected_components(graph, directed=False)[1]
    train, valid = split_unseen(families, np.zeros(len(pairs), np.int64), families[known].astype(np.uint32), seed)
    if not len(valid):
        raise DataError(f"{pairs.table.source} has too few different inputs to hold some out for validation. Add some.")
    return train, valid
