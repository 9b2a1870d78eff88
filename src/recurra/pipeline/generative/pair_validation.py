"""How the epochs of a translation or caption model compete, and what it writes meanwhile."""

import logging

import numpy as np

from recurra.batching import Encoded, sorted_batches
from recurra.data.table import quote
from recurra.engines.pytorch import TorchEngine
from recurra.notes import logger, note
from recurra.pipeline.generative.fitting import Lesson
from recurra.settings import Settings
from recurra.tasks.generative.conditional import ConditionalTask
from recurra.tasks.generative.pairs import Pairs

_BATCH_ROWS, _BATCH_STEPS = 128, 8192
_SHOWN, _SAMPLES_A_RUN = 2, 5
# Fewer inputs than this cannot tell one epoch from another, and the last, whose rate has decayed, is the better bet.
_FEWEST_TO_JUDGE = 400


class PairValidator:
    """Epochs compete on the mean probability of the right token. The loss rises while outputs still improve."""

    def __init__(self, lesson: Lesson, pairs: Pairs, encoded: Encoded) -> None:
        assert isinstance(lesson.task, ConditionalTask)
        self._task, self._engine, self._encoded = lesson.task, TorchEngine(lesson.network), encoded
        self._judges, self._calls = len(pairs) >= _FEWEST_TO_JUDGE or lesson.choices.patience > 0, 0
        self._between_samples = max(1, lesson.choices.epochs // _SAMPLES_A_RUN)
        self._shown = pairs.table.take(np.arange(min(_SHOWN, len(pairs))))

    def __call__(self) -> tuple[float | None, dict[str, float]]:
        found = []
        for rows in sorted_batches(self._encoded.costs, np.arange(len(self._encoded)), _BATCH_ROWS, _BATCH_STEPS):
            batch = self._encoded.batch(rows)
            log_probs = self._engine.run(batch)["log_probs"]
            found.append(log_probs[np.arange(log_probs.shape[1]) < batch["teacher.lengths"][:, None]])
        log_probs = np.concatenate(found).astype(np.float64)
        probability = float(np.exp(log_probs).mean())
        if not np.isfinite(probability):
            return np.nan, {}
        self._calls += 1
        if self._calls % self._between_samples == 0 and logger.isEnabledFor(logging.INFO):
            outputs = self._task.search(self._shown, self._engine, Settings(beam=1))
            for given, texts in zip(self._shown.frame[self._task.column], outputs, strict=True):
                note(f"    {quote(given)} -> {quote(texts[0][0])}")
        figures = {"valid_loss": -float(log_probs.mean()), "valid_token_probability": probability}
        return -probability if self._judges else None, figures
