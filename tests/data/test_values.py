import unicodedata
from datetime import date, datetime

import polars as pl
import pytest

from recurra.data.reading import read_chunks, read_table
from recurra.data.values import as_labels, as_numbers, as_text, as_times, is_numeric, is_time
from recurra.errors import DataError


def column(*cells):
    return read_table({"x": list(cells)}), "x"


def test_text_is_literal_and_labels_are_tidy():
    cells = [" 01 ", "1", "NA", unicodedata.normalize("NFD", "긍정"), "very\xa0good\u200b", " ", None]
    assert as_text(*column(*cells)).to_list() == cells
    assert as_labels(*column(*cells)).to_list() == ["01", "1", "NA", "긍정", "very good", None, None]


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ([1.0, 2.5, float("nan"), 100.0], ["1", "2.5", None, "100"]),
        ([True, False], ["True", "False"]),
        (["TRUE", "false", None], ["True", "False", None]),
        (["true", "half-true"], ["true", "half-true"]),
        ([datetime(2024, 3, 1), datetime(2024, 3, 1, 9, 30)], ["2024-03-01", "2024-03-01 09:30:00"]),
        ([[1.0, None], [], None], [["1", None], [], None]),
    ],
)
def test_text_does_not_depend_on_the_format(cells, text):
    assert as_text(*column(*cells)).to_list() == text


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", " 2.5 ", "-3e2", "+.5", "1.234"], [1, 2.5, -300, 0.5, 1.234]),
        (["1", "NA", "nan", "?", "-", "#N/A", " ", None], [1, *[None] * 7]),
        (["12,000", "1,234,567", "1,234.5"], [12_000, 1_234_567, 1234.5]),
        (["12,000", "800"], [12_000, 800]),
        (["1,5", "1,234", "1.234,5", "2.000"], [1.5, 1.234, 1234.5, 2000]),
        (["1\u202f234,5", "1'234"], [1234.5, 1234]),
        (["12.3%", "7 %"], [0.123, 0.07]),
        (["₩3,000", "\\3,000", "3,000원", "-$5.50", "5 €", "(45)", "−2", "１２"], [3000] * 3 + [-5.5, 5, -45, -2, 12]),
        ([["1", "?"], [], None, ["2,5"]], [[1, None], [], None, [2.5]]),
    ],
)
def test_numbers_as_people_save_them(cells, numbers):
    assert is_numeric(*column(*cells))
    assert as_numbers(*column(*cells)).to_list() == numbers


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "about 2"], "row 2, column 'x': 'about 2' is not a number"),
        ([["1", "2"], [], ["3", "x"]], "row 3, column 'x': 'x' is not a number"),
        ([1.0, float("inf")], "row 2, column 'x': 'inf' is not a finite number"),
        (["1.5", "1,5", "1,234"], "row 3, column 'x': '1,234' is ambiguous"),
    ],
)
def test_what_is_not_a_number_is_named(cells, message):
    with pytest.raises(DataError, match=message):
        as_numbers(*column(*cells))


def test_a_semicolon_file_takes_its_decimal_mark_from_its_other_columns(save):
    names = [save("comma.csv", "x;y\n1.234;0,5\n"), save("point.csv", "x;y\n1.234;0.5\n")]
    assert as_numbers(read_table(names), "x").to_list() == [1234, 1.234]
    with pytest.raises(DataError, match=r"a\.csv line 2, column 'x': '1\.234' is ambiguous"):
        as_numbers(read_table(save("a.csv", "x;y\n1.234;5\n")), "x")


def test_values_do_not_depend_on_the_chunk(save):
    name = save("a.tsv", "x\tday\n0,5\t25/03/2024\n1,234\t01/02/2024\n2.000\t02/01/2024\n")
    chunks = list(read_chunks(name, rows=1))
    assert [as_numbers(chunk, "x")[0] for chunk in chunks] == [0.5, 1.234, 2000]
    assert [as_times(chunk, "day")[0].month for chunk in chunks] == [3, 2, 1]


@pytest.mark.parametrize("cells", [["good", "1"], ["NA", None], [True], ["5 22 5"], ["1,2,3"], ["2024-03-01"], [None]])
def test_other_columns_are_not_numeric(cells):
    assert not is_numeric(*column(*cells))


def test_a_stray_word_turns_codes_into_categories_but_not_measurements():
    assert is_numeric(*column("°C", *map(str, range(100))))
    assert not is_numeric(*column("other", *map(str, [1, 2, 3, 4] * 25)))


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-01", "2024.3.1", "2024. 3. 1.", "2024/03/01", "2024년 3월 1일", "24년 3월 1일 (금)", "2024년 3월"),
        *("20240301", 20240301, "2024-03", "1 Mar 2024", "01-Mar-24", "Fri, March 1st, 2024", date(2024, 3, 1)),
    ],
)
def test_dates_as_people_write_them(cell):
    assert is_time(*column(cell, None))
    assert as_times(*column(cell, None)).to_list() == [datetime(2024, 3, 1), None]


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-25 14:30", "2024-03-25T14:30:00.000Z", "2024-03-25T23:30:00+09:00", "2024-03-25 11:00-0330"),
        *("2024-03-25 오후 2:30:00", "2024년 3월 25일 14시 30분", "3/25/24 2:30 PM", "25.03.2024 14:30"),
        *("20240325143000", 45376.604166667, 1711377000, 1711377000000),
    ],
)
def test_times_as_people_write_them(cell):
    assert as_times(*column(cell)).to_list() == [datetime(2024, 3, 25, 14, 30)]


@pytest.mark.parametrize("cell", [45352, "202403", "2024.3", "1.2.3", "good", "2024-02-30", "NA"])
def test_numbers_and_words_are_not_taken_for_times(cell):
    assert not is_time(*column(cell))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 2, column 'x': '01/02/2024' is ambiguous"),
        (["25/03/2024", "26/03/2024", "03/27/2024"], "row 3, column 'x': '03/27/2024' has its day and month in"),
        (["2024-02-28", "2024-02-30"], "row 2, column 'x': '2024-02-30' is not a date"),
        (["2024-02-28 25:00"], "is not a date"),
        (["2024-02-28 10:00:00", "2024-02-30 10:00:00"], "row 2, column 'x': '2024-02-30 10:00:00' is not a date"),
        ([2024.09, 2024.10], "row 2, column 'x': '2024.1' is ambiguous"),
    ],
)
def test_doubtful_dates_are_named(cells, message):
    with pytest.raises(DataError, match=message):
        as_times(*column(*cells))


def test_an_empty_column_converts_to_nothing():
    table = read_table(pl.DataFrame(schema={"x": pl.String}))
    assert [convert(table, "x").dtype for convert in (as_labels, as_numbers, as_times)] == [
        pl.String,
        pl.Float64,
        pl.Datetime("us"),
    ]
