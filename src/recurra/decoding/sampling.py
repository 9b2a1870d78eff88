"""Drawing the next token."""

from dataclasses import dataclass

import numpy as np

from recurra.errors import ModelError


@dataclass(frozen=True)
class Sampler:
    temperature: float  # 0 takes the likeliest token
    top_k: int | None
    top_p: float | None
    random: np.random.Generator

    def draw(self, log_probs: np.ndarray) -> int:
        if not self.temperature:
            return int(log_probs.argmax())
        tokens = None
        if self.top_k is not None and self.top_k < len(log_probs):
            tokens = np.sort(np.argpartition(log_probs, -self.top_k)[-self.top_k :])
            log_probs = log_probs[tokens]
        if self.temperature != 1:
            log_probs = (log_probs - log_probs.max()) / max(self.temperature, 1e-6)
        weights = np.exp(log_probs)
        if self.top_p is not None:
            # The fewest tokens whose probabilities reach `top_p`.
            falling = np.sort(weights)[::-1]
            sums = falling.cumsum(dtype=np.float64)
            weights *= weights >= falling[np.searchsorted(sums, self.top_p * sums[-1])]
        sums = weights.cumsum(dtype=np.float64)
        if not 0 < sums[-1] < np.inf:
            raise ModelError("The model gives no probabilities: its weights are damaged. Copy or train it again.")
        place = int(sums.searchsorted(self.random.random() * sums[-1], side="right"))
        return place if tokens is None else int(tokens[place])
