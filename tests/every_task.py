"""The smallest run of each kind of training, with no dropout."""

import numpy as np
import polars as pl
import pytest
from toy import GOOD, reviews, tickets, waves

import recurra

_SMALL = {"hidden_size": 8, "embedding_size": 8, "epochs": 2, "batch_size": 7, "dropout": 0, "threads": 1}
_SMALL |= {"precision": "float32"}


def _pairs(home):
    backwards = pl.col("text").str.split(" ").list.reverse().list.join(" ")
    return reviews(40).select("text", label=backwards), {"input": "text", "target": "label"}


def _tagged(home):
    rows = [[(word, "GOOD" if word in GOOD else "OTHER") for word in text.split()] for text in reviews(40)["text"]]
    lines = "\n\n".join("\n".join(map("\t".join, row)) for row in rows)
    (home / "words.conll").write_text(lines, encoding="utf-8")
    return home / "words.conll", {}


def _signal(rows):
    level = np.sin(np.arange(rows) / 4) + np.random.default_rng(0).normal(0, 0.3, rows)
    label = np.where(np.roll(level, 3) > 0, "up", "down")
    return pl.DataFrame({"step": np.arange(rows), "level": level, "label": label})


def _pictures(home):
    image = pytest.importorskip("PIL.Image")
    names = [str(home / f"{shade}.png") for shade in range(24)]
    for shade, name in enumerate(names):
        pixels = np.random.default_rng(shade).integers(10 * shade + 9, size=(16, 16, 3), dtype=np.uint8)
        image.fromarray(pixels).save(name)
    captions = ["a dark square"] * 12 + ["a very bright square"] * 12
    return pl.DataFrame({"image": names, "label": captions}), {"input": "image", "target": "label"}


# The task, and what makes its data and its own options in a given folder.
RUNS = {
    "text": ("classify", lambda home: (reviews(40), {})),
    "fields": ("regress", lambda home: (tickets(40).select("title", "plan", "amount", "cost"), {"target": "cost"})),
    "sensors": ("classify", lambda home: (waves(24), {})),
    "words": ("tag", _tagged),
    "steps": ("tag", lambda home: (_signal(500), {"time_column": "step", "target": "label", "batch_size": 3})),
    "forecast": (
        "forecast",
        lambda home: (_signal(120), {"target": "level", "input": "level", "horizon": 4, "lookback": 12}),
    ),
    "lines": ("language", lambda home: (reviews(40).select("text"), {"sequence": "line"})),
    "document": ("language", lambda home: (reviews(40).select("text"), {"sequence": "document", "window": 12})),
    "translate": ("translate", _pairs),
    "caption": ("caption", _pictures),
}


def train(name, home, **options):
    """The model and its data."""
    task, make = RUNS[name]
    home.mkdir(parents=True, exist_ok=True)
    data, own = make(home)
    return recurra.train(task, data, quiet=True, refit=False, **_SMALL | own | options), data


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4, rtol=0, err_msg=name)
