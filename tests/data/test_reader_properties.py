"""Whatever a standard writer saves comes back the same, and whatever else arrives is read or refused."""

import csv
import gzip
import io
import json
import os
import zipfile
from collections import Counter
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from recurra.data import delimited
from recurra.data.conll import annotated
from recurra.data.reading import ReadOptions, read_table
from recurra.data.text import series_text
from recurra.data.values import as_labels, as_numbers, as_times, is_numeric, is_time
from recurra.data.writing import write_table
from recurra.errors import RecurraError
from recurra.features.vectors import Vectors

quick = settings(
    max_examples=int(os.environ.get("RECURRA_EXAMPLES", 40)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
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


@quick
@given(
    st.lists(st.lists(st.text("ab 가1\\#'\u2028", max_size=3), min_size=1, max_size=4), min_size=4, max_size=8),
    st.data(),
)
def test_plain_rows_are_read_as_the_csv_module_reads_them(save, monkeypatch, rows, data):
    """Lines with no quotation mark take a shorter way, a batch at a time."""
    monkeypatch.setattr(delimited, "BATCH_ROWS", 2)
    rows = [row if data.draw(st.integers(0, 9)) == 9 else (row * 3)[:3] for row in rows]
    ending = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))

    def outcome(first):
        lines = ["id,text,label", f"{first},a,b", *map(",".join, rows)]
        try:
            table = read_table(save("a.csv", ending.join(lines).encode("utf-8-sig")), ReadOptions(expected=("label",)))
        except RecurraError as error:
            return str(error)
        return table.frame.rows(), table.places.tolist()

    assert outcome("0") == outcome('"0"')


words = st.text("ab가1#-_.'\"", min_size=1, max_size=4)
sentences = st.lists(
    st.lists(st.tuples(words, st.sampled_from(["O", "B-X", "I-X"])), min_size=1, max_size=4), min_size=1, max_size=4
)


@quick
@given(sentences, st.sampled_from("\t "), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "# sent_id = 1"]))
def test_conll_files_round_trip_and_are_written_back(save, sentences, separator, newline, comment):
    sentences, lines = [[("Kim", "B-X"), ("ran", "O")], *sentences], []
    for sentence in sentences:
        lines += [*[comment] * bool(comment), *map(separator.join, sentence), ""]
    table = read_table(save("a.conll", (newline.join(lines) + newline).encode("utf-8-sig")), ReadOptions(conll=True))
    assert [list(zip(*row, strict=True)) for row in table.frame.select("token", "label").rows()] == sentences
    tagged = [line + separator + line.split()[-1] if line not in ("", comment) else line for line in lines]
    assert "".join(annotated(table, table.frame.select("label"))).splitlines() == tagged


@quick
@given(sentences, st.booleans())
def test_conllu_files_give_their_words_alone(save, sentences, with_ranges):
    text = ""
    for sentence in sentences:
        rows = [(str(number), form, "_", tag) for number, (form, tag) in enumerate(sentence, 1)]
        rows = [("1-2", "ab", "_", "_"), *rows, (f"{len(rows)}.1", "b", "_", "O")] if with_ranges else rows
        text += "# text = a\tb\n" + "".join("\t".join(row) + "\t_" * 6 + "\n" for row in rows) + "\n"
    frame = read_table(save("a.conllu", text.encode("utf-8-sig")), ReadOptions(conll=True)).frame
    assert [list(zip(*row, strict=True)) for row in frame.select("form", "upos").rows()] == sentences


@quick
@given(
    st.lists(st.tuples(st.lists(words, min_size=1, max_size=2), st.lists(words, max_size=3)), min_size=1), st.booleans()
)
def test_labelled_lines_round_trip(save, rows, labels_first):
    parts = [([f"__label__{label}" for label in labels], text) for labels, text in rows]
    lines = [" ".join(labels + text if labels_first else text + labels) for labels, text in parts]
    frame = read_table(save("a.txt", "\n".join(lines).encode("utf-8-sig"))).frame
    found = [(labels if isinstance(labels, list) else [labels], (text or "").split()) for labels, text in frame.rows()]
    assert found == rows


prose = st.text('ab 가,;"{[#\t\x0c\x85\u2028', max_size=8)


@quick
@given(
    st.lists(prose, min_size=1, max_size=6), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8-sig", "utf-16"])
)
def test_plain_lines_stay_line_for_line(save, lines, newline, encoding):
    content = "".join(line + newline for line in lines).encode(encoding)
    table = read_table(save("a.ko", content), ReadOptions(lines="text", only_lines=True))
    assert table.frame["text"].to_list() == lines


@quick
@given(st.lists(st.lists(prose, max_size=3), min_size=2, max_size=2), st.sampled_from(["\n", "\r\n"]))
def test_a_folders_documents_are_read_whole(save, documents, newline):
    for label, lines in zip(("neg", "pos"), documents, strict=True):
        save(f"films/{label}/1.txt", newline.join(lines).encode("utf-8-sig"))
    texts = ["\n".join(lines).strip() or None for lines in documents]
    assert read_table("films").frame.select("text", "label").rows() == list(zip(texts, ("neg", "pos"), strict=True))


records = st.fixed_dictionaries(
    {"id": st.integers(0, 9)},
    optional={"text": st.none() | st.text(max_size=4), "steps": st.lists(st.floats(-9, 9), max_size=3)},
)


@quick
@given(st.lists(records, min_size=2, max_size=5), st.sampled_from(["lines", "array", "wrapped"]))
def test_json_records_round_trip(save, records, layout):
    text = json.dumps(records if layout == "array" else {"version": 1, "data": records}, indent=1)
    frame = read_table(save("a.json", "\n".join(map(json.dumps, records)) if layout == "lines" else text)).frame
    assert frame.to_dicts() == [{key: record.get(key) for key in set().union(*records)} for record in records]


sheet_cells = (
    st.sampled_from(["NA", "01", "=1+1", "가 b", "TRUE"]) | st.integers(-(10**9), 10**9) | st.sampled_from([0.1, -2.5])
)


@quick
@given(st.lists(sheet_cells, min_size=1, max_size=5), st.integers(0, 2), st.integers(0, 2))
def test_a_sheets_cells_keep_their_spelling_wherever_the_table_stands(save, cells, top, left):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([("id", "cell"), *enumerate(cells)]):
            sheet.write_row(top + number, left, row)
    table = read_table(save("a.xlsx", content.getvalue()))
    assert series_text(table.frame["cell"]).to_list() == list(map(str, cells))
    assert table.locate(0) == f"a.xlsx row {top + 2}"


@quick
@given(
    st.dictionaries(words, st.tuples(*[st.floats(-9, 9, width=32)] * 2), min_size=1),
    st.booleans(),
    st.sampled_from("\t "),
)
def test_vectors_round_trip(save, vectors, counted, separator):
    lines = [f"{len(vectors)} 2"] * counted + [separator.join([word, *map(repr, row)]) for word, row in vectors.items()]
    found = Vectors.load(save("a.vec", "\n".join(lines).encode("utf-8-sig")), Counter())
    assert dict(zip(found.pieces, map(tuple, found.table.tolist()), strict=True)) == vectors


@quick
@given(
    st.lists(st.sampled_from(["a", "1", "0.5", "nan", "1e99", " ", "\t", "\n", "가", "\0"]), max_size=12).map("".join)
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_anything_is_read_as_vectors_or_refused(save, content):
    try:
        vectors = Vectors.load(save("a.vec", content), Counter())
    except RecurraError as error:
        assert "a.vec" in str(error)
    else:
        assert len(vectors.pieces) == len(vectors.table) and np.isfinite(vectors.table).all()


@quick
@given(
    st.integers(0, 19),
    st.integers(0, 11),
    st.sampled_from([b"", b"?", b"\xff", b"\xe9"]),
    st.sampled_from(["정말 재미", "très été café"]),
)
def test_a_damaged_byte_of_utf8_is_named_and_garbles_nothing(save, row, place, byte, text):
    lines = [f"{text},{number}\n".encode() for number in range(20)]
    place = [index for index, value in enumerate(lines[row]) if value > 127][place % 8]
    assume(lines[row][place : place + 1] != byte and (byte != b"\xe9" or lines[row][place] < 0xE0))
    lines[row] = lines[row][:place] + byte + lines[row][place + 1 :]
    with pytest.raises(RecurraError, match=f"a.csv line {row + 2} is not valid utf-8 text: it has a damaged byte"):
        read_table(save("a.csv", b"text,label\n" + b"".join(lines)))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npz", "a.csv.gz", "a.zip"])
def test_a_binary_file_with_a_damaged_part_is_read_or_refused(save, name):
    frame = pl.DataFrame({"text": ["좋다", "bad", "so so"], "label": [1, 0, 1]})
    save(name, gzip.compress(frame.write_csv().encode(), mtime=0))
    if name == "a.npz":
        np.savez_compressed(name, X=np.ones((3, 4)), y=np.arange(3))
    elif name == "a.zip":
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", frame.write_csv())
    elif name != "a.csv.gz":
        write_table([frame], Path(name))
    content, random = Path(name).read_bytes(), np.random.default_rng(0)
    for place in random.integers(len(content), size=60):
        rest = b"" if place % 5 == 0 else content[place + 1 :]
        try:
            read_table(save(name, content[:place] + random.bytes(1) + rest))
        except RecurraError as error:
            assert name in str(error)


PIECES = [
    *',;\t"\n\r :?{}[]*\0a가1.',
    "label",
    "__label__",
    "@data\n",
    "@classLabel true\n",
    "sep=",
    '{"a":',
    "1/2/24",
    "# ",
    "B-X",
    "\n\n",
]
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "A", "", "*"]), inner),
    max_leaves=8,
)
OPTIONS = [{}, {"expected": ("label",)}, {"columns": ("a",)}, {"columns": ("a", "b")}, {"lines": "text"}]
contents = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=25).map("".join),
    st.lists(json_values.map(json.dumps), max_size=3).map("\n".join),
    st.binary(max_size=30),
)


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.ts", "a.json", "a.conll"])
@quick
@given(contents, st.sampled_from(OPTIONS))
def test_anything_is_read_or_refused_with_a_message(save, name, content, options):
    try:
        table = read_table(save(name, content), ReadOptions(conll=name in ("a.txt", "a.conll"), **options))
        for column in table.frame.columns:
            assert len(as_labels(table, column)) == len(table) > 0
            if is_numeric(table, column):
                assert len(as_numbers(table, column)) == len(table)
            if is_time(table, column):
                assert len(as_times(table, column)) == len(table)
    except RecurraError as error:
        assert name in str(error)
