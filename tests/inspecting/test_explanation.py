import json
import unicodedata

import numpy as np
import polars as pl
import pytest
from every_task import RUNS
from toy import TINY

import recurra
from recurra.explanation.spans import MOST_CHARACTERS, choose_spans, without

TEXT = "the film was really awful today"


def test_the_deciding_word_ranks_first(model):
    found = model.explain(TEXT)
    assert (found.prediction, found.ranked()[0].text) == ("neg", "awful")
    assert model.explain("오늘 영화 정말 최고").ranked()[0].text == "최고"


def test_every_score_is_what_predict_gives(model):
    found = model.explain(TEXT)
    shorter = [without(TEXT, (part.start, part.end)) for part in found.parts]
    starts = [TEXT[: part.end] for part in found.parts]
    expected = model.predict([TEXT, *shorter, *starts], all_probs=True)["label_prob_neg"]
    scores = [found.score, *(part.without for part in found.parts), *(part.running for part in found.parts)]
    np.testing.assert_allclose(scores, expected, atol=2e-6)
    assert shorter[1] == "the was really awful today"


def test_another_label_turns_the_weights_round(model):
    ours, theirs = model.explain(TEXT), model.explain(TEXT, label="pos")
    assert theirs.prediction == "neg"
    np.testing.assert_allclose([-part.weight for part in theirs.parts], [part.weight for part in ours.parts], atol=1e-6)


def test_spans_refer_to_the_text_as_given(model):
    text = unicodedata.normalize("NFD", "  영화   최고!! 😀")
    found = model.explain(text)
    assert found.texts == {"text": text}
    assert [unicodedata.normalize("NFC", text[p.start : p.end]) for p in found.parts] == ["영화", "최고", "!!", "😀"]


def test_characters_join_into_words_unless_tokens_are_asked_for():
    text = "재미 없다."
    characters = [(place, place + 1) for place in range(len(text))]
    assert choose_spans(text, characters, None) == [(0, 2), (3, 5), (5, 6)]
    assert len(choose_spans(text, characters, "token")) == 5
    assert choose_spans("없다", [(0, 1), (0, 1), (1, 2)], None) == [(0, 1), (1, 2)]


def test_a_long_text_gets_longer_spans_and_a_longer_one_is_refused(model):
    text = "the film " * 500 + "awful"
    parts = model.explain(text).parts
    assert len(parts) < 100
    assert " ".join(part.text for part in parts) == text
    with pytest.raises(recurra.DataError, match="limit"):
        model.explain("a " * MOST_CHARACTERS)


def test_an_empty_text_has_a_prediction_and_no_parts(model):
    assert model.explain("").parts == []


def test_a_blanked_field_is_as_if_it_were_missing(trained):
    model, data = trained("fields")
    found, row = model.explain(data, row=3), data[2]
    amount = next(part for part in found.parts if part.column == "amount")
    assert found.score == pytest.approx(model.predict(row)["cost_pred"][0], abs=1e-4)
    missing = row.with_columns(amount=pl.lit(None, pl.Float64))
    assert amount.without == pytest.approx(model.predict(missing)["cost_pred"][0], abs=1e-4)
    assert abs(amount.weight) > 0


def test_the_channel_that_holds_the_label_outweighs_noise():
    random = np.random.default_rng(0)
    labels = np.arange(60) % 2
    cases = random.normal(size=(60, 8, 2))
    cases[..., 1] += 4 * labels[:, None]
    model = recurra.train("classify", (cases, labels), epochs=3, refit=False, **TINY)
    noise, signal = model.explain(cases, row=2).parts[-2:]
    assert signal.weight > 5 * abs(noise.weight)


def test_a_taggers_scores_are_predicts(trained):
    model, _ = trained("words")
    found = model.explain("the film was good", step=4)
    assert [part.text for part in found.parts] == ["the", "film", "was"]
    tags = model.predict(["the film was good", "the was good"], all_probs=True)[f"label_prob_{found.prediction}"]
    assert [found.score, found.parts[1].without] == pytest.approx([tags[0][3], tags[1][2]], abs=2e-6)


def test_a_series_taggers_score_is_predicts(trained):
    model, data = trained("steps")
    found, predicted = model.explain(data, step=100), model.predict(data).row(99, named=True)
    assert (found.prediction, found.score) == (
        predicted["label_pred"],
        pytest.approx(predicted["label_prob"], abs=1e-5),
    )


def test_a_language_model_explains_its_next_token(trained):
    model, _ = trained("lines")
    found, predicted = model.explain("the film was"), model.predict(["the film was"]).row(0, named=True)
    assert (found.prediction, found.score) == (predicted["next_token"], pytest.approx(predicted["next_prob"], abs=1e-5))
    read = model.stream().step("the film was")["log_prob"]
    assert sum(np.log(part.running) for part in found.parts) == pytest.approx(read, abs=1e-3)


def test_a_language_model_of_a_long_table_explains_a_whole_sequence(sessions):
    model, data, lines = sessions
    found, predicted = model.explain(data, row=2), model.predict(data).row(1, named=True)
    assert found.texts == {"text": lines[1]}
    assert found.score == pytest.approx(predicted["next_prob"], abs=1e-5) == model.explain(lines[1]).score


@pytest.mark.parametrize("name", ["translate", "caption"])
def test_attention_is_for_the_output_that_predict_gives(trained, name):
    model, data = trained(name)
    found, predicted = model.explain(data, row=2), model.predict(data[1]).row(0, named=True)
    assert (found.prediction, found.score) == (
        predicted["label_pred"],
        pytest.approx(predicted["label_prob"], rel=1e-3),
    )
    attention = found.attention
    assert attention.weights.shape == (len(attention.written), len(attention.read))
    np.testing.assert_allclose(attention.weights.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("name", sorted(set(RUNS) - {"forecast"}))
def test_every_task_gives_json_and_text(trained, name):
    model, data = trained(name)
    found = model.explain(data[0] if name == "sensors" else data, row=1)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["parts"]
    assert "Predicted" in repr(found)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("forecast", {}, "no explanation"),
        ("text", {"row": 41}, "has 40 rows"),
        ("text", {"row": 0}, "--row"),
        ("text", {"label": "fine"}, "'neg', 'pos'"),
        ("text", {"target": "stars"}, "--target"),
        ("text", {"step": 1}, "--step does not apply"),
        ("text", {"by": "line"}, "word, token"),
        ("text", {"all_probs": True}, "--all-probs does not apply"),
        ("fields", {"label": "high"}, "--label does not apply"),
        ("words", {"step": 99}, "--step must be"),
    ],
)
def test_what_cannot_act_is_refused(trained, name, options, message):
    model, data = trained(name)
    with pytest.raises(recurra.RecurraError, match=message):
        model.explain(data, **options)
