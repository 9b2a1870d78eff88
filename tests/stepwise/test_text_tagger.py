import json
import unicodedata

import numpy as np
import polars as pl
import pytest
from toy import FILLER, TINY

import recurra
from recurra.cli import main
from recurra.errors import DataError, SettingsError

NAMES = {"PER": ["Kim", "Ann Lee", "김철수", "Bob"], "LOC": ["Seoul", "New York City", "부산"]}
OPTIONS = TINY | {"layers": 1, "epochs": 10, "learning_rate": 0.03, "dropout": 0.1, "refit": False}
BRIEF = OPTIONS | {"epochs": 1}


def sentences(count=120, seed=0, characters=False):
    random, rows = np.random.default_rng(seed), []
    for _ in range(count):
        tokens, tags = [], []
        for kind in random.choice(["O", "O", "PER", "LOC"], random.integers(2, 6)):
            phrase = str(random.choice(NAMES.get(kind, FILLER)))
            parts = list(phrase) if characters else phrase.split()
            tokens += parts + [" "] * characters
            tags += [kind if kind == "O" else f"{'BI'[n > 0]}-{kind}" for n in range(len(parts))] + ["O"] * characters
        rows.append({"tokens": [*tokens, "."], "label": [*tags, "O"]})
    return pl.DataFrame(rows)


def save_conll(path, frame):
    blocks = ["".join("\t".join(fields) + "\n" for fields in zip(*row, strict=True)) for row in frame.iter_rows()]
    path.write_text("\n".join(blocks) + "\n", encoding="utf-8")
    return path


def f1(model, data):
    return model.evaluate(data)["targets"]["label"]["metrics"]["entity_f1"]


def entities(model, text):
    return [(e["text"], e["type"], e["start"], e["end"]) for e in model.predict([text])["label_entities"][0]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    save_conll(folder / "test.conll", sentences(30, seed=1))
    recurra.train("tag", save_conll(folder / "train.conll", sentences()), out=folder / "model", **OPTIONS)
    return folder


@pytest.fixture(scope="module")
def tagger(folder):
    return recurra.load(folder / "model")


def test_it_learns_and_is_scored_beside_the_most_frequent_tag(tagger, folder):
    scores = tagger.evaluate(folder / "test.conll")
    report = json.loads(json.dumps(scores))["targets"]["label"]
    assert (scores["sentences"], scores["rows"]) == (30, sentences(30, seed=1)["tokens"].list.len().sum())
    assert report["metrics"]["entity_f1"] == report["baselines"]["most_frequent_tag"]["accuracy"] == 1
    assert set(report["entities"]) == {"PER", "LOC"}


def test_raw_text_gives_spans_of_the_text_as_given(tagger):
    assert entities(tagger, " Ann  Lee was New York City.") == [
        ("Ann  Lee", "PER", 1, 9),
        ("New York City", "LOC", 14, 27),
    ]
    decomposed = unicodedata.normalize("NFD", "오늘 김철수 영화")
    assert entities(tagger, decomposed) == [(decomposed[6:14], "PER", 6, 14)]
    assert tagger.predict([{"tokens": "a.b Kim", "label": "O O"}])["label_pred"][0].len() == 2
    assert tagger.predict([]).is_empty()
    assert tagger.predict(["", "Bob"])["tokens"].to_list() == [[], ["Bob"]]
    assert [token[1:] for token in tagger.tokenize("Bob.")] == [(0, 3), (3, 4)]


def test_batch_mates_change_nothing_and_probabilities_add_up(tagger):
    alone, together = (tagger.predict(texts, all_probs=True) for texts in (["Kim zzz"], ["Kim zzz", "the Bob " * 90]))
    np.testing.assert_allclose(alone["label_prob"][0], together["label_prob"][0], atol=1e-5)
    total = sum(alone[f"label_prob_{tag}"][0] for tag in ("O", "B-PER", "I-PER", "B-LOC", "I-LOC"))
    np.testing.assert_allclose(total, 1, atol=1e-5)


@pytest.mark.parametrize("cell", [None, "O"], ids=["blank", "too few"])
def test_one_odd_row_of_tags_leaves_every_chunk_the_same_columns(tagger, tmp_path, monkeypatch, cell):
    monkeypatch.setattr("recurra.tasks.stepwise.text._CHUNK_SENTENCES", 10)
    rows = sentences(20).select(pl.all().list.join(" "))
    odd = rows.with_columns(label=pl.when(pl.int_range(20) == 15).then(pl.lit(cell)).otherwise("label"))
    odd.write_csv(tmp_path / "odd.tsv", separator="\t")
    assert tagger.predict(tmp_path / "odd.tsv").drop("label").equals(tagger.predict(rows).drop("label"))


def test_conll_comes_back_as_conll(folder, tmp_path, capsys):
    main(["predict", str(folder / "model"), str(folder / "test.conll")])
    given = (folder / "test.conll").read_text(encoding="utf-8").splitlines()
    assert capsys.readouterr().out.splitlines() == [line and f"{line}\t{line.split()[1]}" for line in given]

    (tmp_path / "tokens.txt").write_text("Kim\nwas\n\nSeoul\n")
    (tmp_path / "raw.txt").write_text("Kim was\nSeoul\n")
    for name in ("tokens.txt", "raw.txt"):
        main(["predict", str(folder / "model"), str(tmp_path / name), "--out", str(tmp_path / "out.conll")])
        assert (tmp_path / "out.conll").read_text() == "Kim\tB-PER\nwas\tO\n\nSeoul\tB-LOC\n\n"


def test_every_form_of_table_trains_the_same_model(folder, tmp_path):
    frame = sentences()
    as_printed = pl.DataFrame({name: [str(row) for row in frame[name].to_list()] for name in frame.columns})
    as_printed.write_csv(tmp_path / "printed.csv")
    long = frame.with_row_index("sentence").explode("tokens", "label")
    forms = [
        (frame, {}),
        ((frame["tokens"].to_list(), frame["label"].to_list()), {}),
        (frame.select(pl.all().list.join(" ")), {}),
        (tmp_path / "printed.csv", {}),
        (as_printed.select(pl.all().str.replace_all("', '", "'\n '")), {}),
        (long, {"group": "sentence"}),
    ]
    expected = recurra.train("tag", folder / "train.conll", **BRIEF).predict([["Kim", "was"]])["label_prob"]
    for data, options in forms:
        model = recurra.train("tag", data, **BRIEF, **options)
        assert model.predict(["Kim was"])["label_prob"].equals(expected)
    assert model.predict(long)["label_pred"].equals(model.predict(frame)["label_pred"].explode())
    with pytest.raises(DataError, match="no column 'sentence'"):
        model.predict(long.drop("label").rename({"sentence": "number"}))
    with pytest.raises(SettingsError, match="Set --group to the column"):
        recurra.train("tag", long, **BRIEF)


def test_a_causal_tagger_of_characters_streams(tmp_path):
    data = save_conll(tmp_path / "train.tsv", sentences(characters=True))
    model = recurra.train("tag", data, bidirectional=False, window=16, **OPTIONS | {"epochs": 6})
    assert entities(model, "오늘  김철수 부산 .") == [("김철수", "PER", 4, 7), ("부산", "LOC", 8, 10)]
    text, stream, steps = "the Ann Lee ?부산 Seo", model.stream(), []
    for character in text:
        steps.append(stream.step(character))
        stream = model.stream(stream.save())
    whole = model.predict([text])
    assert [step["label_pred"] for step in steps] == whole["label_pred"][0].to_list()
    np.testing.assert_allclose([step["label_prob"] for step in steps], whole["label_prob"][0], atol=1e-4)


def test_a_treebank_is_tagged_from_its_forms_alone(tmp_path):
    def save(name, lemma):
        rows = sentences(40).select(
            pl.int_ranges(1, pl.col("tokens").list.len() + 1).cast(pl.List(pl.String)).alias("id"),
            "tokens",
            lemma.alias("lemma"),
            pl.col("label").list.eval(pl.when(pl.element() == "O").then(pl.lit("X")).otherwise(pl.lit("PROPN"))),
            *(pl.col("label").alias(str(number)) for number in range(6)),
        )
        return save_conll(tmp_path / name, rows)

    model = recurra.train("tag", save("a.conllu", pl.col("label")), target=["upos", "xpos"], **OPTIONS)
    assert model.inputs == {"form": "text"}
    reports = model.evaluate(save("b.conllu", pl.col("tokens")))["targets"]
    assert reports == model.evaluate(tmp_path / "a.conllu")["targets"]
    assert reports["upos"]["metrics"]["accuracy"] > 0.95 and "entity_f1" in reports["xpos"]["metrics"]


def test_vectors_tell_of_words_that_training_never_had(tmp_path):
    random, tags = np.random.default_rng(0), ["O", "B-PER", "B-LOC"]
    words, kinds = ["".join(random.choice(list("abcdefgh"), 7)) for _ in range(800)], random.integers(3, size=800)
    lines = [f"{word} {' '.join(map(str, np.eye(3)[kind]))}\n" for word, kind in zip(words, kinds, strict=True)]
    (tmp_path / "v.txt").write_text("".join(lines))
    data = pl.DataFrame({"tokens": np.reshape(words, (-1, 4)), "label": np.array(tags)[kinds].reshape(-1, 4)})
    options = OPTIONS | {"vectors": tmp_path / "v.txt", "freeze_embeddings": True, "epochs": 5}
    assert f1(recurra.train("tag", data[:150], **options), data[150:]) > 0.8


def test_it_goes_on_from_a_tagger_with_new_types(folder):
    more = sentences(60, seed=2).vstack(pl.DataFrame({"tokens": [["ACME"]], "label": [["B-ORG"]]}))
    model = recurra.train("tag", more, init_from=folder / "model", epochs=1, learning_rate=1e-6, quiet=True)
    assert f1(model, folder / "test.conll") > 0.95
    assert "S-ORG" in model.task.output_names["label"]


def test_it_reads_through_a_language_model(tmp_path):
    lines = pl.DataFrame({"text": sentences()["tokens"].list.join(" ")})
    language = recurra.train("language", lines, tokens="char", epochs=1, out=tmp_path / "lm", **TINY)
    model = recurra.train("tag", sentences(), init_from=tmp_path / "lm", bidirectional=False, epochs=1, quiet=True)
    np.testing.assert_array_equal(
        model.engine.weights()["context.recurrent.weight_hh_l0"],
        language.engine.weights()["decoder.layers.0.weight_hh_l0"],
    )
    tokens, stream = ["Ann", "Lee", "was", "Supercalifragilistic", "부산"], model.stream()
    expected = model.predict([tokens, ["the"] * 9])["label_prob"][0]
    np.testing.assert_allclose([stream.step(token)["label_prob"] for token in tokens], expected, atol=1e-4)
    with pytest.raises(SettingsError, match="series cannot start from a `language` model"):
        recurra.train("tag", {"x": np.sin(np.arange(90)), "label": np.arange(90) % 2}, init_from=tmp_path / "lm")


def test_the_plain_recipe_is_one_id_a_step_in_one_direction():
    network = recurra.train("tag", sentences(20), recipe="plain", epochs=1, **TINY).task.architecture
    assert (network.name, network.slots[0], network.letters, network.dropout) == ("LSTM 16", 1, 0, 0)


def test_mistakes_are_named(tagger):
    with pytest.raises(SettingsError, match="Train it with --no-bidirectional"):
        tagger.stream()
    with pytest.raises(SettingsError, match="--threshold does not apply to a tagger of text"):
        recurra.train("tag", sentences(20), threshold=0.3, **BRIEF)
    with pytest.raises(DataError, match="row 2 has 1 values in 'tokens' and 2 in 'label'"):
        recurra.train("tag", {"tokens": [["a"], ["b"]], "label": [["O"], ["O", "B-X"]]}, **BRIEF)
    with pytest.raises(DataError, match="has tags such as 'NOUN'"):
        tagger.evaluate({"tokens": [["Kim"]], "label": [["NOUN"]]})


def test_raw_text_in_brackets_is_no_list_of_tokens(tagger):
    assert tagger.predict(["[1]", "[2, 3]"])["tokens"].to_list() == [["[", "1", "]"], ["[", "2", ",", "3", "]"]]
    assert tagger.predict(["['Kim', '1']"])["label_pred"].list.len().to_list() == [2]
