"""The validation split."""

import numpy as np

_SHARE = 0.1
_SMALL_SHARE, _SMALL_ROWS = 0.2, 500
MOST_ROWS = 5000
_TAIL_SHARES = (0.2, 0.3, 0.1, 0.4, 0.5, 0.6, 0.7, 0.8)


def validation_size(rows: int, most: int = MOST_ROWS) -> int:
    """A tenth of the rows; up to a fifth where that is too few to judge by; never more than a score needs."""
    return max(1, min(most, round(max(_SHARE * rows, min(_SMALL_SHARE * rows, _SMALL_ROWS)))))


def split_rows(
    groups: np.ndarray, strata: np.ndarray, seed: int, most: int = MOST_ROWS
) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation row numbers.

    Rows that share a number in `groups` stay on one side. Each of the `strata` gives validation its share, and at
    least one group if it has three or more; it always keeps one for training.
    """
    _, first_rows, group_of_row, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    share = validation_size(len(groups), most) / len(groups)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(strata[first_rows[order]], kind="stable")]
    held_out = np.zeros(len(sizes), bool)
    by_stratum = np.split(order, np.flatnonzero(np.diff(strata[first_rows[order]])) + 1)
    for members in by_stratum:
        wanted = max(round(share * sizes[members].sum()), len(members) >= 3)
        fitting = members[sizes[members] <= max(wanted / 2, sizes[members].min())][: len(members) - 1]
        held_out[fitting[np.cumsum(sizes[fitting]) - sizes[fitting] < wanted]] = True
    largest = max(by_stratum, key=len)
    if not held_out.any() and len(largest) > 1:
        held_out[largest[0]] = True
    return np.flatnonzero(~held_out[group_of_row]), np.flatnonzero(held_out[group_of_row])


def split_in_time(lengths: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """How many of each sequence's first steps to train on; validation has the rest.

    `flags` marks the steps of a rare class. The cut moves to where both sides have some, if there is such a place.
    """
    places = (np.arange(len(flags)) - np.repeat(np.cumsum(lengths) - lengths, lengths))[flags]
    for share in _TAIL_SHARES:
        heads = np.ceil(lengths * (1 - share)).astype(np.int64)
        late = np.count_nonzero(places >= np.repeat(heads, lengths)[flags])
        if len(places) / 15 <= late <= 2 / 3 * len(places):
            return heads
    return np.ceil(lengths * (1 - _TAIL_SHARES[0])).astype(np.int64)
