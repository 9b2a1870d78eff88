"""How much one request may ask for, and how a request is turned down."""

import math
from dataclasses import dataclass
from typing import Self

from recurra.errors import RecurraError, SettingsError
from recurra.settings import flag

# A search costs about a hundred times what a label does.
_FOR_A_SEARCH = {"max_rows": 1000, "max_length": 2000}


class Refusal(RecurraError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def overloaded() -> Refusal:
    return Refusal(503, "The server has more work than it can do. Try again in a moment.")


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_megabytes: float = 10  # of a body
    max_rows: int = 10_000
    max_length: int = 20_000  # a text's characters, a list's items, or the tokens to generate
    max_wait: float = 5  # seconds in the queue

    @classmethod
    def for_task(cls, task: str, given: dict[str, float | None]) -> Self:
        chosen: dict = dict(_FOR_A_SEARCH) if task in ("translate", "caption") else {}
        for name, value in given.items():
            if value is not None:
                if not 0 < value < math.inf:
                    raise SettingsError(f"{flag(name)} must be a number above 0. Got {value}.")
                chosen[name] = value
        return cls(**chosen)

    @property
    def max_bytes(self) -> int:
        return round(self.max_megabytes * 1e6)

    def check_length(self, length: int, place: str, unit: str) -> None:
        if length > self.max_length:
            raise Refusal(
                422,
                f"{place} has {length:,} {unit}, and the limit is {self.max_length:,}. "
                "Shorten it, or start the server with a larger --max-length.",
            )
