"""From the raw outputs of the network and the linear model to one target's predictions and scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recurra.engine import Arrays
from recurra.features.schema import Field
from recurra.features.truth import Truth
from recurra.scoring.mixing import fit_mix, mean_loss
from recurra.stored import stored

_FOLDS = 5
Predictions = tuple[np.ndarray, np.ndarray]  # probabilities or numbers, and the decisions made from them


@stored("readout")
@dataclass(frozen=True)
class Readout:
    """A weighted sum of raw outputs, which both blends and calibrates, and the rule that then decides."""

    sources: list[str]
    weights: list[float]
    bias: float
    cutoffs: list[float]

    @classmethod
    def fit(
        cls, target: Field, sources: list[str], raw: Arrays, truth: Truth, metric: str, threshold: float | None
    ) -> Self:
        weights, bias = fit_mix(target.loss, [raw[name][truth.known] for name in sources], truth.values[truth.known])
        estimates, _ = cls(sources, weights.tolist(), bias, []).apply(target, raw)
        return cls(sources, weights.tolist(), bias, target.fit_cutoffs(estimates, metric, threshold))

    def apply(self, target: Field, raw: Arrays) -> Predictions:
        logits = np.sum([weight * raw[name] for name, weight in zip(self.sources, self.weights, strict=True)], axis=0)
        estimates = target.estimates(logits + self.bias)
        return estimates, target.decide(estimates, self.cutoffs)


@stored("target")
@dataclass(frozen=True)
class Target:
    """A column to predict. `model` is the readout that users get; the others show each part on its own."""

    field: Field
    metric: str
    model: Readout
    network: Readout
    linear: Readout

    @classmethod
    def fit(cls, field: Field, raw: Arrays, truth: Truth, *, blend: bool, metric: str, threshold: float | None) -> Self:
        network, linear = (Readout.fit(field, [name], raw, truth, metric, threshold) for name in ("network", "linear"))
        model = Readout.fit(field, ["network", "linear"], raw, truth, metric, threshold) if blend else network
        return cls(field, metric, model, network, linear)

    def predict_parts(self, raw: Arrays) -> dict[str, Predictions]:
        return {name: getattr(self, name).apply(self.field, raw) for name in ("model", "network", "linear")}

    def cross_fitted(self, raw: Arrays, truth: Truth, threshold: float | None) -> dict[str, Predictions]:
        """`predict_parts` for the rows that the readouts were fitted on, each by readouts that did not see it."""
        parts = self.predict_parts(raw)
        folds = np.random.default_rng(0).permutation(len(truth.known)) % _FOLDS
        for fold in np.unique(folds):
            held = folds == fold
            others = self.fit(
                self.field,
                {name: values[~held] for name, values in raw.items()},
                truth[~held],
                blend=len(self.model.sources) > 1,
                metric=self.metric,
                threshold=threshold,
            )
            for name, predictions in others.predict_parts({name: values[held] for name, values in raw.items()}).items():
                for whole, part in zip(parts[name], predictions, strict=True):
                    whole[held] = part
        return parts

    def report(self, parts: dict[str, Predictions], truth: Truth) -> dict[str, Any]:
        """Scores on the rows that have this target, beside the baselines' on the same rows."""
        field, rows = self.field, truth.present
        constant = field.estimates(np.tile(field.constant_logits(), (len(rows), 1)))
        parts = parts | {"constant": (constant, field.decide(constant, []))}
        scores = {name: field.scores(a[rows], b[rows], truth.values[rows]) for name, (a, b) in parts.items()}
        return {
            "kind": field.kind,
            "rows": int(rows.sum()),
            "metric": self.metric,
            "metrics": scores["model"],
            "network": scores["network"],
            "blend": dict(zip(self.model.sources, self.model.weights, strict=True)),
            "baselines": {"linear": scores["linear"], field.constant_name: scores["constant"]},
            **field.details(parts["model"][1][rows], truth.values[rows]),
        }


def calibrated_loss(field: Field, outputs: np.ndarray, truth: Truth) -> float:
    """The mean loss at the best scale. A network grows overconfident while it still learns, and that is forgiven."""
    rows = truth.known
    weights, bias = fit_mix(field.loss, [outputs[rows]], truth.values[rows])
    return mean_loss(field.loss, weights[0] * outputs[rows] + bias, truth.values[rows])
