"""Dense ids for the n-grams that training saw often enough."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np

from recurra.stored import stored

_MOST_BITS = 24
# A table of every bucket takes up to 64 MB and tens of milliseconds to make, so the first few sentences do without.
_FEW_HASHES, _FEW_LOOKUPS = 10_000, 100


@stored("hash_index")
@dataclass(frozen=True)
class HashIndex:
    """A kept n-gram's id is its place in `buckets`, from 1; any other n-gram's is 0."""

    buckets: np.ndarray  # the top `bits` bits of each kept hash, rising
    bits: int

    @classmethod
    def fit(cls, hashes: np.ndarray, *, min_count: int, max_size: int) -> tuple[Self, np.ndarray]:
        """The index of the commonest hashes, and how often each occurred. Overwrites `hashes`."""
        bits = min(_MOST_BITS, max(16, (16 * len(hashes)).bit_length()))
        hashes >>= 32 - bits
        buckets, counts = np.unique(hashes, return_counts=True)
        kept = np.flatnonzero(counts >= min_count)
        kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[:max_size]])
        return cls(buckets[kept], bits), counts[kept]

    def __len__(self) -> int:
        return len(self.buckets)

    def lookup(self, hashes: np.ndarray) -> np.ndarray:
        wanted = hashes >> (32 - self.bits)
        if len(self) and len(wanted) < _FEW_HASHES and next(self._small_lookups) < _FEW_LOOKUPS:
            places = self.buckets.searchsorted(wanted)
            return ((places + 1) * (self.buckets.take(places, mode="clip") == wanted)).astype(np.int32)
        return self._ids.take(wanted)

    @cached_property
    def _small_lookups(self) -> Iterator[int]:
        return count()

    @cached_property
    def _ids(self) -> np.ndarray:
        ids = np.zeros(1 << min(self.bits, _MOST_BITS), np.int32)
        ids[self.buckets] = np.arange(1, len(self) + 1)
        return ids
