"""The cheap text classifiers that Recurra is compared with. Each is tuned on validation rows, then refitted."""

import itertools
import pickle
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import fasttext
import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier


@dataclass(frozen=True)
class Split:
    texts: np.ndarray  # [rows, text columns]
    labels: np.ndarray  # [rows], or [rows, labels] of flags

    def __getitem__(self, rows):
        return Split(self.texts[rows], self.labels[rows])


@dataclass(frozen=True)
class Result:
    score: float
    seconds: float  # of the final fit alone, without the search
    megabytes: float


def score(metric, truth, predicted):
    if metric == "accuracy":
        return accuracy_score(truth, predicted)
    return f1_score(truth, predicted, average="macro", zero_division=0)


def tuning_splits(train, valid):
    if valid is not None:
        return train, valid
    order = np.random.default_rng(0).permutation(len(train.labels))
    held = min(5000, len(order) // 5)
    return train[order[held:]], train[order[:held]]


def decide(probabilities, thresholds):
    return probabilities.argmax(axis=1) if thresholds is None else probabilities >= thresholds


def best_thresholds(probabilities, truth):
    """For flags, each label's threshold of best F1 on the validation rows."""
    if truth.ndim == 1:
        return None
    grid = np.linspace(0.02, 0.9, 45)
    chosen = probabilities[..., None] >= grid
    hits = (chosen & truth[..., None]).sum(axis=0)
    return grid[(2 * hits / np.maximum(1, chosen.sum(axis=0) + truth.sum(axis=0)[:, None])).argmax(axis=1)]


def search(candidates, probabilities_of, valid, metric):
    """The best candidate and its thresholds."""
    trials = []
    for candidate in candidates:
        probabilities = probabilities_of(candidate)
        thresholds = best_thresholds(probabilities, valid.labels)
        trials.append((score(metric, valid.labels, decide(probabilities, thresholds)), candidate, thresholds))
    return max(trials, key=lambda trial: trial[0])[1:]


def tfidf(train, valid, test, metric, korean):
    """Character and word n-grams of each column, with logistic regression."""

    def vectorizer():
        kinds = [
            {"analyzer": "char_wb", "ngram_range": (1, 4) if korean else (2, 5), "min_df": 2},
            {"ngram_range": (1, 2), "token_pattern": r"\w+|[^\w\s]"},
        ]
        parts = itertools.product(range(train.texts.shape[1]), kinds)
        return ColumnTransformer(
            [(str(n), TfidfVectorizer(sublinear_tf=True, **kind), column) for n, (column, kind) in enumerate(parts)],
            sparse_threshold=1,
        )

    def fit(x, labels, strength, weighting):
        solver = LogisticRegression(C=strength, class_weight=weighting, solver="liblinear", dual=True, tol=0.01)
        return OneVsRestClassifier(solver.set_params(max_iter=1000, random_state=0)).fit(x, labels)

    fitting, tuning = tuning_splits(train, valid)
    started, features = time.perf_counter(), vectorizer()
    x = features.fit_transform(fitting.texts)
    seconds, tuning_x = time.perf_counter() - started, features.transform(tuning.texts)
    # Flags get thresholds of their own, which does the work of class weights.
    weightings = (None, "balanced") if metric == "macro_f1" and train.labels.ndim == 1 else (None,)
    candidates = itertools.product((1, 4, 16, 64) if len(fitting.labels) < 20_000 else (1, 4), weightings)
    best, thresholds = search(candidates, lambda c: fit(x, fitting.labels, *c).predict_proba(tuning_x), tuning, metric)
    started = time.perf_counter()
    if fitting is not train:
        seconds, x = 0, features.fit_transform(train.texts)
    model = fit(x, train.labels, *best)
    seconds += time.perf_counter() - started
    predicted = decide(model.predict_proba(features.transform(test.texts)), thresholds)
    return Result(score(metric, test.labels, predicted), seconds, len(pickle.dumps((features, model))) / 1e6)


def fast_text(train, valid, test, metric, korean):
    """With character n-grams and word pairs."""
    flags = train.labels.ndim == 2
    classes = train.labels.shape[1] if flags else train.labels.max() + 1

    def lines(split):
        return [" ".join(re.findall(r"\w+|[^\w\s]", " ".join(row).lower())) for row in split.texts]

    def fit(split, epochs, rate):
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            for line, label in zip(lines(split), split.labels, strict=True):
                print(*(f"__label__{i}" for i in (np.flatnonzero(label) if flags else [label])), line, file=file)
            file.flush()
            sizes = {"minn": 1, "maxn": 4} if korean else {"minn": 3, "maxn": 5}
            options = {"dim": 32, "bucket": 1_000_000, "wordNgrams": 2, "loss": "ova" if flags else "softmax"}
            return fasttext.train_supervised(file.name, epoch=epochs, lr=rate, thread=2, verbose=0, **sizes, **options)

    def probabilities(model, split):
        result = np.zeros((len(split.labels), classes))
        for row, line in enumerate(lines(split)):
            # The binding itself, because the package's `predict` garbles its probabilities under NumPy 2.
            for value, name in model.f.predict(line + "\n", -1, 0.0, "strict"):
                result[row, int(name.removeprefix("__label__"))] = value
        return result

    fitting, tuning = tuning_splits(train, valid)
    large = len(train.labels) > 20_000
    candidates = [(5, 0.1), (10, 0.5)] if large else [(10, 0.5), (40, 1.0)]
    best, thresholds = search(candidates, lambda c: probabilities(fit(fitting, *c), tuning), tuning, metric)
    started = time.perf_counter()
    model = fit(train, *best)
    seconds = time.perf_counter() - started
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.bin")
        megabytes = Path(folder, "model.bin").stat().st_size / 1e6
    return Result(score(metric, test.labels, decide(probabilities(model, test), thresholds)), seconds, megabytes)
