"""The smallest run of each kind of training, with no dropout."""

import numpy as np
import polars as pl
from toy import reviews, tickets, waves

import recurra

_SMALL = {"hidden_size": 8, "embedding_size": 8, "epochs": 2, "batch_size": 7, "dropout": 0, "threads": 1}


def _pairs():
    return reviews(40).select("text", label=pl.col("text").str.split(" ").list.reverse().list.join(" "))


RUNS = {
    "text": lambda: ("classify", reviews(40), {}),
    "fields": lambda: ("regress", tickets(40).select("title", "plan", "amount", "cost"), {"target": "cost"}),
    "sensors": lambda: ("classify", waves(24), {}),
    "lines": lambda: ("language", reviews(40).select("text"), {"sequence": "line"}),
    "document": lambda: ("language", reviews(40).select("text"), {"sequence": "document", "window": 12}),
    "translate": lambda: ("translate", _pairs(), {"input": "text", "target": "label"}),
}


def train(name, **options):
    task, data, own = RUNS[name]()
    return recurra.train(task, data, quiet=True, refit=False, **_SMALL | own | options)


def assert_same_weights(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], atol=tolerance, rtol=0, err_msg=name)
