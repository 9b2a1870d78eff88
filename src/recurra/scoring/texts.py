"""Scores of generated texts against their references."""

from collections.abc import Sequence
from itertools import zip_longest

from recurra.scoring.metrics import Scores


def text_scores(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Scores:
    """sacreBLEU's BLEU and chrF, from 0 to 100, and the share of outputs that equal one of their references."""
    from sacrebleu.metrics import BLEU, CHRF

    streams = list(zip_longest(*references))
    # Splitting a tokenised corpus again would give a figure that no paper's compares with.
    tokenised = sum(found[0].endswith(" .") for found in references) > len(references) / 2
    bleu = BLEU(tokenize="none" if tokenised else "13a", force=True)
    return {
        "chrf": CHRF().corpus_score(outputs, streams).score,
        "bleu": bleu.corpus_score(outputs, streams).score,
        "exact": sum(output in found for output, found in zip(outputs, references, strict=True)) / len(outputs),
    }
