import numpy as np
import polars as pl
import pytest
from toy import reviews, tickets

from recurra.data.grouping import group_rows
from recurra.data.reading import read_table
from recurra.errors import DataError, SettingsError
from recurra.features.columns import choose_columns
from recurra.features.multi_labels import MultiLabel
from recurra.settings import Settings

ROWS = 200
random = np.random.default_rng(0)
REVIEWS = reviews(ROWS)
POSITIVE = (REVIEWS["label"] == "pos").to_numpy()


def choose(frame, targets=("label",), usual="label", **options):
    return choose_columns(read_table(frame), Settings.parse(options), list(targets), usual)


def test_kinds_are_inferred():
    columns = choose(tickets(), ["priority", "department", "topics", "cost"], ignore="tags")
    assert columns.inputs == {"title": "text", "body": "text", "plan": "label", "amount": "number"}
    assert columns.targets == {"priority": "label", "department": "label", "topics": "multi-label", "cost": "number"}
    assert choose(tickets(), ["priority"], input=["title", "tags"]).inputs["tags"] == "multi-label"


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("id", random.permutation(10**6)[:ROWS], "an id"),
        ("리뷰번호", random.permutation(ROWS), "an id"),
        ("n", np.arange(ROWS), "an id"),
        ("key", [f"REV-{value:x}" for value in random.permutation(10**6)[:ROWS]], "an id"),
        ("day", [f"2024-03-{1 + row % 28:02}" for row in range(ROWS)], "dates"),
        ("source", ["web"] * ROWS, "one value"),
        ("remark", [None] * ROWS, "empty"),
        ("copy", np.where(POSITIVE, "yes", "no"), "gives 'label' away"),
        ("stars", np.where(POSITIVE, 4, 1) + random.integers(0, 2, ROWS), "gives 'label' away"),
        ("score", POSITIVE + random.random(ROWS) * 0.9, "gives 'label' away"),
    ],
)
def test_unusable_columns_are_named_and_left_out(name, values, reason, capsys):
    frame = REVIEWS.with_columns(pl.Series(name, values))
    assert choose(frame).inputs == {"text": "text"}
    message = capsys.readouterr().err
    assert repr(name) in message
    assert reason in message
    assert name in choose(frame, input=["text", name]).inputs


def test_honest_columns_stay_even_in_a_file_sorted_by_label():
    frame = REVIEWS.with_columns(
        store_id=pl.Series(random.integers(0, 5, ROWS)),
        hint=pl.Series(POSITIVE + random.normal(size=ROWS)),
        region=pl.Series(random.choice(["north", "south"], ROWS)),
    )
    assert set(choose(frame.sort("label")).inputs) == {"text", "store_id", "hint", "region"}


def test_a_multiple_of_a_number_target_is_a_leak():
    frame = tickets().select("title", "cost", "amount", cents=pl.col("cost") * 100)
    assert set(choose(frame, ["cost"], "number").inputs) == {"title", "amount"}


def test_short_texts_that_repeat_are_still_the_text():
    frame = pl.DataFrame({"text": ["good", "bad"] * 50, "label": ["1", "0"] * 50})
    assert choose(frame).inputs == {"text": "text"}


def test_a_comma_inside_a_class_name_does_not_make_it_several():
    frame = REVIEWS.with_columns(label=pl.Series(np.where(POSITIVE, "Health, Beauty", "Toys")))
    assert choose(frame).targets == {"label": "label"}


@pytest.mark.parametrize(
    "cells", [["a, b", "b", None], ["a|b", "b", ""], ["['a', 'b']", "['b']", "[]"], [["a", "b"], ["b"], []]]
)
def test_every_spelling_of_several_labels_reads_the_same(cells):
    table = read_table(pl.DataFrame({"tags": cells}))
    field = MultiLabel.fit(table, "tags")
    assert field.classes == ["a", "b"]
    assert field.truth(table).values.tolist() == [[True, True], [False, True], [False, False]]


def test_a_continuous_target_is_sent_to_regress():
    with pytest.raises(DataError, match="regress"):
        choose(tickets(), ["cost"])
    assert choose(tickets(), ["cost"], kind="cost=label", input="title").targets == {"cost": "label"}


@pytest.mark.parametrize(
    "options", [{"input": "label"}, {"input": "text", "ignore": "text"}, {"kind": "label=text"}, {"kind": "text=sound"}]
)
def test_contradictions_are_refused(options):
    with pytest.raises(SettingsError):
        choose(REVIEWS, **options)


def test_a_long_table_loses_its_row_numbers_and_its_copy_of_the_target():
    units = np.repeat(np.arange(40), 5)
    frame = pl.DataFrame({"unit": units, "n": np.arange(ROWS), "x": random.normal(size=ROWS), "copy": units < 20})
    table = group_rows(read_table(frame.with_columns(label=pl.col("copy").cast(pl.Int8))), "unit", None, ["label"])
    assert choose_columns(table, Settings(), ["label"], "label").inputs == {"x": "number"}


def test_a_copy_of_a_multi_label_target_is_a_leak():
    assert "tags" not in choose(tickets(), ["topics"]).inputs


def test_status_codes_are_symbols_and_spaced_thousands_a_number():
    codes = [" ".join(random.choice(["200", "404", "500"], 4)) for _ in range(ROWS)]
    prices = [f"{value:,}".replace(",", " ") for value in random.integers(10**5, 10**8, ROWS)]
    frame = REVIEWS.select("label", codes=pl.Series(codes), price=pl.Series(prices))
    assert choose(frame).inputs == {"codes": "text", "price": "number"}


def test_a_label_in_brackets_is_one_label():
    assert choose(REVIEWS.select("text", label=pl.format("[{}]", "label"))).targets == {"label": "label"}
