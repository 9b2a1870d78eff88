import numpy as np
import polars as pl
import pytest
import torch
from every_task import RUNS

import recurra
from recurra import pipeline
from recurra.analysis.controls import (
    Shuffled,
    ShuffledPast,
    Unconnected,
    remove_recurrence,
    shuffle_steps,
    spanning_slots,
)
from recurra.features.text import TextInput
from recurra.features.tokenizers import CharTokenizer, WordTokenizer
from recurra.features.tokens import TokenInput, Tokens
from recurra.pipeline.run import Trial
from recurra.settings import Settings

SMALL = {"hidden_size": 8, "embedding_size": 8, "threads": 1, "quiet": True}


def test_the_controls_tell_that_the_order_of_neighbouring_words_matters():
    random = np.random.default_rng(0)
    labels = ["cat dog", "dog cat"] * 150
    texts = [" ".join([*random.choice(["so", "we", "it", "up", "on", "go"], 4), label]) for label in labels]
    data = {"text": texts, "label": labels}
    found = recurra.compare(
        "classify", data, kind={"label": "label"}, seeds=2, epochs=3, learning_rate=0.03, tokens="word", **SMALL
    )
    scores = {result.name: result.score for result in found.results}
    assert min(scores[name] for name in ("RNN", "LSTM", "GRU")) > 0.95
    assert scores["shuffled steps"] < 0.7
    # A step's bigram holds the answer, so the recurrence has nothing to add.
    assert (found.order_matters, found.recurrence_helps) == (True, False)
    rnn, lstm, gru = found.results[:3]
    assert rnn.parameters < gru.parameters < lstm.parameters
    assert gru.memory > 0
    assert "Order matters" in repr(found)


def test_trials_of_other_seeds_share_a_split(reviews_file):
    models = [
        pipeline.train(
            "classify", reviews_file, None, Settings(seed=seed, epochs=1, refit=False, **SMALL), None, 0, Trial(0)
        )
        for seed in (0, 1)
    ]
    first, second = (model.validation["targets"]["label"] for model in models)
    assert first["baselines"]["linear"] == pytest.approx(second["baselines"]["linear"])
    assert first["network"]["log_loss"] != second["network"]["log_loss"]


@pytest.mark.parametrize("name", ["sensors", "words", "steps", "forecast", "document", "translate"])
def test_each_shape_trains_with_the_controls_in_place(tmp_path, name):
    task, make = RUNS[name]
    data, own = make(tmp_path)
    settings = Settings.parse(SMALL | own | {"cell": "gru", "epochs": 1, "refit": False})
    for control, kinds in (remove_recurrence, Unconnected), (shuffle_steps, Shuffled | ShuffledPast):
        model = pipeline.train(task, data, None, settings, None, 0, Trial(0, control))
        assert any(isinstance(part, kinds) for part in model.engine.network.modules())
        assert np.isfinite(model.history[0]["loss"])


@pytest.mark.parametrize(
    ("control", "reached"), [(Unconnected, [3]), (ShuffledPast, [0, 1, 2, 3]), (Shuffled, [0, 1, 2, 3, 4])]
)
def test_which_steps_a_control_lets_a_step_see(control, reached):
    torch.manual_seed(0)
    x = torch.randn(50, 6, 2, requires_grad=True)
    outputs, _ = control(recurra.nn.GRU(2, 3, 2, batch_first=True))(x, None, torch.full((50,), 5))
    slopes = torch.autograd.grad(outputs[:, 3].sum(), x)[0].abs().sum(dim=2)
    assert slopes.any(dim=0).nonzero().flatten().tolist() == reached
    assert slopes[:, 3].all()


@pytest.mark.parametrize("kind", ["characters", "words", "tagged characters"])
def test_the_spanning_slots_are_those_that_change_with_the_steps_before(kind):
    texts = (["one two three", "six ten three"] if kind == "words" else ["가나간", "다라간"]) * 2
    if kind == "tagged characters":
        tokens = Tokens.of(pl.Series(list("".join(texts))), np.full(4, 3))
        text_input = TokenInput.fit("text", tokens, 100, None, plain=False)
        ids = text_input.encode(tokens).ragged("tokens")
    else:
        tokenizer = (
            WordTokenizer.fit(texts, 100, split_symbols=True) if kind == "words" else CharTokenizer.fit(texts, 999)
        )
        text_input = TextInput.fit(["text"], texts, "words", tokenizer, 1000)
        ids = text_input.encode(texts)
    changed = np.flatnonzero(ids[0][-1] != ids[1][-1])
    assert changed.tolist() == [slot % len(ids[0][-1]) for slot in spanning_slots(text_input)]


def test_gates_recall_a_symbol_that_the_plain_cell_has_lost():
    found = recurra.memory_test([50], updates=250, threads=1, quiet=True)
    assert found.fails_at == {"RNN": 50, "LSTM": None, "GRU": None}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: recurra.compare("classify", "a.csv", cell="gru"), "--cell does not apply"),
        (lambda: recurra.compare("classify", "a.csv", seeds=0), "--seeds"),
        (lambda: recurra.compare("classify", ["-"]), "standard input"),
        (lambda: recurra.memory_test([10**6]), "--distance"),
        (lambda: recurra.memory_test(layers=2), "--layers does not apply"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(recurra.SettingsError, match=message):
        call()
