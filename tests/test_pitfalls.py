"""Faults that users of other toolkits report, from the file to the answer. Each part's own tests hold the rest."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from toy import TINY, reviews

import recurra
from recurra import folder, nn

FORMATS = Path(__file__).parent / "formats" / "1"
ANSWERS = pl.selectors.ends_with("_pred", "_prob")


@pytest.mark.parametrize("cell", ["RNN", "LSTM", "GRU"])
def test_backward_twice_adds_up_as_torchs_does(cell):
    torch.manual_seed(0)
    layer, peer, x = getattr(nn, cell)(4, 6), getattr(torch.nn, cell)(4, 6), torch.randn(5, 3, 4)
    peer.load_state_dict(layer.state_dict())
    for one in (layer, peer):
        loss = one(x)[0].square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
    for own, theirs in zip(layer.parameters(), peer.parameters(), strict=True):
        torch.testing.assert_close(own.grad, theirs.grad, atol=1e-4, rtol=1e-4)


def test_a_compiled_layer_meets_a_second_length_that_it_was_not_told_of():
    torch.compiler.reset()
    layer = nn.LSTM(3, 5)
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    for x in (torch.randn(7, 2, 3), torch.randn(19, 2, 3)):
        assert compiled(x)[0].equal(layer(x)[0])


def test_a_learning_rate_of_1000_stops_at_the_first_infinite_loss_and_keeps_the_best_weights(capsys):
    torch.manual_seed(0)
    module, batches, losses = torch.nn.Linear(1, 1), [(torch.ones(4, 1),)] * 50, []

    def loss(batch, carry):
        total = module(batch[0]).cosh().sum()
        losses.extend([total.item()] * module.training)
        return total, 4, None

    recurra.fit(module, batches, batches, loss=loss, learning_rate=1000, quiet=True)
    first = int(np.isfinite(losses).argmin()) + 1
    assert f"not finite at step {first}" in capsys.readouterr().err
    assert len(losses) == first
    assert module(batches[0][0]).cosh().isfinite().all()


def test_a_learning_rate_of_1000_is_said_and_leaves_a_model_whose_score_is_true(capsys):
    valid = reviews(60, seed=1)
    model = recurra.train("classify", reviews(), valid=valid, learning_rate=1000, epochs=3, **TINY)
    assert "Lower --learning-rate" in capsys.readouterr().err
    scores = [found["targets"]["label"]["metrics"]["accuracy"] for found in (model.validation, model.evaluate(valid))]
    assert scores[0] == pytest.approx(scores[1], abs=0.05)
    assert model.predict(valid)["label_prob"].is_finite().all()


CLEAN = "title,body,tags,plan,amount\n똠방각하,invoice,app,pro,51.5\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("cp949"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
    ],
)
def test_a_row_as_excel_saves_it_gets_the_clean_rows_prediction(tmp_path, content):
    model, found = recurra.load(FORMATS / "tickets"), []
    for saved in (CLEAN.encode(), content):
        (tmp_path / "a.csv").write_bytes(saved)
        found.append(model.predict(tmp_path / "a.csv").drop("amount"))
    assert found[0].equals(found[1])


@pytest.mark.parametrize("name", ["characters", "tagged_words", "language", "translation"])
def test_odd_texts_get_one_output_row_each_in_order(run, name):
    model = recurra.load(FORMATS / name)
    [column] = model.inputs
    Path("a.csv").write_text(f'n,{column}\n1,null\n2,\n3,"two\nlines"\n4,nan\n5,last', encoding="utf-8")
    assert run("predict", FORMATS / name, "a.csv", "--out", "out.parquet")[0] == 0
    written, alone = pl.read_parquet("out.parquet"), model.predict(["null", "", "two\nlines", "nan", "last"])
    assert written["n"].to_list() == list("12345")
    assert written.select(ANSWERS).equals(alone.select(ANSWERS))


@pytest.mark.parametrize("name", ["characters", "subwords", "tagged_words", "language", "translation"])
def test_hangul_from_macos_gets_the_same_prediction(name):
    predicted = recurra.load(FORMATS / name).predict(["한글 영화", "\u1112\u1161\u11ab\u1100\u1173\u11af 영화"])
    answers = predicted.select(ANSWERS)
    assert answers.width and answers.row(0) == answers.row(1)


def test_ten_lines_train_at_the_default_vocabulary_size(capsys):
    model = recurra.train("classify", reviews(10), tokens="subword", epochs=1, **TINY | {"quiet": False})
    assert "the vocabulary shrinks from 8,000" in capsys.readouterr().err
    assert len(model.task.text_input.tokenizer.pieces) < 1000


def test_every_task_is_saved_moved_and_loaded_under_an_ascii_locale(tmp_path):
    """The stored models' training data is long gone."""
    script = r"""
import json, os, shutil, sys
from pathlib import Path
import recurra
home = Path.cwd()
first, moved = (os.fsdecode(name.encode()) for name in ("\ub0b4 \ubaa8\ub378", "\uc62e\uae34 \uacf3"))
for stored in Path(sys.argv[1]).iterdir():
    os.chdir(stored)
    model, inputs = recurra.load(stored), json.loads(Path("expected.json").read_bytes())["inputs"]
    model.save(home / first)
    (home / first).rename(home / moved)
    print(model.record["task"], recurra.load(home / moved).predict(inputs).equals(model.predict(inputs)))
    shutil.rmtree(home / moved)
"""
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    said = subprocess.check_output([sys.executable, "-c", script, FORMATS], cwd=tmp_path, env=environment, text=True)
    tasks = ("classify", "regress", "tag", "forecast", "language", "translate", "caption")
    assert set(said.splitlines()) == {f"{task} True" for task in tasks}


def test_a_blank_line_in_a_lone_column_is_a_gap_that_is_said(run):
    Path("a.csv").write_text("y\n" + "\n".join("" if value == 3 else str(value) for value in range(1, 41)))
    status, _, notes = run("train", "forecast", "a.csv", "--horizon=2", "--epochs=1", "--hidden-size=8")
    assert status == 0 and "1 rows have no 'y', first a.csv line 4" in notes
    np.testing.assert_allclose(
        recurra.load("model").predict("a.csv").select("step", "y_pred"), [[41] * 2, [42] * 2], 0.02
    )


@pytest.mark.parametrize("name", ["translation", "captions"])
def test_a_decoder_that_never_wants_to_end_is_stopped_and_does_not_loop(name, monkeypatch):
    monkeypatch.chdir(FORMATS / name)
    contents, inputs = folder.read(Path()), json.loads(Path("expected.json").read_bytes())["inputs"]
    bias = contents.weights["embedding.bias"].astype(np.float32)
    bias[0], bias[-1] = -100, 100
    monkeypatch.setattr(
        folder, "read", lambda _: replace(contents, weights={**contents.weights, "embedding.bias": bias})
    )
    model = recurra.load(name)
    longest, [target] = model.task.limits.longest, model.targets
    for text in model.predict(inputs)[f"{target}_pred"]:
        tokens = [token.id for token in model.tokenize(text)] if name == "translation" else text.split()
        assert 1 < len(tokens) <= 2 * longest
        assert len(set(tokens)) > 1
