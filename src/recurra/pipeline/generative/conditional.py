"""From pairs of an input and its text to the lesson of a translation or caption model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recurra.architecture import ImageEncoderLayout, TextEncoderLayout
from recurra.batching import Encoded
from recurra.data.table import Table, quote
from recurra.decoding.repeats import PERIODS, longest_runs
from recurra.engines.pytorch import TorchEngine
from recurra.errors import DataError, SettingsError
from recurra.features.text import Script, TextInput, detect_script
from recurra.features.written import encode_lines, teacher
from recurra.limits import PAIR_TOKENS
from recurra.notes import note, warn
from recurra.pipeline.generative import recipe
from recurra.pipeline.generative.columns import only_column
from recurra.pipeline.generative.fitting import Lesson, new_network
from recurra.pipeline.generative.pair_split import split_pairs
from recurra.pipeline.generative.pair_validation import PairValidator
from recurra.pipeline.generative.pictures import Pictures
from recurra.pipeline.holdout import hashes_of, seen_after, seen_before
from recurra.pipeline.run import Run
from recurra.pipeline.tokenizing import fit_written_tokenizer, usual_written_tokens
from recurra.sequences import Ragged
from recurra.settings import Settings
from recurra.tasks.generative.conditional import ConditionalTask, Limits
from recurra.tasks.generative.pairs import Pairs, read_both_sides, read_sides
from recurra.tasks.generative.reading import LABEL, TEXT, read_parallel
from recurra.training.batches import Shuffled
from recurra.training.trainer import Validate

_OPTIONS = ("input", "target", "ignore", "group", "tokens", "vocab_size", "tokenizer", "max_length")
_SEARCH_OPTIONS = ("attention", "beam", "length_penalty")
_OWN_OPTIONS = {
    "caption": ("media_dir", "image_encoder"),
    "translate": ("target_file", "valid_target_file", "bidirectional", "merge"),
}
_USUAL_MAX_LENGTH = 250
_MOST_SOURCE_NGRAMS, _PAIRS_WITHOUT_NGRAMS = 30_000, 15_000
# Searching is slower than training, so only this many validation inputs are written out and scored.
_MOST_SCORED, _SHOWN = 500, 5


@dataclass(frozen=True)
class _Examples:
    """A row for each reference."""

    owners: np.ndarray  # its input's place among the pairs
    targets: Ragged
    sources: Ragged | None

    @classmethod
    def of(cls, pairs: Pairs, text: TextInput) -> Self:
        owners = np.repeat(np.arange(len(pairs)), [len(found) for found in pairs.references])
        targets = encode_lines(text.tokenizer, [line for found in pairs.references for line in found])
        return cls(owners, targets, None if pairs.images else text.encode(pairs.sources).take(owners))

    @property
    def lengths(self) -> np.ndarray:
        return np.maximum(self.targets.lengths - 1, 0 if self.sources is None else self.sources.lengths)

    def take(self, rows: np.ndarray) -> "_Examples":
        sources = None if self.sources is None else self.sources.take(rows)
        return _Examples(self.owners[rows], self.targets.take(rows), sources)

    def encoded(self) -> Encoded:
        inputs: Any = {"picture": self.owners} if self.sources is None else {"source": self.sources}
        return Encoded({"teacher": teacher(self.targets), **inputs})

    def limits(self, earlier: Limits | None) -> Limits:
        earlier = earlier or Limits(0, 0.0, PERIODS.tolist())
        ratio = float(np.quantile(self.targets.lengths / self.sources.lengths.clip(1), 0.99)) if self.sources else 0.0
        repeats = np.quantile(longest_runs(self.targets), 0.999, axis=0, method="higher")
        longest = max(int(self.targets.lengths.max()), earlier.longest)
        return Limits(longest, max(ratio, earlier.ratio), np.maximum(repeats, earlier.repeats).tolist())


class ConditionalJob:
    def __init__(self, run: Run, data: Any, valid_data: Any) -> None:
        run.allow_options(*_OPTIONS, *_SEARCH_OPTIONS, *_OWN_OPTIONS[run.preset.name])
        self._run, self._images, settings = run, run.preset.name == "caption", run.settings
        self._parent = run.parent_task(ConditionalTask)
        if (settings.max_length or 0) > PAIR_TOKENS:
            raise SettingsError(f"--max-length is past the limit for a pair, {PAIR_TOKENS:,} tokens. Lower it.")
        if valid_data is None:
            settings.refuse(["valid_target_file"], "without --valid")
        else:
            settings.refuse(["group"], "with --valid, since it only guides the split")

        table = self._read(data)
        self._all = Pairs.of(table, self._source, self._target, images=self._images)
        self._hashes = hashes_of(self._all.keys())
        if valid_data is None:
            known = np.isin(self._hashes.astype(np.uint32), seen_before(run))
            train_rows, valid_rows = split_pairs(self._all, settings.group, known, run.split_seed)
            self._train, self._valid = self._all.take(train_rows), self._all.take(valid_rows)
        else:
            columns = self._source, self._target
            held = read_sides(
                valid_data,
                settings.valid_target_file,
                settings,
                *columns,
                None if self._images else "--valid-target-file",
            )
            self._train, self._valid = self._all, Pairs.of(held, *columns, images=self._images)
            if repeated := len(set(self._valid.sources) & set(self._train.sources)):
                warn(f"{repeated:,} of the {len(self._valid):,} validation inputs are training inputs too.")
        self.spare_rows = len(self._valid) if valid_data is None else 0
        note(f"Input: {self._source!r} ({'image' if self._images else 'text'}). Target: {self._target!r} (text)")
        note(f"Inputs: {len(self._train):,} to train on, {len(self._valid):,} to validate on")
        self._pictures = Pictures(run, self._train, self._parent) if self._images else None

    def lesson(self, validated: recipe.Choices | None) -> Lesson:
        run, pairs, settings = self._run, self._all if validated else self._train, self._run.settings
        text = self._fit_text(pairs)
        examples = self._within_length(_Examples.of(pairs, text))
        choices = validated or recipe.for_pairs(
            run, len(examples.targets.values), len(examples.targets), images=self._images
        )
        layout: TextEncoderLayout | ImageEncoderLayout
        if self._pictures:
            layout = self._pictures.layout
        else:
            slots = text.encode([""]).values.shape[1]
            layout = TextEncoderLayout(len(text.ngrams or ()), slots, choices.bidirectional, choices.merge)
        task = ConditionalTask(
            self._pictures.input if self._pictures else text,
            self._target,
            text.tokenizer if self._pictures else None,
            examples.limits(self._parent.limits if self._parent else None),
            settings.beam or (1 if settings.recipe == "plain" else 5),
            1.0 if settings.length_penalty is None else settings.length_penalty,
            recipe.architecture(run, choices, len(text.tokenizer.pieces), layout),
            seen_after(run, self._hashes),
        )
        network, data = new_network(run, task, examples.targets.values), examples.encoded()
        vary = self._pictures.attach(network, pairs) if self._pictures else None
        batches = Shuffled(data, size=choices.batch_size, seed=run.seed, device=run.device, vary=vary)
        return Lesson(task, choices, network, len(pairs), batches, data)

    def validator(self, lesson: Lesson) -> Validate:
        examples = _Examples.of(self._valid, lesson.task.text_input)
        examples = examples.take(np.flatnonzero(examples.lengths <= PAIR_TOKENS))
        if not len(examples.owners):
            raise DataError(f"Every validation pair has over {PAIR_TOKENS:,} tokens, the limit. Shorten them.")
        encoded = examples.encoded()
        if self._pictures:
            encoded |= self._pictures.encode(lesson.network, self._valid).take(examples.owners)
        rows = np.random.default_rng(0).permutation(np.unique(examples.owners))[:_MOST_SCORED]
        self._scored = self._valid.take(rows)
        self._nearest = self._train.nearest_answers(self._scored)
        return PairValidator(lesson, self._scored, encoded)

    def report(self, lesson: Lesson) -> dict[str, Any]:
        assert isinstance(lesson.task, ConditionalTask)
        scores = lesson.task.score(self._scored, TorchEngine(lesson.network), Settings(), self._nearest)
        # These scores are saved, and a model folder must hold none of the user's rows.
        for sample in scores["targets"][self._target].pop("samples")[:_SHOWN]:
            note(f"    {quote(sample['input'])} -> {quote(sample['output'])}, for {quote(sample['reference'])}")
        return scores

    def _read(self, data: Any) -> Table:
        settings, parent = self._run.settings, self._parent
        inputs = settings.input or ([parent.column] if parent else [TEXT] if settings.target_file else [])
        targets = settings.target or ([parent.target] if parent else [LABEL])
        if settings.target_file:
            table = read_parallel(data, settings.target_file, settings, inputs[0], targets[0])
        else:
            named = (*(settings.input or ()), *(settings.target or ()))
            table = read_both_sides(data, settings, named, None if self._images else "--target-file")
        others = [*(settings.ignore or ()), *filter(None, [settings.group])]
        if not settings.target and not table.find(targets[0]):
            targets = []
        if self._images or inputs:
            self._source = only_column(table, inputs, "--input", others, "image" if self._images else "text")
            self._target = only_column(table, targets, "--target", [*others, self._source], "text")
        else:
            self._target = only_column(table, targets, "--target", others, "text")
            self._source = only_column(table, inputs, "--input", [*others, self._target], "text")
        if self._source == self._target:
            raise SettingsError(f"{self._source!r} is given as --input and as --target. Choose one.")
        return table

    @cached_property
    def _reading(self) -> tuple[Script, str]:
        """The script and the kind of token. Only training pairs decide, so a refit reads as the validated model did."""
        sources, written = _texts(self._train)
        script = detect_script(sources or written)
        single_words = sum(" " in text for text in sources) < 0.1 * len(sources)
        usual = "char" if single_words else usual_written_tokens(written, script, language=False)
        return script, self._run.settings.tokens or usual

    def _fit_text(self, pairs: Pairs) -> TextInput:
        """One vocabulary serves both sides, so that a name is the same tokens in each."""
        if self._parent:
            return replace(self._parent.text_input, columns=[self._source])
        settings, (sources, written) = self._run.settings, _texts(pairs)
        script, tokens = self._reading
        tokenizer = fit_written_tokenizer(settings, [*sources, *written], tokens)
        # Where pairs are few, n-grams tell the encoder what two forms of a word have in common.
        wanted = sources and len(self._train) < _PAIRS_WITHOUT_NGRAMS and settings.recipe != "plain"
        wanted = wanted and settings.attention is not False
        return TextInput.fit([self._source], sources, script, tokenizer, _MOST_SOURCE_NGRAMS if wanted else 0)

    def _within_length(self, examples: _Examples) -> _Examples:
        """A cut pair would teach the model to leave things out, so a long one is not used at all."""
        lengths = examples.lengths
        usual = min(max(_USUAL_MAX_LENGTH, int(np.quantile(lengths, 0.95, method="higher"))), PAIR_TOKENS)
        most = self._run.settings.max_length or usual
        kept = np.flatnonzero(lengths <= most)
        if not len(kept):
            raise DataError(f"Every training pair has over {most:,} tokens. Shorten them, or raise --max-length.")
        if len(kept) < len(lengths):
            note(f"Left out {len(lengths) - len(kept):,} pairs of over {most:,} tokens. --max-length sets that limit.")
        return examples.take(kept)


def _texts(pairs: Pairs) -> tuple[list[str], list[str]]:
    """Those that are read, and those that are written."""
    return [] if pairs.images else pairs.sources, [text for found in pairs.references for text in found]
