"""One epoch's running sums."""

import math
from collections.abc import Iterable, Sequence

from recurra.training.clock import now


class Tally:
    def __init__(self, clip: float, unit: str, steps_before: int) -> None:
        self._clip, self._unit, self._started = clip, unit, now()
        self._total = self._count = self._norms = 0.0
        self._steps = self._clipped = 0
        self.last_step = steps_before  # the sums end at the first step that is not finite

    def add(self, steps: Iterable[Sequence[float]]) -> None:
        """Each step is a summed loss, a count and a gradient norm."""
        for total, count, norm in steps:
            if not math.isfinite(self._total):
                return
            self.last_step += 1
            if count:
                # A gradient that is not finite has spoilt the weights, even where the loss still was.
                self._total += total if math.isfinite(norm) else math.nan
                self._count += count
                self._norms += norm
                self._steps += 1
                self._clipped += 0 < self._clip < norm

    @property
    def loss(self) -> float:
        return self._total / (self._count or 1)

    @property
    def speed(self) -> str:
        return f"{self._count / max(now() - self._started, 1e-9):,.0f} {self._unit}/s"

    def record(self) -> dict[str, float]:
        steps = self._steps or 1
        return {"loss": self.loss, "gradient_norm": self._norms / steps, "clipped": self._clipped / steps}
