import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from toy import BAD, FILLER, GOOD, TINY, metric, reviews, sentence, tickets

import recurra
from recurra.errors import DataError, SettingsError
from recurra.features.tokenizers import SubwordTokenizer

UNSEEN = reviews(100, seed=1)


def train(data, task="classify", **options):
    return recurra.train(task, data, **TINY | {"refit": False} | options)


def test_the_network_and_the_linear_model_both_learn(model):
    report = model.evaluate(UNSEEN)["targets"]["label"]
    assert report["metrics"]["accuracy"] == report["baselines"]["linear"]["accuracy"] == 1
    assert report["network"]["accuracy"] > 0.95
    assert report["baselines"]["most_frequent"]["accuracy"] < 0.65


def test_the_network_reads_order_that_the_linear_model_cannot():
    def rows(count, seed):
        random = np.random.default_rng(seed)
        pairs = [random.permutation(["good", "bad"]) for _ in range(count)]
        texts = [
            f"{sentence(random)} {a} {sentence(random)} was {sentence(random)} {b} {sentence(random)}" for a, b in pairs
        ]
        return pl.DataFrame({"text": texts, "label": [pair[1] for pair in pairs]})

    report = train(rows(600, 0), tokens="word", epochs=15, learning_rate=0.02).evaluate(rows(200, 1))["targets"][
        "label"
    ]
    assert report["metrics"]["accuracy"] > 0.95
    assert report["baselines"]["linear"]["accuracy"] < 0.65
    assert report["blend"]["network"] > report["blend"]["linear"]


def test_each_row_gets_its_own_prediction_in_order(model):
    texts = ["좋았다", "", "boring " * 200, unicodedata.normalize("NFD", "좋았다"), "line\nbreak great", "null", "😀"]
    together = model.predict(texts, all_probs=True)
    assert together.columns == ["text", "label_pred", "label_prob", "label_prob_neg", "label_prob_pos"]
    assert together["label_pred"].gather([0, 2, 4]).to_list() == ["pos", "neg", "pos"]
    assert together["label_prob"][0] == together["label_prob"][3]
    np.testing.assert_allclose(together["label_prob_neg"] + together["label_prob_pos"], 1, atol=2e-6)
    np.testing.assert_allclose(
        together["label_prob"], [model.predict([text])["label_prob"][0] for text in texts], atol=2e-6
    )
    assert model.predict([]).columns == ["text", "label_pred", "label_prob"]


def test_an_earlier_prediction_column_is_kept(model):
    again = model.predict(pl.DataFrame({"TEXT ": ["great"], "label_pred": ["mine"]}))
    assert again.row(0)[:3] == ("great", "mine", "pos")
    assert again.columns == ["TEXT ", "label_pred_old", "label_pred", "label_prob"]


def test_pandas_goes_in_and_comes_out_with_its_index_and_label_type():
    frame = pd.DataFrame(reviews().to_dict(as_series=False), index=np.arange(240) * 2)
    frame["label"] = (frame["label"] == "pos").astype(int)
    predicted = train(frame, epochs=2).predict(frame)
    assert (predicted["label_pred"] == frame["label"]).all()
    assert list(predicted.columns) == ["text", "label", "label_pred", "label_prob"]


def test_labels_are_literal():
    words = {"NA": "alpha", "None": "beta", "01": "gamma", "1": "delta"}
    random = np.random.default_rng(0)
    rows = [{"text": sentence(random, word), "label": label} for label, word in words.items() for _ in range(20)]
    assert train(rows, epochs=1).predict(list(words.values()))["label_pred"].to_list() == list(words)


def test_several_inputs_and_targets_with_some_targets_missing():
    data, targets = tickets(400), ["priority", "department", "topics", "cost"]
    gaps = [
        pl.when(pl.int_range(400) % 4 != index).then(name)
        for index, name in enumerate(["priority", "department", "cost"])
    ]
    model = train(data.with_columns(gaps), input=data.columns[:5], target=targets, epochs=20, learning_rate=0.01)
    scores = model.evaluate(tickets(100, seed=1))["targets"]
    for part in ("metrics", "network"):
        assert min(scores[name][part]["accuracy"] for name in targets[:3]) > 0.9
        assert scores["cost"][part]["r2"] > 0.85
    row = model.predict({"title": "asap", "body": "the parcel", "tags": "web,app", "plan": "new", "amount": 50}).row(
        0, named=True
    )
    assert (row["priority_pred"], row["department_pred"], sorted(row["topics_pred"])) == (
        "urgent",
        "shipping",
        ["APP", "WEB"],
    )
    assert row["cost_pred"] == pytest.approx(130, abs=20)
    assert list(model.evaluate(tickets(20).drop("cost", "topics"))["targets"]) == ["priority", "department"]
    with pytest.raises(SettingsError, match="--field"):
        model.predict(["one text"])


def test_regression_comes_back_in_the_targets_units():
    data = reviews().select("text", price=pl.when(pl.col("label") == "pos").then(9e6).otherwise(1e6))
    model = train(data, "regress", target="price", epochs=8)
    assert model.predict(["the film was great", "the film was awful"])["price_pred"].to_list() == pytest.approx(
        [9e6, 1e6], abs=1.5e6
    )
    assert model.validation["targets"]["price"]["baselines"]["mean"]["rmse"] == pytest.approx(4e6, rel=0.1)


def test_probabilities_are_calibrated_on_noisy_labels():
    def noisy(rows, seed):
        flip = pl.Series(np.random.default_rng(seed).random(rows) < 0.25)
        return reviews(rows, seed).with_columns(label=(pl.col("label") == "pos") ^ flip)

    predicted = train(noisy(1500, 0), epochs=2).predict(noisy(2000, 1))
    assert predicted["label_prob"].mean() == pytest.approx(
        (predicted["label_pred"] == predicted["label"]).mean(), abs=0.05
    )


def test_a_rare_class_in_a_sorted_file_is_validated_and_found():
    data = pl.concat([reviews(4000).filter(label="neg").head(1485), reviews(100).filter(label="pos").head(15)])
    model = train(data, epochs=2)
    report = model.validation["targets"]["label"]
    assert report["metric"] == "macro_f1"
    assert report["classes"]["pos"]["support"] == 3
    assert report["baselines"]["most_frequent"]["recall"] == 0
    assert metric(model.evaluate(UNSEEN), "label", "recall") > 0.5


def test_the_threshold_moves_the_decision(model, reviews_file):
    def positives(model, **options):
        return (model.predict(UNSEEN, **options)["label_pred"] == "pos").sum()

    assert positives(model, threshold=0) == 100 > positives(model) > positives(model, threshold=1) == 0
    assert positives(train(reviews_file, epochs=1, threshold=0)) == 100


def test_ten_rows_with_a_class_of_one():
    data = pl.concat([reviews(9), pl.DataFrame({"text": ["so so"], "label": ["meh"]})])
    model = recurra.train("classify", data, **TINY)
    assert model.validation["targets"]["label"]["classes"]["meh"]["support"] == 0
    assert model.predict(["so so"])["label_pred"][0] == "meh"


def test_a_label_that_training_never_saw_counts_as_wrong(model):
    scores = model.evaluate({"text": ["great", "great", "great"], "label": ["pos", "other", None]})
    assert (scores["rows"], scores["targets"]["label"]["rows"], metric(scores, "label")) == (3, 2, 0.5)


def test_validation_rows_teach_nothing_and_give_the_reported_score():
    valid = UNSEEN.with_columns(pl.col("text") + " zebra")
    model = train(reviews(), valid=valid, refit=None, tokens="word", epochs=2, blend=False)
    assert "zebra" not in model.task.inputs.text.tokenizer.pieces
    best = model.history[model.record["training"]["best_epoch"] - 1]
    assert best["valid_loss"] == min(record["valid_loss"] for record in model.history)
    assert metric(model.evaluate(valid), "label", "log_loss") == pytest.approx(best["valid_loss"], abs=1e-4)


def test_duplicates_do_not_flatter_the_score():
    noise = reviews(150).with_columns(pl.col("label").shuffle(0))
    model = train(pl.concat([noise, noise.with_columns(pl.col("text").str.to_uppercase() + " ")] * 2), epochs=2)
    assert model.validation["targets"]["label"]["baselines"]["linear"]["accuracy"] < 0.7


def test_a_refit_uses_every_row_and_keeps_the_honest_score():
    first, again = (train(reviews(), epochs=3, refit=refit) for refit in (False, True))
    assert again.validation == first.validation
    assert (first.record["training"]["rows"], again.record["training"]["rows"]) == (192, 240)


def test_long_documents_are_read_whole_unless_cut(model, capsys):
    assert model.predict(["film " * 20_000 + word for word in ("great", "awful")])["label_prob"].n_unique() == 2
    cut = train(reviews(), max_length=8, epochs=1, blend=False)
    assert cut.predict(["film " * 8 + word for word in ("great", "awful")])["label_prob"].n_unique() == 1
    assert "2 of 2 rows have over 8 steps" in capsys.readouterr().err


def test_vectors_carry_meaning_to_words_that_training_never_saw(tmp_path):
    random = np.random.default_rng(0)
    leaning = dict.fromkeys([*GOOD, "stellar"], 3) | dict.fromkeys([*BAD, "dreary"], -3) | dict.fromkeys(FILLER, 0)
    lines = [f"{word} {value} {' '.join(map(str, random.normal(0, 0.3, 7)))}" for word, value in leaning.items()]
    (tmp_path / "vectors.txt").write_text("\n".join(lines), encoding="utf-8")
    options = {"vectors": tmp_path / "vectors.txt", "blend": False, "learning_rate": 0.02}
    short, long = (train(reviews(), epochs=epochs, freeze_embeddings=True, **options) for epochs in (1, 6))
    assert long.predict(["the film was stellar", "the film was dreary"])["label_pred"].to_list() == ["pos", "neg"]
    np.testing.assert_array_equal(*(model.engine.weights()["embedding.weight"] for model in (short, long)))


def test_a_users_own_sentencepiece_model(tmp_path):
    own = SubwordTokenizer.fit(list(UNSEEN["text"]), 350)
    (tmp_path / "own.model").write_bytes(own.model.tobytes())
    train(reviews(), tokenizer=tmp_path / "own.model", epochs=1, out=tmp_path / "m")
    (tmp_path / "own.model").write_text("no longer a model")
    assert recurra.load(tmp_path / "m").task.inputs.text.tokenizer.pieces == own.pieces
    with pytest.raises(SettingsError, match="not a SentencePiece model"):
        train(reviews(), tokenizer=tmp_path / "own.model")


def test_init_from_keeps_what_was_learned_and_adds_a_class(model_folder):
    random = np.random.default_rng(0)
    neutral = pl.DataFrame({"text": [sentence(random) for _ in range(6)], "label": "meh"})
    few = pl.concat([reviews(12, seed=5), neutral])
    options = {"epochs": 1, "learning_rate": 1e-6, "blend": False, "threads": 1, "quiet": True}
    continued = recurra.train("classify", few, init_from=model_folder, **options)
    predicted = continued.predict(UNSEEN, all_probs=True)
    assert ((predicted["label_prob_pos"] > predicted["label_prob_neg"]) == (UNSEEN["label"] == "pos")).mean() > 0.9
    assert "label_prob_meh" in predicted.columns
    with pytest.raises(SettingsError, match="--hidden-size does not apply with --init-from"):
        train(few, init_from=model_folder, embedding_size=None)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (reviews().with_columns(label=pl.lit("pos")), "only one class, 'pos'"),
        (reviews().with_columns(label=None), "no value in 'label'"),
        (reviews().select("label"), "no column to learn from"),
        (reviews().rename({"text": "label", "label": "text"}).unique("label"), "Is --target the right column"),
        (pl.DataFrame({"text": ["good", "bad"], "label": ["a", "b"]}), "too few different rows"),
    ],
)
def test_data_that_cannot_be_learned_from(data, message):
    with pytest.raises(DataError, match=message):
        train(data)


def test_init_from_never_validates_on_rows_that_the_parent_saw(tmp_path):
    noise = reviews(300).with_columns(pl.col("label").shuffle(0))
    train(noise[:200], epochs=1, out=tmp_path)
    continued = recurra.train("classify", noise, init_from=tmp_path, epochs=1, refit=False, threads=1, quiet=True)
    assert continued.validation["rows"] == pytest.approx(20, abs=2)


def test_init_from_keeps_a_numbers_level_when_the_new_rows_have_another_mean(tmp_path):
    data = reviews().select("text", price=pl.when(pl.col("label") == "pos").then(9.0).otherwise(1.0))
    parent = train(data, "regress", target="price", epochs=3, out=tmp_path)
    dearer = pl.concat([data.filter(price=9), data.filter(price=1).head(20)])
    child = recurra.train("regress", dearer, init_from=tmp_path, learning_rate=1e-12, epochs=1, threads=1, quiet=True)

    def raw_prices(model):
        batch = model.task.inputs.encode(None, {"text": ["great", "awful"]}).batch(np.arange(2))
        return model.task.fields[0].estimates(model.engine.run(batch)["network"])

    np.testing.assert_allclose(raw_prices(child), raw_prices(parent), atol=1e-3)


def test_blank_comments_do_not_make_duplicates_of_different_rows():
    data = tickets().select("amount", "plan", "priority", comment=pl.when(pl.int_range(300) < 9).then("title"))
    assert train(data, target="priority", epochs=1).validation["rows"] == 60


def test_a_blank_multi_label_cell_is_missing_beside_another_target():
    data = tickets().with_columns(pl.when(pl.int_range(300) % 2 == 0).then("topics"))
    assert train(data, target=["topics", "priority"], epochs=1).evaluate(data)["targets"]["topics"]["rows"] == 150
    assert train(data, target="topics", input="tags", epochs=1).evaluate(data)["targets"]["topics"]["rows"] == 300


def test_pandas_keeps_an_earlier_prediction_and_gets_float_labels_back():
    frame = pd.DataFrame({"text": reviews()["text"].to_list(), "label": (reviews()["label"] == "pos").to_numpy() * 1.0})
    frame.loc[0, "label"] = np.nan
    predicted = train(frame, epochs=2).predict(frame.assign(label_pred="mine"))
    assert (predicted["label_pred"] == frame["label"])[1:].all()
    assert (predicted["label_pred_old"] == "mine").all()


def test_the_positive_class_can_be_named(reviews_file):
    model = train(reviews_file, epochs=1, positive="neg", threshold=0)
    assert model.validation["targets"]["label"]["positive"] == "neg"
    assert set(model.predict(UNSEEN)["label_pred"]) == {"neg"}


def test_validation_labels_must_be_the_training_ones():
    with pytest.raises(DataError, match="Spell the labels the same way"):
        train(reviews(), valid=UNSEEN.with_columns(label=1), refit=None)
