"""One target of a text tagger: from raw outputs to tags, entities and scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from recurra.data.steps import Steps
from recurra.decoding.schemes import Scheme
from recurra.decoding.tags import decode
from recurra.features.labels import Label, each_probability, label_ids, read_labels, rounded
from recurra.features.tokens import Tokens
from recurra.features.truth import Truth
from recurra.scoring.entities import entity_scores, find_entities
from recurra.scoring.metrics import Counts, Scores
from recurra.scoring.mixing import Loss, fit_mix, softmax
from recurra.stored import stored

_OUTSIDE_PENALTIES = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0)
_MOST_CONFUSED_CLASSES = 200


@stored("lexicon")
@dataclass(frozen=True)
class Lexicon:
    """The baseline: each token's commonest tag in training, and for any other the commonest tag of rare tokens."""

    checksums: np.ndarray  # rising
    tags: np.ndarray
    otherwise: int

    @classmethod
    def fit(cls, tokens: Tokens, truth: Truth) -> Self:
        pairs = pl.DataFrame({"token": tokens.checksums, "tag": truth.values}).filter(truth.known)
        counts = pairs.group_by("token", "tag").len().sort("token", "len", "tag", descending=[False, True, False])
        best = counts.unique("token", keep="first", maintain_order=True)
        rare = best.filter(pl.col("len") == pl.col("len").min())["tag"]
        return cls(best["token"].to_numpy(), best["tag"].cast(pl.Int16).to_numpy(), int(np.bincount(rare).argmax()))

    def tag(self, tokens: Tokens) -> np.ndarray:
        places = np.minimum(np.searchsorted(self.checksums, tokens.checksums), len(self.checksums) - 1)
        return np.where(self.checksums[places] == tokens.checksums, self.tags[places], self.otherwise)


@stored("tags")
@dataclass(frozen=True)
class Tags:
    field: Label
    scheme: Scheme | None  # for tags that mark entities
    lexicon: Lexicon
    scale: float = 1.0  # calibrates the probabilities
    # A network that is unsure of an entity's type or extent falls back on O, which costs more recall than it is worth.
    outside_penalty: float = 0.0

    loss: ClassVar[Loss] = "softmax"

    @property
    def column(self) -> str:
        return self.field.column

    @property
    def output_names(self) -> list[str]:
        return self.scheme.names if self.scheme else self.field.classes

    @property
    def width(self) -> int:
        return len(self.output_names)

    @property
    def metric(self) -> str:
        return "entity_f1" if self.scheme else "accuracy"

    def truth(self, steps: Steps) -> Truth:
        """Which output is right at each step."""
        if self.scheme is None:
            return self.field.truth(steps.table)
        tags = read_labels(steps.table, self.column)
        states, present = self.scheme.states(tags, steps.positions == 0), tags.is_not_null().to_numpy()
        return Truth(states, present, present & (states >= 0))

    def decide(self, logits: np.ndarray, steps: Steps, *, causal: bool) -> np.ndarray:
        """The chosen output at each step. Entities' tags always make a legal sequence."""
        if self.scheme is None:
            return logits.argmax(axis=1)
        states = decode(steps.ragged(self.scores_of(logits)), self.scheme.rules, causal=causal)
        lasts = (steps.starts + steps.lengths - 1)[steps.lengths > 0]
        states[lasts] = self.scheme.closed(states[lasts])
        return self.scheme.as_written(states, np.roll(states, 1) * (steps.positions > 0))

    def scores_of(self, logits: np.ndarray) -> np.ndarray:
        scores = self.scale * np.nan_to_num(logits)
        scores[:, 0] -= self.outside_penalty
        return scores

    def spell(self, decided: np.ndarray) -> pl.Series:
        return pl.Series(self.scheme.spellings if self.scheme else self.field.classes).gather(decided)

    def output(self, logits: np.ndarray, decided: np.ndarray, *, all_probs: bool) -> list[pl.Series]:
        estimates = softmax(self.scale * logits.astype(np.float64))
        if self.scheme is None:
            return self.field.output(estimates, decided, all_probs=all_probs)
        # Several states may be one tag of the file's.
        names, places = self._written
        estimates = estimates @ (places[:, None] == np.arange(len(names)))
        chosen = rounded(estimates[np.arange(len(decided)), places[decided]])
        others = each_probability(self.column, names, estimates, all_probs)
        return [self.spell(decided).alias(f"{self.column}_pred"), pl.Series(f"{self.column}_prob", chosen), *others]

    def calibrated(self, logits: np.ndarray, steps: Steps, *, causal: bool) -> tuple["Tags", np.ndarray]:
        """Fitted to validation sentences, with decisions for those whose penalty came from the other half of them."""
        truth = self.truth(steps)
        fitted = replace(self, scale=float(fit_mix("softmax", [logits[truth.known]], truth.values[truth.known])[0][0]))
        fitted = fitted if fitted.scale > 0 else self
        if self.scheme is None:
            return fitted, fitted.decide(logits, steps, causal=causal)
        candidates = [replace(fitted, outside_penalty=penalty) for penalty in _OUTSIDE_PENALTIES]
        decisions = [candidate.decide(logits, steps, causal=causal) for candidate in candidates]
        tags, firsts = read_labels(steps.table, self.column), steps.positions == 0

        def best(rows: np.ndarray) -> int:
            found = [self._scores(tags.filter(rows), self.spell(d[rows]), firsts[rows])["entity_f1"] for d in decisions]
            # Neighbours vote, since a few hundred entities make a rough curve.
            return int(np.convolve(np.pad(found, 1, "edge"), [1, 2, 1], "valid").argmax())

        odd = np.repeat(np.arange(len(steps)) % 2 == 1, steps.lengths)
        crossed = np.where(odd, decisions[best(~odd)], decisions[best(odd)])
        return candidates[best(np.ones(len(odd), bool))], crossed

    def score(self, decided: np.ndarray, steps: Steps) -> Scores:
        return self._scores(read_labels(steps.table, self.column), self.spell(decided), steps.positions == 0)

    def report(self, truth: pl.Series, predicted: pl.Series, usual: np.ndarray, firsts: np.ndarray) -> dict[str, Any]:
        """`usual` is the lexicon's choice at each step."""
        present = truth.is_not_null()
        baseline = self._scores(truth, pl.Series(self.field.classes).gather(usual), firsts)
        report = {
            "kind": "label",
            "rows": int(present.sum()),
            "unit": "tokens",
            "metric": self.metric,
            "metrics": self._scores(truth, predicted, firsts),
            "shown": list(baseline),
            "baselines": {"most_frequent_tag": baseline},
        }
        if self.scheme:
            by_type = entity_scores(find_entities(truth, firsts), find_entities(predicted.set(~present, None), firsts))[
                1
            ]
            rows = [{"type": name, **scores} for name, scores in by_type.items()]
            return report | {"entities": by_type, "tables": {"Each type of entity": rows} if rows else {}}
        ids = (label_ids(tags.filter(present), self.field.classes) for tags in (predicted, truth))
        details = replace(self.field, positive=None).details(*ids)
        return report | (details if self.width <= _MOST_CONFUSED_CLASSES else {"classes": details["classes"]})

    def _scores(self, truth: pl.Series, predicted: pl.Series, firsts: np.ndarray) -> Scores:
        present = truth.is_not_null()
        scores = {"accuracy": int((truth == predicted).sum()) / max(1, int(present.sum()))}
        if self.scheme:
            entities = find_entities(truth, firsts), find_entities(predicted.set(~present, None), firsts)
            return entity_scores(*entities)[0] | scores
        true, said = (label_ids(tags.filter(present), self.field.classes) for tags in (truth, predicted))
        return scores | {"macro_f1": Counts.of_labels(true, said, self.width + 1).macro_f1}

    @cached_property
    def _written(self) -> tuple[list[str], np.ndarray]:
        assert self.scheme is not None
        names = [name for name in dict.fromkeys(self.scheme.spellings) if name]
        return names, label_ids(pl.Series(self.scheme.spellings), names)
