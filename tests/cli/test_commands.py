import csv
import io
import json
import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
from toy import reviews, tickets

SMALL = ["--epochs", "2", "--hidden-size", "8", "--threads", "1", "--no-refit"]


def test_train_prints_its_choices_and_the_score_beside_the_baseline(run, reviews_file, tmp_path):
    status, out, err = run("train", "classify", reviews_file, *SMALL)
    assert status == 0
    assert all(word in out for word in ("accuracy", "model (blend)", "network", "baseline: linear model"))
    assert all(words in err for words in ("'text' (text)", "192 to train on", "BiGRU 8", "epoch   2"))
    assert (tmp_path / "model" / "config.json").exists()


def test_predict_texts(run, model_folder):
    _, out, _ = run("predict", model_folder, "--text", "정말 좋았다", "--text", "-_- awful", "--text", "[1, 2]")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [row["text"] for row in rows] == ["정말 좋았다", "'-_- awful", "[1, 2]"]
    assert [row["label_pred"] for row in rows[:2]] == ["pos", "neg"]


def test_predict_a_file(run, model_folder, reviews_file):
    assert run("predict", model_folder, reviews_file, "--out", "scored.parquet", "--all-probs")[:2] == (0, "")
    scored = pl.read_parquet("scored.parquet")
    assert scored.select("text", "label").equals(reviews())
    assert ((scored["label_prob_pos"] > 0.5) == (scored["label"] == "pos")).all()


def test_several_inputs_from_a_config_file(run, tmp_path):
    tickets().write_csv("tickets.csv")
    (tmp_path / "run.toml").write_text('target = ["priority", "department"]\ninput = ["title", "body"]\nout = "m"')
    assert run("train", "classify", "tickets.csv", "--config", "run.toml", *SMALL)[0] == 0
    _, out, _ = run("predict", "m", "--field", "title=asap", "--field", "body=invoice = wrong")
    [row] = csv.DictReader(io.StringIO(out))
    assert (row["body"], row["priority_pred"], row["department_pred"]) == ("invoice = wrong", "urgent", "billing")


def test_evaluate(run, model_folder, reviews_file):
    scores = json.loads(run("evaluate", model_folder, reviews_file, "--json")[1])
    report = scores["targets"]["label"]
    assert (scores["rows"], report["metrics"]["accuracy"], report["baselines"]["linear"]["macro_f1"]) == (240, 1, 1)
    out = run("evaluate", model_folder, reviews_file)[1]
    assert all(words in out for words in ("macro_f1", "precision", "Confusion matrix", "most frequent"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "classify", "nothing.csv"], "nothing.csv"),
        (["train", "classify", "empty.csv"], "empty.csv"),
        (["train", "classify", "one.csv"], "only one class"),
        (["train", "classify", "good.csv", "--target", "stars"], "no column 'stars'"),
        (["train", "regress", "good.csv"], "good.csv line 2"),
        (["train", "sort", "good.csv"], "classify, regress"),
        (["train", "classify"], "Name the data"),
        (["train", "classify", "good.csv", "--cell", "cnn"], "rnn, lstm, gru"),
        (["train", "classify", "good.csv", "--epochs", "many"], "--epochs"),
        (["train", "classify", "good.csv", "--horizon", "3"], "--horizon"),
        (["train", "classify", "good.csv", "--config", "empty.toml"], "empty.toml"),
        (["predict", "nowhere", "--text", "a"], "no model folder"),
        (["predict", "model"], "--text"),
        (["predict", "model", "--field", "other=a"], "no column 'text'"),
        (["predict", "model", "good.csv", "--out", "x.doc"], "extension"),
        (["evaluate", "model", "unlabelled.csv"], "no column 'label'"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_message_and_leaves_the_model_whole(run, model_folder, tmp_path, arguments, message):
    shutil.copytree(model_folder, "model")
    reviews().write_csv("good.csv")
    reviews().filter(label="pos").write_csv("one.csv")
    reviews().select("text", note=1).write_csv("unlabelled.csv")
    (tmp_path / "empty.csv").touch()
    status, out, err = run(*arguments, *(["--overwrite"] if arguments[0] == "train" else []))
    assert (status, out) == (2, "")
    assert err.count("Error: ") == 1
    assert message in err.partition("Error: ")[2]
    assert {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()} == {
        file.name: file.read_bytes() for file in model_folder.iterdir()
    }


def test_hangul_paths_under_an_ascii_locale(tmp_path, reviews_file):
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command, folder = [sys.executable, "-m", "recurra"], tmp_path / "내 모델"
    training = [*command, "train", "classify", reviews_file, "--out", folder, "--tokens", "subword", *SMALL]
    subprocess.run(training, check=True, capture_output=True, env=environment)
    out = subprocess.check_output([*command, "predict", folder, "--text", "정말 최악"], env=environment)
    assert out.decode().splitlines()[1].startswith("정말 최악,neg,")


def test_help_loads_nothing_heavy():
    code = "import sys, recurra.cli as c; c.main(['train', '--help']); print({'torch', 'numpy'} & set(sys.modules))"
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "--time-limit" in out
    assert out.endswith("set()\n")
