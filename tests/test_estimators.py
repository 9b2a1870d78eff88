import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from toy import TINY, reviews, waves

import recurra

OPTIONS = TINY | {"epochs": 2, "refit": False}
TEXTS, LABELS = reviews()["text"].to_list(), reviews()["label"].to_numpy()


def test_cross_validation_of_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), recurra.Classifier(**OPTIONS))
    assert cross_val_score(pipeline, TEXTS, LABELS, cv=2, scoring="roc_auc").min() > 0.98


def test_grid_search_reaches_the_options_and_the_result_pickles():
    classes = np.where(LABELS == "pos", 10, 2)
    search = GridSearchCV(recurra.Classifier(**OPTIONS), {"hidden_size": [5]}, cv=2).fit(TEXTS, classes)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert best.model_.task.architecture.hidden_size == 5
    assert best.predict(["great", "awful"]).tolist() == [10, 2]
    assert best.predict_proba(["great", "awful"]).argmax(axis=1).tolist() == [1, 0]


def test_a_regressor_on_an_array():
    cases = np.stack([case[:20] for case in waves(120)[0]])
    level = cases[:, :, 1].mean(axis=1)
    assert recurra.Regressor(**OPTIONS).fit(cases[:90], level[:90]).score(cases[90:], level[90:]) > 0.8


def test_predicting_before_fitting():
    with pytest.raises(NotFittedError):
        recurra.Classifier().predict(TEXTS)
