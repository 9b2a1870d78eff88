"""Training a tagger of text."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from recurra import limits
from recurra.batching import Encoded
from recurra.data.steps import Steps
from recurra.data.table import listing
from recurra.decoding.schemes import Scheme, marks_entities
from recurra.engine import Arrays
from recurra.errors import DataError, SettingsError
from recurra.features.labels import Label, read_labels
from recurra.features.tokenizers import WordTokenizer
from recurra.features.tokens import CONTEXT_PIECES, PIECES, SPELLED_LETTERS, TokenInput, Tokens
from recurra.features.vectors import Vectors
from recurra.networks.stepwise import StepwiseNetwork
from recurra.notes import note, warn
from recurra.pipeline.run import Run
from recurra.pipeline.stepwise import recipe
from recurra.pipeline.stepwise.batches import Head
from recurra.pipeline.stepwise.examples import Examples
from recurra.pipeline.stepwise.learner import Learner
from recurra.scoring.entities import OUTSIDE_TAGS, parse_tag
from recurra.scoring.mixing import mean_loss
from recurra.tasks.stepwise.architecture import ContextSizes
from recurra.tasks.stepwise.tags import Lexicon, Tags
from recurra.tasks.stepwise.text import TextTagger, by_tags, outcomes, report

_MOST_WORDS = 60_000
_MOST_VECTOR_WIDTH = 256


class TextLearner(Learner):
    def __init__(self, run: Run, examples: Examples, steps: Steps, validated: Self | None = None) -> None:
        settings, parent = examples.settings, run.parent_task(TextTagger)
        settings.refuse(recipe.SERIES_OPTIONS, "to a tagger of text")
        if settings.freeze_embeddings and not (settings.vectors or settings.init_from):
            raise SettingsError("--freeze-embeddings needs --vectors or --init-from: there is nothing to keep.")
        self._examples, self._parent, [column] = examples, parent, examples.inputs
        fields = [field for field in examples.fields if isinstance(field, Label)]
        entities = any(marks_entities(field.classes) for field in fields)
        in_time = bool(settings.time_column) and not entities
        tokens = Tokens.read(steps, column)
        self.choices = (
            validated.choices if validated else recipe.for_text(run, tokens, in_time=in_time, entities=entities)
        )
        pieces, self._vectors = _pretrained(settings.vectors, tokens)
        plain, size = settings.recipe == "plain", settings.vocab_size or _MOST_WORDS
        splitter = validated.text_input.splitter if validated else None
        self._inputs = parent.inputs if parent else TokenInput.fit(column, tokens, size, pieces, splitter, plain=plain)
        self._pretrained, context = run.pretrained, parent and parent.architecture.context
        if run.pretrained:
            self._inputs = replace(self._inputs, context=run.pretrained.text.tokenizer)
            context = ContextSizes(tokens=len(run.pretrained.table()), **run.pretrained.sizes)
        self._targets = [self._fit_target(field, steps, tokens) for field in fields]
        self.text_input = self._inputs
        self.encoded, self.truths = self._inputs.encode(tokens), [target.truth(steps) for target in self._targets]
        self.heads = []
        for target, truth in zip(self._targets, self.truths, strict=True):
            prior = np.log(np.bincount(truth.values[truth.known], minlength=target.width) + 1.0)
            self.heads.append(Head(target.column, "softmax", target.output_names, prior - prior.mean()))
        count, width = (
            (parent.architecture.vector_count, parent.architecture.vector_width) if parent else self._vectors.shape
        )
        self.sizes = {
            "table_size": self._inputs.table_size,
            "letters": len(self._inputs.letters) + 2 if self._inputs.letters else 0,
            "vector_count": count,
            "vector_width": width,
            "slots": [self.encoded.ragged("tokens").values.shape[1], SPELLED_LETTERS, PIECES, CONTEXT_PIECES],
            "context": context,
        }
        known = len(self._inputs.tokenizer.pieces)
        unit = "characters" if self._inputs.splitter.characters else "words"
        note(f"Vocabulary: {known:,} {unit}" + f" and {self._inputs.table_size - known:,} n-grams" * (not plain))

    def encode(self, steps: Steps) -> Encoded:
        return self._inputs.encode(Tokens.read(steps, self._inputs.column))

    def prime(self, network: StepwiseNetwork) -> None:
        frozen = bool(self._examples.settings.freeze_embeddings)
        if self._parent:
            network.embedding.requires_grad_(not frozen)
        else:
            # An n-gram starts as no change to its token, so that a rare one adds no noise.
            network.embedding.weight[len(self._inputs.tokenizer.pieces) :] = 0
        if self._pretrained:
            network.context.embedding.weight.copy_(self._pretrained.table())
            self._pretrained.start(network.context.recurrent)
        if len(self._vectors):
            network.vectors.weight.copy_(torch.from_numpy(self._vectors))
        if network.architecture.vector_count:
            network.vectors.requires_grad_(not frozen)

    def judge(self, outputs: Arrays) -> tuple[float, dict[str, float]]:
        steps, figures, total, loss = self._examples.valid, {}, 0.0, 0.0
        for target, logits in zip(self._targets, by_tags(self._targets, outputs["network"]), strict=True):
            truth = target.truth(steps)
            if truth.known.any():
                decided = target.decide(logits, steps, causal=not self.choices.bidirectional)
                score = target.score(decided, steps)[target.metric]
                figures[f"valid_{target.metric}" + f"[{target.column}]" * (len(self._targets) > 1)] = score
                total += score
                loss += mean_loss("softmax", logits[truth.known], truth.values[truth.known])
        # The loss settles ties between equal scores.
        return 1e-6 * loss - total, {"valid_loss": loss} | figures

    def calibrate(self, outputs: Arrays) -> tuple[list[Any], dict[str, Any]]:
        steps, targets, reports = self._examples.valid, [], {}
        for target, logits in zip(self._targets, by_tags(self._targets, outputs["network"]), strict=True):
            if target.truth(steps).known.any():
                target, decided = target.calibrated(logits, steps, causal=not self.choices.bidirectional)
                reports[target.column] = report(target, outcomes(target, decided, steps, self._inputs.column))
            targets.append(target)
        return targets, reports

    def task(self, targets: list[Any], network: StepwiseNetwork) -> TextTagger:
        own = [
            replace(target, scale=fitted.scale, outside_penalty=fitted.outside_penalty)
            for target, fitted in zip(self._targets, targets, strict=True)
        ]
        settings, seen = self._examples.settings, self._examples.seen
        return TextTagger(settings.group, settings.time_column, self._inputs, own, network.architecture, seen)

    def _fit_target(self, field: Label, steps: Steps, tokens: Tokens) -> Tags:
        scheme = None
        if marks_entities(field.classes):
            tags, firsts = read_labels(steps.table, field.column), steps.positions == 0
            scheme = Scheme.fit(tags, firsts, field.classes, sees_ends=self.choices.bidirectional)
            if len(scheme.types) > limits.ENTITY_TYPES:
                raise DataError(
                    f"{steps.table.source}: {field.column!r} has {len(scheme.types):,} types of entity, and the limit "
                    f"is {limits.ENTITY_TYPES}. Merge the rare ones."
                )
            note(f"Entities in {field.column!r}: {listing(kind or 'untyped' for kind in scheme.types)}")
        else:
            _warn_of_stray_tags(field)
        return Tags(field, scheme, Lexicon.fit(tokens, field.truth(steps.table)))


def _pretrained(source: str | None, tokens: Tokens) -> tuple[WordTokenizer | None, np.ndarray]:
    """The pieces of `--vectors`, and their table."""
    if source is None:
        return None, np.zeros((0, 0), np.float32)
    vectors = Vectors.load(source, tokens.counts)
    pieces, width = vectors.tokenizer(tokens.counts, None), min(_MOST_VECTOR_WIDTH, vectors.table.shape[1])
    ids, rows = vectors.for_tokens(pieces, width)
    table = np.zeros((len(pieces.pieces), width), np.float32)
    table[ids] = rows
    note(f"Vectors: {len(ids):,} pretrained words and pieces")
    return pieces, table


def _warn_of_stray_tags(field: Label) -> None:
    stray = [name for name in field.classes if name not in OUTSIDE_TAGS and parse_tag(name).role == "O"]
    marked = [name for name in field.classes if parse_tag(name).type]
    if len(marked) > len(stray) and marks_entities(marked):
        warn(
            f"{field.column!r} looks like entity tags, but {listing(stray, 5)} is neither O nor like B-PER. Until that "
            "is corrected, each tag is a plain label and no entities are found."
        )
