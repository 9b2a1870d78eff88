"""Whatever a standard writer saves comes back the same, and whatever else arrives is read or refused."""

import csv
import io
import json
from datetime import datetime

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recurra.data.reading import ReadOptions, read_table
from recurra.data.values import as_labels, as_numbers, as_times, is_numeric, is_time
from recurra.data.writing import write_table
from recurra.errors import RecurraError

quick = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
cells = st.text("ab 가1,;\t|\"'\n\\#", max_size=8)
rows = st.lists(st.tuples(cells, cells), min_size=1, max_size=6)


@quick
@given(rows, st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-16"]))
def test_delimited_files_round_trip_with_their_lines(save, rows, separator, newline, encoding):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator, lineterminator=newline)
    writer.writerow(["id", "text", "label"])
    for number, row in enumerate(rows):
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow([number, *row])
    table = read_table(save("a.csv", text.getvalue().encode(encoding)), ReadOptions(expected=("label",)))
    assert table.frame.drop("id").rows() == [(a or None, b or None) for a, b in rows]
    assert [table.locate(row) for row in range(len(table))] == [f"a.csv line {line}" for line in lines]


@quick
@given(st.lists(st.text('ab가 ,"', min_size=1, max_size=6), min_size=1, max_size=6))
def test_an_unquoted_tsv_keeps_each_line_as_a_row(save, texts):
    content = "text\tlabel\n" + "".join(f"{text}\t{number}\n" for number, text in enumerate(texts))
    assert read_table(save("a.tsv", content)).frame["label"].to_list() == list(map(str, range(len(texts))))


@quick
@given(st.lists(st.text(min_size=1, max_size=8), min_size=1, max_size=5), st.sampled_from(["jsonl", "parquet"]))
def test_typed_files_round_trip(tmp_path, texts, suffix):
    frame = pl.DataFrame({"text": texts, "id": range(len(texts))})
    write_table([frame], tmp_path / f"a.{suffix}")
    assert read_table(tmp_path / f"a.{suffix}").frame.equals(frame)


@quick
@given(st.lists(st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 2), min_size=1, max_size=4), min_size=1, max_size=4))
def test_ts_files_round_trip(save, cases):
    channels = [tuple(map(list, zip(*case, strict=True))) for case in cases]
    lines = [":".join(",".join(map(repr, channel)) for channel in case) for case in channels]
    assert read_table(save("a.ts", "@data\n" + "\n".join(lines))).frame.rows() == channels


@quick
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_numbers_round_trip(cents, marks):
    written = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert as_numbers(read_table({"x": written}), "x").to_list() == [cent / 100 for cent in cents]


@quick
@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2099, 1, 1)),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S", "%Y.%m.%d %I:%M:%S %p", "%d %B %Y %H:%M:%S", "%Y%m%d%H%M%S"]),
)
def test_formatted_times_round_trip(time, pattern):
    assert as_times(read_table({"x": [time.strftime(pattern)]}), "x")[0] == time.replace(microsecond=0)


PIECES = [*',;\t"\n\r :?{}[]*\0a가1.', "label", "__label__", "@data\n", "@classLabel true\n", "sep=", '{"a":', "1/2/24"]
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "A", "", "*"]), inner),
    max_leaves=8,
)
contents = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=25).map("".join),
    st.lists(json_values.map(json.dumps), max_size=3).map("\n".join),
    st.binary(max_size=30),
)


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.ts", "a.json"])
@quick
@given(contents, st.sampled_from([{}, {"expected": ("label",)}, {"columns": ("a",)}, {"columns": ("a", "b")}]))
def test_anything_is_read_or_refused_with_a_message(save, name, content, options):
    try:
        table = read_table(save(name, content), ReadOptions(**options))
        for column in table.frame.columns:
            assert len(as_labels(table, column)) == len(table) > 0
            if is_numeric(table, column):
                assert len(as_numbers(table, column)) == len(table)
            if is_time(table, column):
                assert len(as_times(table, column)) == len(table)
    except RecurraError as error:
        assert name in str(error)
