"""Entities from tags such as B-PER and I-PER, found and scored as conlleval does."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from recurra.scoring.metrics import Counts

# BILOU's L and U, and BMES's M, by their names in BIOES.
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_FORMS = (r"(?P<role>[BIMELSU])(?:[-_](?P<type>.+))?", r"(?P<type>.+)[-_](?P<role>[BIMELSU])")
OUTSIDE_TAGS = ("O", "o", "-")


class Tag(NamedTuple):
    role: str  # B, I, E, S, or O for anything else
    type: str = ""
    letter_at: int = 0  # where the role's letter stands


class Entities(NamedTuple):
    """Spans of steps, which are counted over all sequences."""

    starts: np.ndarray
    ends: np.ndarray
    types: np.ndarray


def parse_tag(tag: str) -> Tag:
    for form in _FORMS:
        if found := re.fullmatch(form, tag, re.IGNORECASE):
            return Tag(_ROLES[found["role"].upper()], found["type"] or "", found.start("role"))
    return Tag("O")


def roles_and_types(tags: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    names = tags.drop_nulls().unique().to_list()
    parsed = [*map(parse_tag, names), Tag("O")]
    ids = tags.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(len(names)).to_numpy()
    return np.array([tag.role for tag in parsed])[ids], np.array([tag.type for tag in parsed])[ids]


def find_entities(tags: pl.Series, firsts: np.ndarray) -> Entities:
    """`firsts` flags each sequence's first step. An I that continues nothing starts an entity."""
    roles, types = roles_and_types(tags)
    inside = roles != "O"
    # Some corpora give a type to the first tag only.
    same_type = (types == np.roll(types, 1)) | (types == "")
    continues = np.isin(roles, ("I", "E")) & np.isin(np.roll(roles, 1), ("B", "I")) & same_type & ~firsts
    starts = np.flatnonzero(inside & ~continues)
    return Entities(starts, np.flatnonzero(inside & ~np.roll(continues, -1)) + 1, types[starts])


def count_entities(truth: Entities, predicted: Entities, types: Sequence[str]) -> Counts:
    """For each of the sorted `types`. A hit has the true start, end and type."""
    _, true, said = np.intersect1d(truth.starts, predicted.starts, assume_unique=True, return_indices=True)
    hits = true[(truth.ends[true] == predicted.ends[said]) & (truth.types[true] == predicted.types[said])]
    found = truth.types, predicted.types, truth.types[hits]
    return Counts(*(np.bincount(np.searchsorted(types, names), minlength=len(types)) for names in found))


def entity_scores(truth: Entities, predicted: Entities) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """Over all entities, and for each type."""
    types = sorted({*truth.types.tolist(), *predicted.types.tolist()})
    counts = count_entities(truth, predicted, types)
    pooled = Counts(*(np.array([part.sum()]) for part in (counts.support, counts.predicted, counts.hits)))
    scores = {f"entity_{name}": float(getattr(pooled, name)[0]) for name in ("f1", "precision", "recall")}
    return scores, counts.per_class(types)
