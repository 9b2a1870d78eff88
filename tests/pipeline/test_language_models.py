import json
import math

import numpy as np
import polars as pl
import pytest
import torch
from toy import reviews

import recurra
from recurra import DataError, ModelError, SettingsError
from recurra.cli import main
from recurra.features.tokenizers import CharTokenizer, SubwordTokenizer
from recurra.features.written import as_written, encode_lines
from recurra.pipeline.generative.running_text import is_running, split_passages

SMALL = {"hidden_size": 32, "embedding_size": 16, "threads": 1, "quiet": True, "refit": False, "learning_rate": 0.02}
DAYS = ["월요일", "화요일", "수요일", "목요일", "금요일"]


def sessions(count, seed=0):
    random = np.random.default_rng(seed)
    reads = [" ".join(random.choice(["read_1", "read_2"], random.integers(1, 7))) for _ in range(count)]
    return [f"open_0 {middle} flush_8 close_9" for middle in reads]


def save(path, lines, encoding="utf-8", end="\n"):
    path.write_bytes("".join(line + end for line in lines).encode(encoding))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("language")


@pytest.fixture(scope="module")
def logs(folder):
    return recurra.train("language", save(folder / "log.txt", sessions(400)), out=folder / "logs", epochs=5, **SMALL)


@pytest.fixture(scope="module")
def week(folder):
    return recurra.train(
        "language", save(folder / "week.txt", DAYS * 200), out=folder / "week", tokens="char", epochs=8, **SMALL
    )


def test_the_sequence_and_the_tokens_are_inferred(logs, week):
    assert (logs.task.sequence, logs.task.text.tokenizer.unit) == ("line", "word")
    assert (week.task.sequence, week.task.text.tokenizer.unit) == ("document", "character")


def test_lines_run_on_when_neighbours_share_rare_words():
    random = np.random.default_rng(0)
    lines = [f"{random.choice(['the', 'a', 'my'])} topic{row // 4} is word{random.integers(300)}" for row in range(400)]
    assert is_running(lines, "words")
    assert not is_running(list(random.permutation(lines)), "words")
    assert not is_running(sorted(lines), "words")
    assert is_running(["login", "page view", "buy"] * 50, "words")


def test_an_odd_event_is_named(logs):
    lines = [
        "open_0 read_1 flush_8 close_9",
        "open_0 close_9",
        "open_0 read_1 crash_7 close_9",
        "open_0 read_1 flush_8",
    ]
    scored = logs.predict(lines)
    assert scored["surprising_token"].to_list()[1:] == ["close_9", "crash_7", "(end of line)"]
    assert scored["min_log_prob"][0] > -2.5 > scored["min_log_prob"][1:].max()
    assert scored["next_token"][3] == "close_9"
    np.testing.assert_allclose(scored["log_prob"], scored["mean_log_prob"] * pl.Series([5, 3, 5, 4]), atol=1e-4)


def test_evaluate_counts_tokens_characters_and_unknowns(logs, tmp_path):
    lines = ["open_0 read_1 flush_8 close_9", "open_0 crash_7"]
    [report] = logs.evaluate(save(tmp_path / "test.txt", lines))["targets"].values()
    total = logs.predict(lines)["log_prob"].sum()
    expected = {"perplexity": math.exp(-total / 8), "loss": -total / 8, "loss_per_character": -total / 45}
    assert report["metrics"] == pytest.approx(expected | {"tokens": 8, "unknown_rate": 1 / 8}, rel=1e-4)
    assert list(report["baselines"]) == ["3-gram"]
    assert logs.evaluate(save(tmp_path / "spaced.txt", lines, end="\n\n"))["targets"]["text"] == report


def test_running_text_carries_its_state_within_a_file_only(week, tmp_path, monkeypatch):
    path = save(tmp_path / "days.txt", DAYS * 3)
    in_a_file, apart = week.predict(path)["log_prob"], week.predict(DAYS * 3)["log_prob"]
    assert in_a_file[1:].mean() > -0.3 > apart.mean()
    np.testing.assert_allclose(apart[:5], apart[5:10], atol=1e-5)
    np.testing.assert_allclose(week.predict(["\n".join(DAYS * 3)])["log_prob"], in_a_file.sum(), atol=1e-4)
    np.testing.assert_allclose(week.predict(pl.DataFrame({"text": DAYS * 3}))["log_prob"], in_a_file, atol=1e-4)
    week.write_predictions([path, path], tmp_path / "two.csv")
    np.testing.assert_allclose(pl.read_csv(tmp_path / "two.csv")["log_prob"], [*in_a_file] * 2, atol=1e-4)
    monkeypatch.setattr("recurra.tasks.generative.reading.BATCH_ROWS", 4)
    monkeypatch.setattr("recurra.tasks.generative.likelihood._BATCH_STEPS", 7)
    np.testing.assert_allclose(week.predict(path)["log_prob"], in_a_file, atol=1e-4)


@pytest.mark.parametrize(("encoding", "end"), [("cp949", "\r\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_a_file_as_people_save_it_scores_the_same(week, tmp_path, encoding, end):
    lines = [*DAYS * 8, "", *DAYS]
    clean = week.predict(save(tmp_path / "clean.txt", lines))
    assert len(clean) == len(lines)
    assert week.predict(save(tmp_path / "saved.txt", lines, encoding, end)).equals(clean)


@pytest.mark.parametrize("name", ["logs", "week"])
def test_a_stream_equals_the_whole_and_can_be_restored(name, request, tmp_path):
    model = request.getfixturevalue(name)
    lines = sessions(4, seed=1) if name == "logs" else DAYS[::-1]
    stream, sums = model.stream(), []
    for line in lines:
        sums.append(
            sum(stream.step(token)["log_prob"] for token in [*(line.split() if name == "logs" else line), "\n"])
        )
        stream = model.stream(stream.save())
    np.testing.assert_allclose(sums, model.predict(save(tmp_path / "a.txt", lines))["log_prob"], atol=1e-4)
    with pytest.raises(ModelError, match="another model"):
        request.getfixturevalue("week" if name == "logs" else "logs").stream(stream.save())


def test_generation_follows_the_prompt_the_length_and_the_seed(week, logs):
    assert week.generate("월요일\n화", length=9, temperature=0) == "월요일\n화요일\n수요일\n목요"
    assert logs.generate("open_0 read_1 flush_8 ", top_k=1) == "open_0 read_1 flush_8 close_9"
    texts = [logs.generate(length=60, seed=seed, temperature=2) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert "<unk>" not in texts[0]
    assert len(texts[0].split()) + texts[0].count("\n") == 60


def test_the_commands(week, folder, capsys, model_folder):
    main(["generate", str(folder / "week"), "--prompt", "월요일\n화", "--length", "2", "--top-p", "0.1", "--seed", "3"])
    assert capsys.readouterr().out == "월요일\n화요일\n"
    main(["evaluate", str(folder / "week"), str(folder / "week.txt"), "--json"])
    assert json.loads(capsys.readouterr().out)["targets"]["text"]["metrics"]["tokens"] == 4000
    with pytest.raises(SystemExit, match="2"):
        main(["generate", str(model_folder)])
    assert "Only a `language` model" in capsys.readouterr().err


@pytest.mark.parametrize("fit", [CharTokenizer.fit, SubwordTokenizer.fit])
def test_pieces_add_up_to_the_text(fit):
    tokenizer, lines = fit(["the film was good 영화"] * 3, 400), ["the 뷁 film 😀😀 ㅋㅋ", "", "good"]
    assert "".join(as_written(tokenizer, encode_lines(tokenizer, lines).values.tolist())) == "\n".join(lines) + "\n"


def test_a_table_gives_its_text_column_and_a_classifier_starts_from_the_model(tmp_path):
    data = reviews()
    language = recurra.train("language", data, tokens="word", layers=2, epochs=2, out=tmp_path / "lm", **SMALL)
    assert (language.inputs, language.task.sequence) == ({"text": "text"}, "line")
    options = {"init_from": tmp_path / "lm", "quiet": True, "threads": 1, "refit": False}
    started = recurra.train("classify", data, epochs=1, learning_rate=1e-12, **options)
    ids = torch.tensor([[[3], [5], [4]]])
    theirs, ours = language.engine.network, started.engine.network
    x = theirs.embedding(ids[..., 0])
    for layer in theirs.decoder.layers:
        x = layer(x)[0]
    torch.testing.assert_close(ours.readers[0].recurrent(ours.embedding(ids))[0][..., :32], x)
    with pytest.raises(SettingsError, match="--hidden-size does not apply"):
        recurra.train("classify", data, hidden_size=8, **options)


def test_a_text_that_marks_unknown_words_keeps_its_vocabulary(tmp_path):
    path = save(tmp_path / "a.txt", [f"<unk> saw w{'x' * (row % 40)} again" for row in range(200)] + ["once"])
    model = recurra.train("language", path, valid=path, epochs=1, **SMALL)
    assert len(model.task.text.tokenizer.pieces) == 2 + 43
    assert model.validation["targets"]["text"]["metrics"]["unknown_rate"] == pytest.approx(200 / 1002)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ({"text": ["a", "b"]}, {}, DataError, "too little text"),
        ({"text": ["the same line again"] * 30}, {}, DataError, "no text to validate on"),
        ({"a": reviews()["text"], "b": reviews(seed=1)["text"]}, {}, SettingsError, "Name the text column"),
        (reviews(), {"pooling": "max"}, SettingsError, "--pooling does not apply to `language`"),
    ],
)
def test_bad_input_is_named(data, options, error, message):
    with pytest.raises(error, match=message):
        recurra.train("language", data, **options, **SMALL)


def test_clicks_with_ordinary_names_as_lines_or_a_long_table():
    random = np.random.default_rng(0)
    visits = [["home", *random.choice(["search", "item"], random.integers(1, 6)), "cart", "pay"] for _ in range(200)]
    long = pl.DataFrame({"session": range(200), "page": visits}).explode("page")
    for data, options in ((long, {"input": "page", "group": "session"}), ({"page": list(map(" ".join, visits))}, {})):
        model = recurra.train("language", data, epochs=6, **options, **SMALL)
        assert model.predict(["home item cart"])["next_token"][0] == "pay"
        assert len(model.predict(data)) == 200


def test_a_stream_of_characters_tidies_spaces_as_predict_does():
    model = recurra.train("language", {"text": sessions(60)}, tokens="char", epochs=1, **SMALL)
    expected = model.predict([" open_0  read_1 "])["log_prob"][0]
    assert model.stream().step(" open_0  read_1 \n")["log_prob"] == pytest.approx(expected, abs=1e-3)


def test_a_refit_trains_the_network_that_was_validated(monkeypatch, capsys):
    monkeypatch.setattr("recurra.pipeline.generative.recipe._rounded", lambda size, least, most: round(size))
    model = recurra.train("language", {"text": sessions(200)}, epochs=1, threads=1)
    assert model.record["training"]["refit"]
    assert f"Network: {model.task.architecture.name}," in capsys.readouterr().err


@pytest.mark.parametrize("first", ['{"level": "info"} started', "Images, text, and sound", "a stray\rreturn"])
def test_plain_text_is_not_taken_for_a_table(logs, tmp_path, first):
    lines = [first, *sessions(5)]
    assert logs.predict(save(tmp_path / "a.txt", lines))["text"].to_list() == lines


@pytest.mark.parametrize("count", [12, 20_000])
def test_passages_split_running_text_between_its_lines(count):
    lines = [f"line number {row}" for row in range(count)]
    train, valid = split_passages(lines)
    assert sorted(train + valid) == sorted(lines)
    assert 0.02 < len(valid) / count < 0.2
    assert train[-1] == lines[-1]
