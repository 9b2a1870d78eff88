"""Time as `--time-limit` counts it."""

import math
import time
from dataclasses import dataclass

from recurra.kernels.compiling import compile_seconds
from recurra.training.ranks import ranks


def now() -> float:
    """Seconds on a clock that stands still while kernels compile. All ranks must ask, and get the first one's."""
    return moment(time.perf_counter())


def moment(counter: float) -> float:
    """A `time.perf_counter()` since which nothing was compiled, on the clock of `now`."""
    return ranks().first(counter - compile_seconds())


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf

    @property
    def left(self) -> float:
        return self.at - now()

    def share(self, fraction: float) -> "Deadline":
        """The deadline for a part of the work that may use this much of what is left."""
        return Deadline(now() + fraction * self.left)

    def earlier(self, seconds: float) -> "Deadline":
        return Deadline(self.at - seconds)
