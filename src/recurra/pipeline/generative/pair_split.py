"""Which inputs to validate on: none that shares its input, its translation or its `--group` with a training one."""

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from recurra.data.splits import split_rows
from recurra.data.values import as_labels
from recurra.errors import DataError
from recurra.tasks.generative.pairs import Pairs

# Outputs that many inputs share are a closed set of answers, not copies of a pair.
_MOST_INPUTS_A_TRANSLATION = 20


def split_pairs(pairs: Pairs, group: str | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rows = pl.DataFrame({"row": np.arange(len(pairs))})
    if pairs.images:
        keys = [rows.with_columns(key=pl.Series([image.tobytes() for image in pairs.thumbnails()]))]
    else:
        written = rows.with_columns(key=pl.Series(pairs.references)).explode("key")
        # Letter case and a final stop make no new sentence.
        plain = pl.col("key").str.to_lowercase().str.replace(r"[\s.!?]+$", "")
        keys = [frame.with_columns(key=plain) for frame in (rows.with_columns(key=pl.Series(pairs.sources)), written)]
        keys[1] = keys[1].filter(pl.len().over("key") <= min(_MOST_INPUTS_A_TRANSLATION, max(2, len(pairs) // 20)))
    if group:
        keys.append(rows.with_columns(key=as_labels(pairs.table, pairs.table.column(group, "--group"))).drop_nulls())
    edges = pl.concat(frame.select("row", first=pl.col("row").min().over("key")) for frame in keys).to_numpy()
    graph = coo_array((np.ones(len(edges)), (edges[:, 0], edges[:, 1])), shape=(len(pairs), len(pairs)))
    train, valid = split_rows(connected_components(graph, directed=False)[1], np.zeros(len(pairs), np.int64), seed)
    if not len(valid):
        raise DataError(f"{pairs.table.source} has too few different inputs to hold some out for validation. Add some.")
    return train, valid
