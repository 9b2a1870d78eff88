"""Past a limit, the command says so, in a process that may not have more than 4 GB."""

import bz2
import gzip
import io
import json
import lzma
import re
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from PIL import Image
from toy import reviews

from recurra import RecurraError, limits
from recurra.data.reading import read_table
from recurra.errors import within_memory
from recurra.settings import Settings, flag

FORMATS = Path(__file__).parent / "formats" / "1"
ROWS = b"text,label\n" + b"good film,1\n" * 350_000
# The cap is on allocations, not on address space, of which the libraries of a CUDA build take gigabytes.
CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
from recurra.cli import main
for arguments in json.load(sys.stdin):
    status = 0
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(io.StringIO()):
        try:
            main(arguments)
        except SystemExit as stop:
            status = stop.code
    print(json.dumps([status, said.getvalue()]), flush=True)
"""


def sparse(start, size):
    """`start`, then zeros that take no room on the disk."""

    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def overstated(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, "")
        archive.getinfo(name).file_size = 10**11
    return content.getvalue()


def far_corner(path):
    """With no stated extent, as streaming writers leave a sheet."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "text")
        sheet.write("XFD1048576", "stray")
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, re.sub(rb"<dimension [^>]*>", b"", source.read(name)))


def sound(rate, channels, seconds):
    size = rate * channels * seconds
    layout = b"RIFF", 36 + size, b"WAVEfmt ", 16, 1, channels, rate, rate * channels, channels, 8, b"data", size
    return sparse(struct.pack("<4sI8sIHHIIHH4sI", *layout), 44 + size)


def repeated(value, rows):
    return lambda path: pl.select(text=pl.repeat(value, rows)).write_parquet(path)


def table(**columns):
    return lambda path: pl.DataFrame(columns).write_csv(path)


def predicting(model, *arguments):
    return ["predict", str(FORMATS / model), *arguments]


READ, TRAIN = predicting("characters", "{}"), ["train", "classify", "{}", "--epochs=1"]
WAVE = table(y=np.sin(np.arange(60_000) / 7), label=np.arange(60_000) // 9 % 2)
UNPACKS, COLUMNS, WEIGHTS = "unpacks to more than 250 MB", "limit is 20,000", "the limit is 500 million"
LARGE = ["--hidden-size=8192", "--layers=32"]
# A file's name, its content or what writes it, the command, and what the refusal says.
CASES = {
    "cell.csv": (b"text\n" + b"a" * (limits.CELL_BYTES + 1), READ, "more than 10 MB"),
    "line.csv": (sparse(ROWS, 60 * limits.MEGABYTE), READ, "a line of more than 50 MB"),
    "large.json": (sparse(b'[{"text": "a"},\n' + b'{"text": "a"},\n' * 10**4, limits.JSON_BYTES + 1), READ, "500 MB"),
    "deep.jsonl": (b'{"text": ' + b"[" * 900 + b"]" * 900 + b"}", READ, "more than 32 deep"),
    "keys.jsonl": ("".join(f'{{"k{row}": 1}}\n' for row in range(10_000)).encode(), READ, "nearly all blank"),
    "wide.csv": (b"text" + b",a" * 30_000 + b"\n1" + b",1" * 30_000, READ, COLUMNS),
    "wide.ts": (b"@data\n" + b"1," * 10**5 + b"1:" * 10**5 + b"1", READ, COLUMNS),
    "wide.npy": (lambda path: np.save(path, np.zeros((1, 1, 10**5), np.int8)), READ, COLUMNS),
    "bomb.csv.gz": (gzip.compress(ROWS) * 2000, READ, UNPACKS),
    "bomb.csv.bz2": (bz2.compress(bytes(10**7)) * 2000, READ, UNPACKS),
    "bomb.csv.xz": (lzma.compress(ROWS, preset=0) * 2000, READ, UNPACKS),
    "bomb.zip": (overstated("a.csv"), READ, UNPACKS),
    "bomb.npz": (overstated("X.npy"), READ, UNPACKS),
    "bomb.xlsx": (overstated("xl/sharedStrings.xml"), READ, UNPACKS),
    "bomb.xlsx.gz": (gzip.compress(overstated("xl/sharedStrings.xml")), READ, UNPACKS),
    "far.xlsx": (far_corner, READ, "reaches to XFD1048576"),
    "rows.parquet": (repeated(None, 10**8), READ, UNPACKS),
    "texts.parquet": (repeated("a" * 10**5, 5000), READ, UNPACKS),
    "large.png": (lambda path: Image.new("1", (11_000, 11_000)).save(path), predicting("captions", "--text={}"), "120"),
    "long.wav": (sound(8000, 1, 1801), predicting("audio", "--text={}"), "30 minutes"),
    "dense.wav": (sound(192_000, 8, 600), predicting("audio", "--text={}"), "200 million samples"),
    "steps.csv": (table(text=["a" * (limits.SEQUENCE_STEPS + 1)]), READ, "line 2 has 1,000,001 steps"),
    "source.txt": (b"a " * 6000, predicting("translation", "{}"), "limit for one input is 5,000"),
    "classes.csv": (
        table(text=["a b", "c d"] * 2001, label=[f"c{row // 2}" for row in range(4002)]),
        TRAIN,
        "limit is 2,000",
    ),
    "sets.csv": (
        table(text=["a b", "c d"] * 20_000, label=[f"c{row},d" for row in range(40_000)]),
        [*TRAIN, "--kind=label=multi-label"],
        "limit is 2,000",
    ),
    "types.conll": (
        b"".join(b"w%d\tB-%d\nb\tO\n\n" % (row, row % 300) for row in range(900)),
        ["train", "tag", "{}"],
        "limit is 250",
    ),
    "sentence.txt": (b"Ann was here. " * 80_000, predicting("tagged_words", "{}"), "line 1 has 1,120,000 characters"),
    "wide.vec": (b"good" + b" 1" * 9000, ["train", "classify", "reviews.csv", "--vectors={}"], "limit is 8,192"),
    "reviews.csv": (reviews(40).write_csv, [*TRAIN, *LARGE], WEIGHTS),
    "hidden.csv": (reviews(40).write_csv, [*TRAIN, "--hidden-size=10000000"], "from 1 to 8,192"),
    "memory.csv": (reviews(40).write_csv, [*TRAIN, "--hidden-size=7800"], "more memory than is free"),
    "lines.csv": (reviews(40).select("text").write_csv, ["train", "language", "{}", *LARGE], WEIGHTS),
    "pairs.csv": (reviews(40).write_csv, ["train", "translate", "{}", *LARGE], WEIGHTS),
    "longest.csv": (reviews(40).write_csv, ["train", "translate", "{}", "--max-length=9000"], "5,000 tokens"),
    "tags.conll": (b"".join(b"w%d\tA\nb\tB\n\n" % row for row in range(20)), ["train", "tag", "{}", *LARGE], WEIGHTS),
    "short.csv": (table(y=np.sin(np.arange(60))), ["train", "forecast", "{}", *LARGE], WEIGHTS),
    "series.csv": (WAVE, ["train", "forecast", "{}", "--target=y", "--horizon=5000", "--lookback=30000"], "25,000,000"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    home = tmp_path_factory.mktemp("limits")
    for name, (content, _, _) in CASES.items():
        content(home / name) if callable(content) else (home / name).write_bytes(content)
    commands = [
        [part.format(name) for part in (*command, *["--out={}.model"] * ("train" in command))]
        for name, (_, command, _) in CASES.items()
    ]
    capped = [sys.executable, "-c", CAPPED]
    done = subprocess.run(capped, input=json.dumps(commands), cwd=home, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{list(CASES)[len(done.stdout.splitlines())]}: {done.stderr}"
    return dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux obeys the cap")
def test_input_past_a_limit_is_refused_within_4_gb(refusals):
    said = {name: (status, notes.strip().rpartition("\n")[2]) for name, (status, notes) in refusals.items()}
    wrong = {name: found for name, found in said.items() if found[0] != 2 or CASES[name][2] not in found[1]}
    assert not wrong, json.dumps(wrong, indent=1)


def test_every_numeric_option_has_a_least_and_a_most():
    numeric = [option for option in Settings.__dataclass_fields__.values() if option.type in (int | None, float | None)]
    assert {option.name for option in numeric} == limits.OPTIONS.keys()
    for option in numeric:
        command = option.metadata["commands"][0]
        for value in limits.OPTIONS[option.name]:
            assert getattr(Settings.parse({option.name: value}, command=command), option.name) == value
        for value in (-1, 10**400, float("inf"), float("nan")):
            with pytest.raises(RecurraError, match=f"{flag(option.name)} must be"):
                Settings.parse({option.name: value}, command=command)


def test_the_page_gives_every_options_range():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    for name, (least, most) in limits.OPTIONS.items():
        assert re.search(rf"`{flag(name)}`.*\| {re.escape(f'{least:,} to {most:,}')} \|", page), name


def test_only_a_lack_of_memory_is_reported_as_one():
    with pytest.raises(RecurraError, match="more memory"), within_memory():
        np.ones(2**60, np.uint8)
    with pytest.raises(RuntimeError, match="a fault"), within_memory():
        raise RuntimeError("a fault")


@pytest.mark.parametrize("cell", [[0.0] * 1000, b"a" * 8000], ids=["list", "bytes"])
def test_parquet_counts_what_its_cells_hold(cell, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MEGABYTE)
    pl.DataFrame({"a": [cell] * 500}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(RecurraError, match="unpacks to more than"):
        read_table(tmp_path / "a.parquet")
