import csv
import io

import pytest

from recurra.data.reading import ReadOptions, read_table
from recurra.errors import DataError

ROWS = [("똠방각하", "1"), ("not bad, really", "1"), ('a "so so" film; dull', "0")]
HEADER = ("text", "label")


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def rows_of(name, **options):
    return read_table(name, ReadOptions(**options)).frame.rows()


CLEAN = delimited([HEADER, *ROWS])
SAVED = {
    "clean": CLEAN,
    "cp949": CLEAN.encode("cp949"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": delimited([HEADER, *ROWS], delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "semicolons": delimited([HEADER, *ROWS], delimiter=";"),
    "pipes": delimited([HEADER, *ROWS], delimiter="|"),
    "declared separator": "sep=^\n" + delimited([HEADER, *ROWS], delimiter="^"),
    "old mac line ends": delimited([HEADER, *ROWS], lineterminator="\r"),
    "all quoted": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "no final newline": CLEAN.rstrip(),
    "title": "Reviews of March\n\n" + CLEAN,
    "padded title": "Reviews of March,\n,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "unused columns": delimited([("", *row, "", "") for row in [HEADER, *ROWS]]),
    "rows end in a separator": delimited([HEADER, *[(*row, "") for row in ROWS]]),
    "header ends in a separator": delimited([(*HEADER, ""), *ROWS]),
    "joined files": delimited([HEADER, ROWS[0]]) + "\ufeff" + delimited([HEADER, *ROWS[1:]]),
    "spaces after separators": 'text, label\n똠방각하, 1\n"not bad, really", 1\n"a ""so so"" film; dull", 0\n',
}


@pytest.mark.parametrize("expected", [(), ("label",)])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(save, form, expected):
    frame = read_table(save("a.csv", SAVED[form]), ReadOptions(expected=expected)).frame
    assert (tuple(frame.columns), frame.rows()) == (HEADER, ROWS)


def test_expected_columns_find_the_header_below_a_title_that_looks_like_one(save, notes):
    assert rows_of(save("a.csv", "Exported,2024-03-01\n" + CLEAN), expected=("LABEL",)) == ROWS
    assert "Exported 2024-03-01" in notes()


def test_the_encoding_is_found_after_a_long_ascii_start(save):
    name = save("a.csv", ("text,label\n" + "good,1\n" * 60_000 + "정말 재미있는 영화였다,1\n").encode("cp949"))
    assert rows_of(name)[-1] == ("정말 재미있는 영화였다", "1")


def test_a_given_encoding_is_obeyed(save):
    name = save("a.csv", "text,label\nfine,1\nκαλό,1\n".encode("cp1253"))
    assert rows_of(name, encoding="cp1253")[1] == ("καλό", "1")
    with pytest.raises(DataError, match=r"a\.csv line 3 is not valid utf-8 text.*--encoding"):
        rows_of(name, encoding="utf-8")
    with pytest.raises(DataError, match="--encoding korean-ish is not known"):
        rows_of(name, encoding="korean-ish")


@pytest.mark.parametrize("last", ['so "so', 'so so"'])
def test_stray_quotes_in_a_tsv_merge_no_rows(save, last):
    name = save("a.tsv", f'text\tlabel\n"good\t1\nbad\t0\n{last}\t1\n')
    assert rows_of(name) == [('"good', "1"), ("bad", "0"), (last, "1")]


def test_a_quoted_header_above_unquoted_text(save):
    frame = read_table(save("a.csv", '"text"\n"Hi" I said\n')).frame
    assert frame.to_dict(as_series=False) == {"text": ['"Hi" I said']}


def test_quoting_is_decided_by_the_whole_file(save):
    start = 'text\tlabel\n"Hello"\t1\n' + "fine\t1\n" * 20_000
    assert rows_of(save("a.txt", start + '"say ""hi"""\t0\n'))[::20_001] == [("Hello", "1"), ('say "hi"', "0")]
    assert rows_of(save("b.txt", start + '"Hi" I said\t0\n'))[::20_001] == [('"Hello"', "1"), ('"Hi" I said', "0")]


def test_lines_that_could_be_rows_are_not_joined_in_silence(save, notes):
    assert rows_of(save("a.csv", 'text,label\n"well, yes\nand no",1\n')) == [("well, yes\nand no", "1")]
    assert "a.csv line 2: quotation marks make one row of the lines up to 3" in notes()


def test_only_a_legacy_encoding_is_mentioned(save, notes):
    for content in ('text,label\n"two\nlines",1\n', CLEAN, CLEAN.encode("utf-16")):
        read_table(save("a.csv", content))
    assert notes() == ""
    read_table(save("a.csv", CLEAN.encode("cp949")))
    assert "read as cp949" in notes().lower()


def test_cells_are_literal(save):
    name = save("a.csv", 'text,label\nnull,NA\nnan,None\n,01\n"",1\n x ,1.0\n')
    assert rows_of(name) == [("null", "NA"), ("nan", "None"), (None, "01"), (None, "1"), (" x ", "1.0")]


def test_rows_know_their_lines(save):
    table = read_table(save("a.csv", 'Title\n\nid,text,label\n1,"two\nlines",a\n\n,,\n2,next,b'))
    assert [table.locate(row) for row in range(2)] == ["a.csv line 4", "a.csv line 8"]
    assert table.take([1]).locate(0) == "a.csv line 8"


def test_a_header_one_name_short_leaves_a_row_name(save):
    frame = read_table(save("a.txt", '"date","CO2"\n"1",2015-02-11 14:48,21.5\n"2",2015-02-11 14:49,22\n')).frame
    assert frame.row(1, named=True) == {"row_name": "2", "date": "2015-02-11 14:49", "CO2": "22"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\ngood,1\nbad\nfine,1\n", "line 3 has 1 field where 2 are expected"),
        ("text,label\ngood,1\nbad, really,0\nfine,1\n", "line 3 has 3 fields where 2 are expected"),
        ("text,label\ngood, really,1\nbad, really,0\n", "line 2 has 3 fields where 2 are expected"),
        ("text,label\ngood,1\nbad, really,\n", "line 3 has 3 fields where 2 are expected"),
        ('text,label\n"a, b",1\n"never closed,0\nfine,1\n', "line 3 has a quotation mark that is not closed"),
        ("text,label,label\na,1,0\n", "has two columns named 'label'"),
        ("text,label\n", "has no rows of data"),
        ("\n \n", "is empty"),
    ],
)
def test_a_broken_file_is_refused_by_place(save, content, message):
    with pytest.raises(DataError, match=rf"a\.csv {message}"):
        rows_of(save("a.csv", content), expected=("label",))


def test_unnamed_and_repeated_columns_get_names(save):
    assert read_table(save("a.csv", ",x,x\n0,1,2\n")).frame.columns == ["column_1", "x", "x_3"]


def test_a_row_of_totals_is_skipped_but_a_category_of_that_name_is_not(save, notes):
    start = "shop,sales,visits\nA,10,1\nB,20,2\n"
    assert len(rows_of(save("a.csv", start + "합계,30,3\n"))) == 2
    assert "a.csv line 4 is a row of totals" in notes()
    assert len(rows_of(save("b.csv", start + "Total,30,3\nA,5,1\nTotal,5,1\n"))) == 5


def test_columns_name_a_file_with_no_header(save):
    assert rows_of(save("a.csv", delimited(ROWS)), columns=HEADER) == ROWS
    assert rows_of(save("b.csv", CLEAN), columns=HEADER) == ROWS
    assert rows_of(save("c.txt", "1  0.5 \n2 -0.25 \n"), columns=("a", "b")) == [("1", "0.5"), ("2", "-0.25")]
    with pytest.raises(DataError, match="has 2 columns, but --columns names 3"):
        rows_of("a.csv", columns=("a", "b", "c"))
    with pytest.raises(DataError, match="line 1 has 3 fields where 2 are expected"):
        rows_of(save("d.csv", "good, really,1\nbad,0\nfine,1\n"), columns=HEADER)


def test_one_column_keeps_commas_and_empty_texts(save):
    name = save("a.csv", 'Text\ngood, really\n\n"bad, sadly"\nso, so\n\n')
    assert rows_of(name, expected=("text",)) == [("good, really",), (None,), ("bad, sadly",), ("so, so",)]


@pytest.mark.parametrize(
    "lines",
    [["좋다"], ["good, really", "bad", '"so" so'], ["good, really", "bad, sadly"], ["5 22 5", "11 9 26"], ["a", "b,c"]],
)
def test_bare_lines_are_all_rows(save, notes, lines):
    frame = read_table(save("a.txt", "\n".join(lines)), ReadOptions(expected=("text",))).frame
    assert frame.to_dict(as_series=False) == {"text": lines}
    assert "each line is read as one row" in notes()


@pytest.mark.parametrize(("name", "content"), [("a.csv", "good\nbad\n"), ("a.txt", "id\treview\n1\tgood\n")])
def test_a_table_without_the_expected_column_is_not_taken_for_bare_lines(save, name, content):
    table = read_table(save(name, content), ReadOptions(expected=("text",)))
    with pytest.raises(DataError, match=r"has no column 'text' \(--input\).*--columns"):
        table.column("text", "--input")
