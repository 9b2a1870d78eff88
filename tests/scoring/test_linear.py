import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from toy import reviews

from recurra.scoring.linear import Regression
from recurra.scoring.nearest import nearest_texts


def problem(classes):
    random = np.random.default_rng(0)
    x = (random.normal(size=(300, 40)) * (random.random((300, 40)) < 0.2) / 3).astype(np.float32)
    return csr_array(x), (x @ random.normal(size=(40, classes)) + random.gumbel(size=(300, classes)) / 3).argmax(axis=1)


@pytest.mark.parametrize("strength", [0.05, 4, 100])
def test_it_finds_liblinears_weights_from_the_given_rows(strength, monkeypatch):
    monkeypatch.setattr("recurra.scoring.logistic._GAP", 1e-7)
    (x, truth), rows = problem(2), np.arange(0, 300, 2)
    weights, bias = Regression(x, rows, truth[rows], "binary", 1, counted=0, threads=1).fit(strength)
    expected = LogisticRegression(C=strength, solver="liblinear", tol=1e-8).fit(x[rows].astype(float), truth[rows])
    np.testing.assert_allclose(np.append(weights, bias), np.append(expected.coef_, expected.intercept_), atol=0.02)


def test_threads_change_no_weight():
    x, truth = problem(5)
    alone, together = (Regression(x, np.arange(300), truth, "softmax", 5, 30, threads).fit(4) for threads in (1, 3))
    np.testing.assert_equal(alone, together)
    assert np.mean((x @ alone[0] + alone[1]).argmax(axis=1) == truth) > 0.7


def test_the_nearest_text_is_that_of_plain_tf_idf():
    known, asked = reviews(200)["text"].to_list(), [*reviews(30, seed=1)["text"], "Goodness, what a Film", ""]
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True).fit(known)
    scores = (vectorizer.transform(asked) @ vectorizer.transform(known).T).toarray()
    np.testing.assert_allclose(scores[np.arange(32), nearest_texts(known, asked)], scores.max(axis=1), atol=1e-6)
