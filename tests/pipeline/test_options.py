import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from toy import TINY, reviews

import recurra
from recurra.errors import ModelError, SettingsError
from recurra.pipeline import whole
from recurra.pipeline.whole.batches import WholeLoss
from recurra.training import clock, trainer

DATA = reviews(100)
BASE = TINY | {"epochs": 2, "refit": False}


def probabilities(**options):
    return recurra.train("classify", DATA, **BASE | options).predict(DATA)["label_prob"].to_numpy()


@pytest.fixture(scope="module")
def usual():
    return probabilities()


@pytest.mark.parametrize(
    "options",
    [
        *({"cell": cell} for cell in ("rnn", "lstm")),
        *({"pooling": pooling} for pooling in ("last", "mean", "attention", "flatten")),
        *({"tokens": tokens} for tokens in ("subword", "word")),
        {"seed": 1},
        {"epochs": 3},
        {"batch_size": 5},
        {"learning_rate": 0.1},
        {"dropout": 0.6},
        {"recurrent_dropout": 0.3},
        {"clip": 1e-9},
        {"hidden_size": 9},
        {"layers": 2},
        {"embedding_size": 9},
        {"bidirectional": False},
        {"merge": "sum"},
        {"max_length": 2},
        {"recipe": "plain"},
        {"blend": False},
        {"refit": True},
        {"precision": "bfloat16"},
    ],
    ids=str,
)
def test_each_option_acts_and_its_model_reloads(options, usual, tmp_path):
    changed = probabilities(**options, out=tmp_path)
    assert np.isfinite(changed).all()
    assert not np.array_equal(changed, usual)
    np.testing.assert_array_equal(recurra.load(tmp_path).predict(DATA)["label_prob"], changed)


def test_the_vocabulary_size_is_obeyed():
    assert (
        len(recurra.train("classify", DATA, **BASE, tokens="word", vocab_size=5).task.inputs.text.tokenizer.pieces) == 5
    )


def test_the_plain_recipe_is_the_textbook_model():
    model = recurra.train("classify", DATA, recipe="plain", **TINY)
    network = model.task.architecture
    assert (network.name, network.pooling, network.dropout, network.token_dropout) == ("LSTM 16", "last", 0, 0)
    assert model.task.inputs.text.encode(["good film"]).values.shape[1] == 1
    assert [record["rate"] for record in model.history] == [1e-3] * 5
    assert list(model.validation["targets"]["label"]["blend"]) == ["network"]


def test_the_metric_picks_the_epoch():
    model = recurra.train("classify", DATA, **BASE | {"epochs": 6, "metric": "roc_auc"})
    scores = [record["valid_roc_auc"] for record in model.history]
    assert scores[model.record["training"]["best_epoch"] - 1] == max(scores)


@pytest.mark.parametrize(
    "options",
    [
        {"bidirectional": False, "merge": "sum"},
        {"metric": "rmse"},
        {"freeze_embeddings": True},
        {"resume": True},
        {"device": "nothing"},
        {"valid": DATA, "refit": True},
        {"sheet": "Sheet1"},
    ],
    ids=lambda options: "+".join(options),
)
def test_an_option_that_cannot_act_is_an_error(options):
    with pytest.raises(SettingsError):
        probabilities(**options)


def test_a_wild_learning_rate_still_leaves_a_usable_model():
    assert np.isfinite(probabilities(learning_rate=1e30, cell="rnn", clip=0)).all()


def test_threads_are_restored():
    before = torch.get_num_threads()
    probabilities(threads=before + 1, epochs=1)
    assert torch.get_num_threads() == before


def test_one_seed_gives_one_model_across_processes(reviews_file, tmp_path):
    for run in "12":
        options = [
            "--epochs=2",
            "--recurrent-dropout=0.1",
            "--tokens=subword",
            "--threads=2",
            f"--out={tmp_path / run}",
        ]
        command = [sys.executable, "-m", "recurra", "train", "classify", reviews_file, *options]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PYTHONHASHSEED": run})
    for name in ("weights.safetensors", "features.safetensors"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


@pytest.mark.parametrize(
    ("number", "stop", "step"), [(signal.SIGINT, KeyboardInterrupt, 25), (signal.SIGTERM, SystemExit, 55)]
)
def test_an_interrupted_run_saves_a_model_and_resumes_to_the_same_weights(tmp_path, monkeypatch, number, stop, step):
    options = TINY | {"epochs": 4, "batch_size": 8, "refit": True}
    unbroken = recurra.train("classify", DATA, **options)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    steps, loss = itertools.count(), WholeLoss.__call__

    def counted(*args):
        if next(steps) == step:
            signal.raise_signal(number)
        return loss(*args)

    monkeypatch.setattr(trainer, "_WORK_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(WholeLoss, "__call__", counted)
    with pytest.raises(stop):
        recurra.train("classify", DATA, out=tmp_path, **options)
    assert recurra.load(tmp_path).predict(["great"])["label_pred"][0] == "pos"
    with pytest.raises(ModelError, match="other data or options"):
        recurra.train("classify", DATA, out=tmp_path, resume=True, **options | {"dropout": 0.5})
    resumed = recurra.train("classify", DATA, out=tmp_path, resume=True, **options)
    assert next(steps) < 4 * 10 + 4 * 13 + 25
    np.testing.assert_equal(resumed.engine.weights(), unbroken.engine.weights())
    assert not (tmp_path / ".resume").exists()


def test_a_refit_that_runs_out_of_time_does_not_replace_the_validated_model(monkeypatch):
    fit_inputs, calls = whole.fit_inputs, itertools.count()

    def stalling(*args):
        if next(calls):
            monkeypatch.setattr(clock, "compile_seconds", lambda: -1e6)
        return fit_inputs(*args)

    monkeypatch.setattr(whole, "fit_inputs", stalling)
    model = recurra.train("classify", DATA, **BASE | {"refit": True, "time_limit": 1000})
    assert not model.record["training"]["refit"]
    np.testing.assert_array_equal(model.predict(DATA)["label_prob"], probabilities(time_limit=1e7))


def test_a_mistyped_command_leaves_an_interrupted_run_resumable(tmp_path):
    (tmp_path / ".resume").mkdir()
    with pytest.raises(recurra.DataError):
        recurra.train("classify", tmp_path / "typo.csv", out=tmp_path)
    assert (tmp_path / ".resume").exists()
