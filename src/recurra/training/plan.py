"""The learning rate as a function of the step."""

from dataclasses import dataclass


@dataclass
class Plan:
    """A short warm-up, then a straight line from `level` times the peak at `decay_start` to zero at `end`."""

    peak: float
    end: int
    warmup: int
    constant: bool = False
    decay_start: int = 0
    level: float = 1.0

    def rate(self, step: int) -> float:
        return self.peak if self.constant else self.peak * min(1, (step + 1) / self.warmup) * self._decay(step)

    def end_at(self, end: int, step: int) -> None:
        """Aim the decay at another end, from the rate that `step` has."""
        if end != self.end:
            self.level, self.decay_start, self.end = self._decay(step), step, end

    def _decay(self, step: int) -> float:
        return self.level * max(1, self.end - step) / max(1, self.end - self.decay_start)
