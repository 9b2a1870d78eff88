import numpy as np
import pytest

from recurra.scoring.ngrams import NgramModel
from recurra.scoring.texts import text_scores
from recurra.sequences import Ragged


def rows(*sequences):
    return Ragged.from_rows([np.array(sequence) for sequence in sequences])


@pytest.mark.parametrize("context", [[], [1], [1, 2], [4, 4, 3], [7, 7]])
def test_probabilities_sum_to_one(context):
    model = NgramModel.fit(rows(*np.random.default_rng(0).integers(0, 6, (30, 9))), 8, 3)
    following = [model.log_probs(rows([*context, token]))[-1] for token in range(8)]
    assert np.exp(following).sum() == pytest.approx(1, abs=5e-3)


def test_a_longer_context_is_used():
    data = rows(*[[1, 2, 3, 0], [4, 2, 5, 0]] * 20)
    third = [np.exp(NgramModel.fit(data, 6, order).log_probs(rows([1, 2, 3])))[-1] for order in (2, 3)]
    assert third == pytest.approx([0.5, 1], abs=0.04)


def test_any_reference_counts():
    scores = text_scores(["a b c d e", "f g h i j"], [["x y", "a b c d e"], ["f g h i j"]])
    assert scores == pytest.approx({"chrf": 100, "bleu": 100, "exact": 1})
