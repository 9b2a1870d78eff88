import json
import zipfile
from datetime import date

import polars as pl
import pytest

from recurra.data import writing
from recurra.data.reading import read_table
from recurra.data.values import as_numbers, as_text, as_times
from recurra.data.writing import check_output, write_table
from recurra.errors import DataError

SUFFIXES = [".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"]
RESULT = pl.DataFrame(
    {
        "text": ['좋다, "정말"\n좋다', None, "01"],
        "id": [1, 2, 1234567890123456789],
        "day": [date(2024, 3, 1)] * 3,
        "tags": [["가", "b"], [], None],
        "prob": pl.Series([0.9, 0.25, None], dtype=pl.Float32),
    }
)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_frames_come_back_as_one_table(tmp_path, suffix):
    out = tmp_path / f"결과 [1]{suffix}"
    write_table(iter([RESULT[:0], RESULT[:1], RESULT[1:]]), out)
    table = read_table(out)
    assert as_text(table, "text").to_list() == RESULT["text"].to_list()
    assert as_text(table, "id").to_list() == ["1", "2", "1234567890123456789"]
    assert as_text(table, "prob").to_list() == ["0.9", "0.25", None]
    assert as_times(table, "day").dt.date().to_list() == RESULT["day"].to_list()
    tags = [json.loads(cell) if isinstance(cell, str) else cell for cell in table.frame["tags"].to_list()]
    assert tags == RESULT["tags"].to_list()
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_chunks_may_differ_in_type(tmp_path, suffix):
    write_table(
        [pl.DataFrame({"x": [1], "y": [None]}), pl.DataFrame({"x": ["2.5"], "y": [1]})], tmp_path / f"a{suffix}"
    )
    assert as_numbers(read_table(tmp_path / f"a{suffix}"), "x").to_list() == [1, 2.5]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nested_bytes_are_written(tmp_path, suffix):
    write_table([pl.DataFrame({"audio": [{"path": "a.wav", "bytes": b"RIFF"}]})], tmp_path / f"a{suffix}")
    assert json.loads(as_text(read_table(tmp_path / f"a{suffix}"), "audio")[0])["path"] == "a.wav"


def test_csv_runs_no_formula_and_opens_in_korean_excel(tmp_path, capsys):
    frame = pl.DataFrame({"=name": ["=1+1", "+82 10", "-2+3", "@me", " =1", "\tx", "-1.5", "-", "a=b", None]})
    expected = "'=name\n'=1+1\n'+82 10\n'-2+3\n'@me\n' =1\n'\tx\n-1.5\n-\na=b\n\"\"\n"
    write_table([frame], tmp_path / "a.csv")
    write_table([frame], None)
    assert (tmp_path / "a.csv").read_bytes() == expected.encode("utf-8-sig")
    assert capsys.readouterr().out == expected


def test_xlsx_text_stays_text(tmp_path):
    frame = pl.DataFrame({"=name": ["=1+1", "{=SUM(A1)}", "https://example.org", "<r></r></is><f>1</f><is><r></r>"]})
    write_table([frame], tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").frame.equals(frame)
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")


def test_xlsx_limits_are_errors_not_cuts(tmp_path, monkeypatch):
    with pytest.raises(DataError, match="row 2 has 32,768 characters in 'text'"):
        write_table([pl.DataFrame({"text": ["a" * 32_767, "a" * 32_768]})], tmp_path / "a.xlsx")
    monkeypatch.setattr(writing, "XLSX_ROWS", 4)
    write_table([RESULT], tmp_path / "fits.xlsx")
    with pytest.raises(DataError, match="at most 4 rows"):
        write_table([RESULT, RESULT[:1]], tmp_path / "a.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["fits.xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_error_half_way_leaves_the_old_file(tmp_path, suffix):
    def frames():
        yield RESULT
        raise DataError("bad line")

    out = tmp_path / f"a{suffix}"
    out.write_text("old")
    with pytest.raises(DataError, match="bad line"):
        write_table(frames(), out)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


@pytest.mark.parametrize(
    ("name", "message"), [(".", "is a folder"), ("a.docx", "no known extension"), ("new/a.csv", "there is no folder")]
)
def test_a_bad_path_is_refused_at_once(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        check_output(tmp_path / name)
