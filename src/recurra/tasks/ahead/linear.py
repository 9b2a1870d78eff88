"""The linear forecast: a baseline, and what the network improves on."""

from dataclasses import dataclass

import numpy as np

from recurra.features.windows import Cut
from recurra.stored import stored


@stored("known_effects")
@dataclass(frozen=True)
class KnownEffects:
    """What the known inputs add to a series. Each window corrects the usual slopes by what its own history shows."""

    slopes: np.ndarray  # [targets, channels]
    lag: int  # slopes are read from the changes over so many steps
    firmness: float  # how many steps of a window the usual slopes are worth

    def of(self, cut: Cut) -> np.ndarray:
        """[windows, lookback + horizon], with a mean of zero over the history."""
        lookback = cut.history.shape[1]
        if not self.slopes.size:
            return np.zeros(cut.known.shape[:2], np.float32)
        inputs, changes = changes_in(cut, self.lag)
        transposed, pull = inputs.transpose(0, 2, 1), self.firmness * np.eye(self.slopes.shape[1])
        evidence = transposed @ changes[..., None] + self.firmness * self.slopes[cut.targets, :, None]
        effects = (cut.known @ np.linalg.solve(transposed @ inputs + pull, evidence).astype(np.float32))[..., 0]
        return effects - effects[:, :lookback].mean(axis=1, keepdims=True)


@stored("linear_forecast")
@dataclass(frozen=True)
class LinearForecast:
    """The history, less the known inputs' effects, is continued, and their future effects are added."""

    effects: KnownEffects
    weights: np.ndarray  # [last steps of the history, horizon], for every target
    past_weights: np.ndarray  # [targets, last steps, 1 + past channels, horizon]

    def forecast(self, cut: Cut) -> np.ndarray:
        history, effects = without_effects(cut, self.effects)
        forecast = history[:, -len(self.weights) :] @ self.weights + effects
        if self.past_weights.size:
            recent = recent_inputs(cut, history, self.past_weights.shape[1])
            for target in np.unique(cut.targets):
                own = cut.targets == target
                forecast[own] += recent[own] @ self.past_weights[target].reshape(recent.shape[1], -1)
        return forecast


def changes_in(cut: Cut, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the known inputs and of the target. Unlike levels, these share no trend by chance."""
    known, observed = cut.known[:, : cut.history.shape[1]], cut.observed[:, lag:] & cut.observed[:, :-lag]
    return (known[:, lag:] - known[:, :-lag]) * observed[..., None], (
        cut.history[:, lag:] - cut.history[:, :-lag]
    ) * observed


def without_effects(cut: Cut, effects: KnownEffects) -> tuple[np.ndarray, np.ndarray]:
    """The history less the effects, and the effects over the horizon."""
    before, after = np.split(effects.of(cut), [cut.history.shape[1]], axis=1)
    return cut.history - before, after


def recent_inputs(cut: Cut, history: np.ndarray, steps: int) -> np.ndarray:
    return np.concatenate([history[:, -steps:, None], cut.past[:, -steps:]], axis=2).reshape(len(cut), -1)
