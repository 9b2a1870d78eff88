"""Training a tagger of series."""

from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from recurra.batching import Encoded
from recurra.data.steps import Steps
from recurra.engine import Arrays
from recurra.errors import DataError, SettingsError
from recurra.features.numbers import Number
from recurra.features.trends import TrendInput, useful_spans
from recurra.networks.stepwise import StepwiseNetwork
from recurra.notes import warn
from recurra.pipeline.judging import judge
from recurra.pipeline.run import Run
from recurra.pipeline.stepwise import recipe
from recurra.pipeline.stepwise.batches import Head
from recurra.pipeline.stepwise.examples import Examples
from recurra.pipeline.stepwise.learner import Learner
from recurra.pipeline.targets import choose_metrics
from recurra.scoring.linear import Regression
from recurra.tasks.readout import Target
from recurra.tasks.stepwise.series import SeriesTagger, encode, note_missing_values, output_names, report, truth_ahead
from recurra.tasks.targeted import by_target, check_threshold

_MOST_LINEAR_VALUES = 1_000_000
# Neighbouring rows say the same, so the linear model is held back as if there were only this many.
_LINEAR_ROWS = 200


class SeriesLearner(Learner):
    def __init__(self, run: Run, examples: Examples, steps: Steps, validated: Self | None = None) -> None:
        settings, parent = examples.settings, run.parent_task(SeriesTagger)
        settings.refuse(recipe.TEXT_OPTIONS, "to a tagger of series")
        if run.pretrained:
            raise SettingsError("A tagger of series cannot start from a `language` model. Leave out --init-from.")
        self._examples, self._ahead = examples, settings.ahead or 0
        self.choices = validated.choices if validated else recipe.for_series(run, steps, examples.fields, self._ahead)
        if self._ahead and self.choices.bidirectional:
            raise SettingsError("--ahead cannot go with --bidirectional, which reads the rows that it is to warn of.")
        spans = [] if settings.recipe == "plain" else useful_spans(examples.train, len(examples.inputs))
        self._inputs = parent.inputs if parent else TrendInput.fit(steps, examples.inputs, spans)
        note_missing_values(self._inputs, steps)
        # A parent's outputs are in its own scale.
        scaled = {field.column: field for field in (parent.fields if parent else ()) if isinstance(field, Number)}
        self._fields = [scaled.get(f.column, f) if isinstance(f, Number) else f for f in examples.fields]
        check_threshold(self._fields, settings.threshold)
        self._metrics = choose_metrics(self._fields, settings.metric, for_flags="f1")
        self.encoded = self.encode(steps)
        self.truths = [truth_ahead(field, steps, self._ahead) for field in self._fields]
        self._valid_truths = [truth_ahead(f, examples.valid, self._ahead)[examples.scored] for f in self._fields]
        self._check_targets(steps)
        self.heads = [Head(f.column, f.loss, output_names(f), f.constant_logits()) for f in self._fields]
        self.sizes = {"frame_width": self._inputs.width}

    def encode(self, steps: Steps) -> Encoded:
        return encode(self._inputs, steps)

    def prime(self, network: StepwiseNetwork) -> None:
        frames, fits = self.encoded.ragged("frames").values, []
        for field, truth in zip(self._fields, self.truths, strict=True):
            rows = np.flatnonzero(truth.known)
            rows = np.random.default_rng(0).permutation(rows)[: max(1000, _MOST_LINEAR_VALUES // frames.shape[1])]
            x, strength = csr_array(frames[rows].astype(np.float64)), min(1, _LINEAR_ROWS / len(rows))
            problem = x, np.arange(len(rows)), truth.values[rows], field.loss, field.width
            fits.append(Regression(*problem, counted=0, threads=torch.get_num_threads()).fit(strength))
        network.linear.weight.copy_(torch.from_numpy(np.hstack([weights for weights, _ in fits]).T))
        network.linear.bias.copy_(torch.from_numpy(np.hstack([bias for _, bias in fits])))

    def vary(self, arrays: dict[str, np.ndarray], random: np.random.Generator) -> None:
        frames, places = arrays["frames"], self._inputs.number_places
        frames[..., places] += self.choices.level_noise * random.standard_normal((len(frames), 1, len(places)))
        if self.choices.noise:
            frames += self.choices.noise * random.standard_normal(frames.shape, np.float32)

    def judge(self, outputs: Arrays) -> tuple[float, dict[str, float]]:
        return judge(self._examples.settings, self._fields, self._metrics, self._scored(outputs), self._valid_truths)

    def calibrate(self, outputs: Arrays) -> tuple[list[Any], dict[str, Any]]:
        examples, threshold, targets, reports = self._examples, self._examples.settings.threshold, [], {}
        raws = by_target(self._fields, self._scored(outputs))
        for field, metric, raw, truth in zip(self._fields, self._metrics, raws, self._valid_truths, strict=True):
            targets.append(Target.fit(field, raw, truth, blend=self.choices.blend, metric=metric, threshold=threshold))
            if truth.present.any() and not np.ptp(truth.values[truth.present]):
                warn(f"The validation rows have one {field.column!r} only, so their score says little. Give --valid.")
            if truth.present.any():
                parts = targets[-1].cross_fitted(raw, truth, threshold)
                reports[field.column] = report(targets[-1], parts, examples.valid, self._ahead, examples.scored)
        return targets, reports

    def task(self, targets: list[Any], network: StepwiseNetwork) -> SeriesTagger:
        settings, seen = self._examples.settings, self._examples.seen
        layout = settings.group, settings.time_column, self._ahead
        return SeriesTagger(*layout, self._inputs, targets, network.architecture, seen)

    def _scored(self, outputs: Arrays) -> Arrays:
        return {name: values[self._examples.scored] for name, values in outputs.items()}

    def _check_targets(self, steps: Steps) -> None:
        for field, truth, valid in zip(self._fields, self.truths, self._valid_truths, strict=True):
            if self._ahead and not (truth.known.any() and valid.known.any()):
                raise DataError(
                    f"{steps.table.source} has too few rows in a sequence to look {self._ahead} ahead, in training or "
                    "in validation. Lower --ahead, or add longer sequences."
                )
            if not truth.known.any() or not np.ptp(truth.values[truth.known]):
                raise DataError(
                    f"{steps.table.source}: {field.column!r} never changes in the rows that come before those held "
                    "out for validation. Add more data, or give other rows as --valid."
                )
