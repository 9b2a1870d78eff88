import numpy as np
import pytest
from sklearn import metrics

from recurra.features.labels import Label
from recurra.features.truth import Truth
from recurra.scoring.metrics import flag_scores, number_scores
from recurra.scoring.mixing import fit_mix, sigmoid, softmax
from recurra.tasks.readout import Target


@pytest.mark.parametrize("classes", [2, 5])
def test_label_scores_equal_scikit_learns(classes):
    random = np.random.default_rng(0)
    field = Label("y", [str(name) for name in range(classes)], [1] * classes, "text", 1 if classes == 2 else None)
    truth, estimates = random.integers(0, classes, 300), softmax(random.normal(size=(300, classes)).round())
    decided = field.decide(estimates, [])
    expected = {
        "accuracy": metrics.accuracy_score(truth, decided),
        "macro_f1": metrics.f1_score(truth, decided, average="macro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, decided),
        "log_loss": metrics.log_loss(truth, estimates),
    }
    if classes == 2:
        expected |= {
            "precision": metrics.precision_score(truth, decided),
            "recall": metrics.recall_score(truth, decided),
            "f1": metrics.f1_score(truth, decided),
            "roc_auc": metrics.roc_auc_score(truth, estimates[:, 1]),
            "pr_auc": metrics.average_precision_score(truth, estimates[:, 1]),
        }
    assert field.scores(estimates, decided, truth) == pytest.approx(expected)
    assert field.details(decided, truth)["confusion"]["matrix"] == metrics.confusion_matrix(truth, decided).tolist()


def test_flag_and_number_scores_equal_scikit_learns():
    random = np.random.default_rng(0)
    truth, predicted = random.random((2, 200, 3)) < 0.3
    scores = flag_scores(truth, predicted)
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert scores["f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="micro"))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    pair = random.normal(size=(2, 50))
    assert number_scores(*pair) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(*pair),
            "mae": metrics.mean_absolute_error(*pair),
            "r2": metrics.r2_score(*pair),
        }
    )


@pytest.mark.parametrize("loss", ["binary", "softmax", "squared"])
def test_the_mix_finds_the_planted_weight_and_never_a_negative_one(loss):
    random = np.random.default_rng(0)
    useful, contrary = random.normal(0, 6, (2, 5000, 4 if loss == "softmax" else 1))
    logits = 0.3 * useful - 0.02 * contrary
    truth = {
        "binary": lambda: random.random(logits.shape) < sigmoid(logits),
        "softmax": lambda: (logits + random.gumbel(size=logits.shape)).argmax(axis=1),
        "squared": lambda: logits + random.normal(size=logits.shape),
    }[loss]()
    weights, _ = fit_mix(loss, [useful, contrary], truth)
    assert weights.tolist() == [pytest.approx(0.3, abs=0.03), 0]


def test_a_few_easy_rows_do_not_make_the_model_certain():
    weights, _ = fit_mix("binary", [np.array([[1.0], [-1.0]])], np.array([1, 0]))
    assert sigmoid(weights[0]) < 0.8


def test_a_rows_cross_fitted_prediction_does_not_use_its_own_answer():
    random = np.random.default_rng(0)
    field, everywhere = Label("y", ["0", "1"], [20, 20], "text", 1), np.ones(40, bool)
    raw = {name: random.normal(size=(40, 1)) for name in ("network", "linear")}

    def estimates(answers):
        truth = Truth(answers, everywhere, everywhere)
        target = Target.fit(field, raw, truth, blend=True, metric="accuracy", threshold=None)
        return target.cross_fitted(raw, truth, None)["model"][0]

    answers = (raw["network"][:, 0] > 0).astype(np.int64)
    before, after = estimates(answers), estimates(np.concatenate([1 - answers[:1], answers[1:]]))
    np.testing.assert_array_equal(before[0], after[0])
    assert not np.array_equal(before, after)
