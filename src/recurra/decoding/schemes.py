"""BIO, BIOES and their kin: the states that a network tells apart, and how the user's file spells each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from recurra.decoding.tags import Rules
from recurra.scoring.entities import OUTSIDE_TAGS, find_entities, parse_tag, roles_and_types
from recurra.sequences import runs
from recurra.stored import stored

_IN_BIO = {"E": "I", "S": "B"}


def marks_entities(classes: list[str]) -> bool:
    tags = [parse_tag(name) for name in classes if name not in OUTSIDE_TAGS]
    roles = {tag.role for tag in tags}
    return "O" not in roles and bool(roles & {"B", "I"}) and (any(tag.type for tag in tags) or {"B", "I"} <= roles)


@stored("tag_scheme")
@dataclass(frozen=True)
class Scheme:
    """State 0 is outside any entity. Then each type has a state for each of the `roles`."""

    types: list[str]
    roles: str
    spellings: list[str]  # each state's tag; empty for a state 0 that the data never has
    begins_with_inside: bool  # IOB1, where B only parts two entities that touch

    @classmethod
    def fit(cls, tags: pl.Series, firsts: np.ndarray, classes: list[str], *, sees_ends: bool) -> Self:
        """A network that `sees_ends` learns where an entity stops, even if the file does not mark that."""
        parsed = {name: parse_tag(name) for name in classes if name not in OUTSIDE_TAGS}
        entities = find_entities(tags, firsts)
        marks_ends = any(tag.role in "ES" for tag in parsed.values())
        letters = {tag.role: name[tag.letter_at] for name, tag in parsed.items()}
        bare = {tag.role: name for name, tag in parsed.items() if not tag.type}

        def spell(kind: str, role: str) -> str:
            role = role if marks_ends else _IN_BIO.get(role, role)
            own = {tag.role: (name, tag.letter_at) for name, tag in parsed.items() if tag.type == kind}
            if role in own or role in bare:
                return own[role][0] if role in own else bare[role]
            name, place = next(iter(own.values()))
            return name[:place] + letters.get(role, role) + name[place + 1 :]

        types, roles = sorted(set(entities.types.tolist())), "BIES" if sees_ends or marks_ends else "BI"
        outside = next((name for name in OUTSIDE_TAGS if name in classes), "")
        iob1 = not marks_ends and np.mean(roles_and_types(tags)[0][entities.starts] == "I") > 0.8
        return cls(types, roles, [outside, *(spell(kind, role) for kind in types for role in roles)], bool(iob1))

    @property
    def names(self) -> list[str]:
        return ["O", *(f"{role}-{kind}".rstrip("-") for kind in self.types for role in self.roles)]

    def states(self, tags: pl.Series, firsts: np.ndarray) -> np.ndarray:
        """Each step's state; -1 within an entity of an unknown type."""
        starts, ends, kinds = find_entities(tags, firsts)
        places = np.minimum(np.searchsorted(self.types, kinds), len(self.types) - 1)
        roles, within = np.ones(len(tags), np.int64), runs(starts, ends - starts)
        roles[starts] = 0
        if "E" in self.roles:
            roles[ends - 1] = np.where(ends - starts == 1, 3, 2)
        states = np.zeros(len(tags), np.int64)
        states[within] = 1 + np.repeat(places, ends - starts) * len(self.roles) + roles[within]
        states[within[np.repeat(np.array(self.types)[places] != kinds, ends - starts)]] = -1
        return states

    @cached_property
    def rules(self) -> Rules:
        kinds, roles = self._kinds, self._roles
        continues, is_open = np.isin(roles, ("I", "E")), np.isin(roles, ("B", "I"))
        opens = ~continues & (np.array(self.spellings) != "")
        must_go_on = is_open & ("E" in self.roles)
        follows = (opens & ~must_go_on[:, None]) | (continues & is_open[:, None] & (kinds == kinds[:, None]))
        return Rules(*(np.where(allowed, 0, -np.inf).astype(np.float32) for allowed in (opens, follows, ~must_go_on)))

    def closed(self, states: np.ndarray) -> np.ndarray:
        """For sequences' last steps: an entity that is still open ends there."""
        roles = self._roles[states]
        return states + (3 * (roles == "B") + (roles == "I")) * ("E" in self.roles)

    def as_written(self, states: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The states whose spellings the file would have, given the state `before` each (0 at a start)."""
        if not self.begins_with_inside:
            return states
        kinds = self._kinds[states]
        return np.where((states > 0) & (kinds != self._kinds[before]), 2 + kinds * len(self.roles), states)

    @cached_property
    def _kinds(self) -> np.ndarray:
        return (np.arange(len(self.spellings)) - 1) // len(self.roles)

    @cached_property
    def _roles(self) -> np.ndarray:
        return np.array(["O", *self.roles * len(self.types)])
