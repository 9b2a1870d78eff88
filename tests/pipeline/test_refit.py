"""A refit has more rows than the training that was validated, which must not tip any of the recipe's choices."""

import numpy as np
import polars as pl
from toy import reviews

import recurra

BRIEF = {"epochs": 1, "threads": 1, "quiet": True}


def validated_and_refitted(task, data, **options):
    models = [recurra.train(task, data, refit=refit, **BRIEF | options) for refit in (False, True)]
    assert [model.record["training"]["refit"] for model in models] == [False, True]
    return [model.task for model in models]


def test_a_tagger_keeps_its_cell(monkeypatch):
    tokens = reviews(60)["text"].str.split(" ")
    data = pl.DataFrame({"tokens": tokens, "label": tokens.list.eval(pl.element().str.len_chars() > 3)})
    monkeypatch.setattr("recurra.pipeline.stepwise.recipe._FEW_TOKENS", tokens.list.len().sum() - 1)
    assert [task.architecture.name for task in validated_and_refitted("tag", data)] == ["2 x BiLSTM 96"] * 2


def test_a_tagger_of_series_keeps_its_trends():
    level = np.random.default_rng(0).normal(size=140)
    first, second = validated_and_refitted("tag", pl.DataFrame({"level": level, "label": np.roll(level, 1) > 0}))
    assert first.inputs.spans == second.inputs.spans == [4, 16, 64]


def test_a_classifier_keeps_its_kind_of_token_and_its_bags(monkeypatch):
    monkeypatch.setattr(
        "recurra.pipeline.whole.inputs.detect_script", lambda texts: "words" if len(texts) < 60 else "syllables"
    )
    for task in validated_and_refitted("classify", reviews(60)):
        assert task.inputs.text.tokenizer.unit == "word"
        assert [bag.sizes for bag in task.linear_inputs.bags] == [[3, 4, 5], [1, 2, 3]]


def test_a_translator_keeps_its_kind_of_token(monkeypatch):
    monkeypatch.setattr(
        "recurra.pipeline.generative.conditional.detect_script", lambda texts: "words" if len(texts) < 30 else "letters"
    )
    data = reviews(30).select("text", label=pl.col("text").str.to_uppercase())
    for task in validated_and_refitted("translate", data, input="text", hidden_size=8, embedding_size=8):
        assert task.text_input.tokenizer.unit == "subword"
