import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import unicodedata
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from recurra import limits
from recurra.data.reading import ReadOptions, read_chunks, read_table
from recurra.data.values import as_labels, as_numbers, as_text, as_times
from recurra.errors import DataError

CSV = "text,label\n좋다,1\nbad,0\n"
COLUMNS = {"text": ["좋다", "bad"], "label": ["1", "0"]}
RECORDS = [{"text": "좋다", "label": 1}, {"text": "bad", "label": 0}]


def texts(data, **options):
    table = read_table(data, ReadOptions(**options))
    return {name: as_text(table, name).to_list() for name in table.frame.columns}


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(sheets, top=0, left=0):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(top + number, left, row)
    return content.getvalue()


def parquet(frame):
    content = io.BytesIO()
    frame.write_parquet(content)
    return content.getvalue()


SHEET = [("text", "label"), ("좋다", 1), ("bad", 0)]
FILES = {
    "a.csv.gz": gzip.compress(CSV.encode("cp949")),
    "a.csv.bz2": bz2.compress(CSV.encode()),
    "a.txt.xz": lzma.compress(CSV.encode()),
    "a.zip": zipped({"a.csv": CSV, "__MACOSX/._a.csv": "x"}),
    "a.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 2, "data": RECORDS}),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "a.parquet": parquet(pl.DataFrame(RECORDS)),
    "a.parquet.gz": gzip.compress(parquet(pl.DataFrame(RECORDS))),
    "a.xlsx": workbook({"Sheet1": SHEET}),
    "titled.xlsx": workbook({"Empty": [], "Data": [("March",), (), *SHEET[:2], (), SHEET[2]]}, top=2, left=1),
    "really_a_workbook.csv": workbook({"Sheet1": SHEET}),
    "really_text.xls": CSV,
    "[한글] a.csv": CSV,
    "fasttext.txt": "__label__1 좋다\n\nbad __label__0\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_cells(save, name):
    assert texts(save(name, FILES[name])) == COLUMNS


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        RECORDS,
        pl.DataFrame(RECORDS),
        pl.LazyFrame(COLUMNS).cast({"label": pl.Categorical}),
        pd.DataFrame(RECORDS, index=[7, 3]),
        pd.DataFrame(RECORDS).set_index("text"),
        pd.DataFrame(RECORDS).astype({"text": "category", "label": "Int64"}),
        (["좋다", "bad"], [1, 0]),
        (np.array(["좋다", "bad"]), np.array([[1.0], [0.0]])),
        (pd.Series(["좋다", "bad"], index=[7, 3]), pd.Series([1, 0])),
        (pd.DataFrame({"text": ["좋다", "bad"]}), pl.Series([1, 0])),
    ],
)
def test_every_object_gives_the_same_cells(data):
    assert texts(data) == COLUMNS
    assert read_table(data).locate(1) == "row 2"


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CSV.encode("utf-16")))))
    table = read_table("-")
    assert table.frame.to_dict(as_series=False) == COLUMNS
    assert (table.source, table.locate(1)) == ("standard input", "standard input line 3")


def test_pandas_missing_values_and_times():
    frame = pd.DataFrame(
        {
            "label": [1.0, np.nan],
            "mixed": ["a", 2.0],
            "tags": [np.array(["x", "y"]), pd.NA],
            "flag": pd.array([True, None]),
            "seoul": pd.to_datetime(["2024-03-01 09:00+09:00", None]),
        }
    )
    table = read_table(frame)
    assert as_times(table, "seoul").to_list() == [datetime(2024, 3, 1), None]
    assert texts(frame.drop(columns="seoul")) == {
        "label": ["1", None],
        "mixed": ["a", "2"],
        "tags": [["x", "y"], None],
        "flag": ["True", None],
    }


def test_json_keeps_types_and_loses_nothing(save):
    lines = [
        '{"id": 12345678901234567890123, "n": 1, "tags": ["a"], "text": "cut \\ud83d", "more": {"k": "값"}}',
        '{"ID": 2, "n": 2.5, "tags": "b", "text": "NA"}',
    ]
    assert read_table(save("a.jsonl", "\n".join(lines))).frame.rows() == [
        ("12345678901234567890123", 1.0, ["a"], "cut \ufffd", '{"k": "값"}'),
        ("2", 2.5, ["b"], "NA", None),
    ]


def test_a_late_json_key_is_a_column_of_every_chunk(save):
    name = save("a.jsonl", '{"a": 1}\n' * 10_001 + '{"a": "x", "b": 2}\n')
    assert [dict(chunk.frame.schema) for chunk in read_chunks(name, rows=6000)] == [{"a": pl.String, "b": pl.Int64}] * 2


def test_a_sheet_keeps_types_and_loses_nothing(save):
    rows = [("x", "code", "day"), (0.123456789012345, "NA", date(2024, 3, 1)), (1e-12, 1, date(2024, 3, 2))]
    table = read_table(save("a.xlsx", workbook({"Sheet1": [("Title",), *rows]}, top=3)))
    assert table.frame.rows() == [(0.123456789012345, "NA", date(2024, 3, 1)), (1e-12, "1", date(2024, 3, 2))]
    assert table.locate(1) == "a.xlsx row 7"


def test_numbers_among_a_sheets_texts_keep_their_digits(save):
    table = read_table(save("a.xlsx", workbook({"Sheet1": [("x", "y"), (1.25e-12, 1), ("n/a", 2), ("-", 3)]})))
    assert as_numbers(table, "x").to_list() == [1.25e-12, None, None]


def test_choosing_a_sheet(save):
    name = save("a.xlsx", workbook({"Notes": [("about",), ("reviews",)], "리뷰": SHEET}))
    assert texts(name) == {"about": ["reviews"]}
    assert texts(name, expected=("label",)) == texts(name, sheet="리뷰") == texts(name, sheet="2") == COLUMNS
    with pytest.raises(DataError, match=r"no sheet 'x'. Set --sheet to one of: 'Notes', '리뷰'"):
        texts(name, sheet="x")


def test_files_are_joined_in_natural_order_whatever_their_formats(save):
    save("part10.csv", "LABEL , Text\n01,last\n")
    save("part2.xlsx", FILES["a.xlsx"])
    table = read_table("part*")
    assert table.frame.rows() == [("좋다", "1"), ("bad", "0"), ("last", "01")]
    assert [table.take([2, 0]).locate(row) for row in (0, 1)] == ["part10.csv line 2", "part2.xlsx row 2"]
    with pytest.raises(DataError, match=r"b\.csv has other columns than .*lacks 'label' and adds 'score'"):
        read_table(["part2.xlsx", save("b.csv", "text,score\na,1\n")])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_chunks_add_up_to_the_table(save, name):
    frame = pl.DataFrame({"n": range(25_000), "text": "x"})
    save(name, {"a.csv": frame.write_csv(), "a.jsonl": frame.write_ndjson(), "a.parquet": parquet(frame)}[name])
    chunks, whole = list(read_chunks(name, rows=7000)), read_table(name)
    assert list(map(len, chunks)) == [7000, 7000, 7000, 4000]
    assert pl.concat([as_numbers(chunk, "n") for chunk in chunks]).to_list() == list(range(25_000))
    assert chunks[3].locate(5) == whole.locate(21_005)


def test_columns_are_found_however_they_are_spelled():
    decomposed = unicodedata.normalize("NFD", "평점")
    table = read_table(pl.DataFrame({"Label ": [1], "label": [1], decomposed: [1]}))
    assert [table.find(name) for name in ("label", " 평점", "text")] == ["label", decomposed, None]
    with pytest.raises(DataError, match=r"no column 'y' \(--target\). Its columns: 'Label ', 'label'"):
        table.column("y", "--target")


def test_media_paths_follow_each_rows_own_file(save):
    decomposed = save(unicodedata.normalize("NFD", "b/소리.wav"), b"")
    names = [save("a/t.csv", "audio,label\nclips\\1.wav,x\n"), save("b/t.csv", "audio,label\n소리.wav,y\n")]
    table = read_table(names)
    paths = [table.media_path(row, cell) for row, cell in enumerate(table.frame["audio"])]
    assert paths[0] == Path("a/clips/1.wav")
    assert paths[1].samefile(decomposed)
    assert read_table(names, ReadOptions(media_dir="m")).media_path(1, "2.wav") == Path("m/2.wav")


def test_class_folders_of_texts(save, notes):
    save(unicodedata.normalize("NFD", "set/reviews/긍정/1.txt"), "정말 재미있는 영화\r\n또 본다".encode("cp949"))
    for name in ("neg/2.txt", "neg/.DS_Store", "neg/Thumbs.db", ".ipynb_checkpoints/x.txt", "README.txt"):
        save(f"set/reviews/{name}", "dull")
    table = read_table("set")
    assert table.frame.rows() == [
        ("reviews/neg/2.txt", "dull", "neg"),
        ("reviews/긍정/1.txt", "정말 재미있는 영화\n또 본다", "긍정"),
    ]
    assert table.locate(0) == str(Path("set/reviews/neg/2.txt"))
    assert "leaving out 'README.txt'" in notes()


def test_folders_of_recordings(save):
    for name in ("yes/1.wav", "yes/1.txt", "no/2.FLAC", "no/2.txt"):
        save(f"set/{name}", b"")
    table = read_table("set")
    assert table.frame.rows() == [("no/2.FLAC", "no"), ("yes/1.wav", "yes")]
    assert table.media_path(1, "yes/1.wav") == Path("set/yes/1.wav")
    assert texts("set/yes") == {"audio": ["1.wav"]}


def test_class_folders_of_tables(save):
    save("set/run/a.csv", "x,y\n1,2\n3,4\n")
    save("set/walk/b.csv", "x,y\n5,6\n")
    assert texts("set") == {"x": ["1", "3", "5"], "y": ["2", "4", "6"], "label": ["run", "run", "walk"]}


@pytest.mark.parametrize("names", [("train/a/1.txt", "test/a/1.txt"), ("train.csv", "test.csv")])
def test_a_folder_of_splits_is_not_read_as_one_set(save, names):
    for name in names:
        save(f"set/{name}", CSV)
    with pytest.raises(DataError, match="holds the splits 'test', 'train'"):
        read_table("set")


def test_several_fasttext_labels_make_lists(save):
    table = read_table(save("a.txt", "__label__a one\n__label__a __label__b two\n"))
    assert as_labels(table, "label").to_list() == [["a"], ["a", "b"]]
    assert table.frame["text"].to_list() == ["one", "two"]


@pytest.mark.parametrize(
    ("header", "cases", "rows"),
    [
        ("@classLabel true a b", "1,2,3:4,?,6:a\n7:8:b", [([1, 2, 3], [4, None, 6], "a"), ([7], [8], "b")]),
        ("@targetLabel true", "1,2:0.5", [([1, 2], "0.5")]),
        ("@classLabel false", "1,2:3,4", [([1, 2], [3, 4])]),
        ("@timeStamps true\n@classLabel true a", "(2007-01-01 00:00:00,1),(2007-01-01 00:01:00,2):a", [([1, 2], "a")]),
    ],
)
def test_ts_files(save, header, cases, rows):
    assert read_table(save("a.txt", f"# About\n@problemName x\n{header}\n@data\n{cases}\n")).frame.rows() == rows


def test_arrays_become_channels(save):
    cases = np.arange(12.0).reshape(2, 3, 2)
    cases[1, 2] = cases[0, 1, 0] = np.nan
    rows = [([0, None, 4], [1, 3, 5], "a"), ([6, 8], [7, 9], "b")]
    np.savez("a.npz", X=cases, y=np.array(["a", "b"]))
    np.save("a.npy", cases[:, :, 1])
    assert read_table((cases, ["a", "b"])).frame.rows() == read_table("a.npz").frame.rows() == rows
    assert read_table([cases[0], cases[1, :2], cases[1, :0]]).frame.rows() == [*(row[:2] for row in rows), ([], [])]
    assert read_table("a.npy").frame.to_dict(as_series=False) == {"channel_0": [[1, 3, 5], [7, 9]]}


def test_pickled_arrays_are_not_loaded(save):
    np.save("a.npy", np.array([[1], [1, 2]], dtype=object))
    with pytest.raises(DataError, match="pickled"):
        read_table("a.npy")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.zeros((3, 4)), [1, 2]), "has 3 values and 'label' has 2"),
        ([np.zeros((3, 2)), np.zeros((3, 1))], "row 2 has 1 channels"),
        (np.zeros((2, 3, 4, 5)), r"row 1 has the shape \[3, 4, 5\]"),
        ({"text": "one"}, "column 'text' is a single value"),
        (42, "cannot be read as data"),
        ("nowhere/*.csv", "does not exist"),
    ],
)
def test_unusable_objects_are_refused(data, message):
    with pytest.raises(DataError, match=message):
        read_table(data)


BROKEN = {
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "cannot be read: it is damaged"),
    "cut.xlsx": (FILES["a.xlsx"][:-100], "cannot be read: it is damaged"),
    "cut.parquet": (FILES["a.parquet"][:-20], "cannot be read as Parquet"),
    "two.zip": (zipped({"a.csv": CSV, "b.csv": CSV}), "holds 2 files"),
    "picture.csv": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is neither text nor"),
    "export.xls": ("<html><table><tr><td>text</td></tr></table></html>", "is a web page or XML"),
    "bad.jsonl": ('{"a": 1}\n\n{"a": }\n', "line 3 is not valid JSON"),
    "scalars.json": ("[1, 2]", "item 1 is '1', not an object"),
    "word.ts": ("@classLabel true a\n@data\n1,x:a\n", "line 3: 'x' is not a number"),
    "ragged.ts": ("@classLabel true a\n@data\n1:2:a\n1:a\n", "line 4 has 1 channels"),
    "unlabelled.ts": ("@classLabel true a\n@data\n1,2:3,4\n", "line 3 has no target"),
    "long.csv": ("text,label\nshort,1\n" + "가" * 4_000_000 + ",1\n", "line 3 has more than 10 MB in column 'text'"),
    "far.xlsx": (workbook({"Sheet1": [("a",), *[()] * 10_000, (*[None] * 16_000, 1)]}), "has a sheet that reaches"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_unusable_files_are_refused_by_name(save, name):
    content, message = BROKEN[name]
    with pytest.raises(DataError, match=f"^{name} {message}"):
        read_table(save(name, content))


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped({"a.csv": content})])
def test_a_file_that_unpacks_past_the_limit_is_refused(save, monkeypatch, pack):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1_000_000)
    with pytest.raises(DataError, match="unpacks to more than 1 MB"):
        read_table(save("a", pack(b"a,b\n" * 500_000)))


def test_an_endless_line_is_refused(save, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 2_000_000)
    with pytest.raises(DataError, match="has a line of more than 2 MB"):
        read_table(save("a.csv", "a," * 2_000_000))


def test_reading_and_writing_import_no_heavy_library(save):
    script = (
        "import sys, recurra.data.grouping, recurra.data.writing, recurra.data.reading as reading;"
        "reading.read_table(['a.csv', 'a.xlsx']);"
        "print(sorted({'torch', 'sklearn', 'scipy', 'pandas', 'pyarrow'} & set(sys.modules)))"
    )
    save("a.csv", CSV)
    save("a.xlsx", FILES["a.xlsx"])
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
