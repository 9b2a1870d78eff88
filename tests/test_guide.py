"""The guides' commands, on the bundled examples."""

import re
import shlex
import shutil
from pathlib import Path

from recurra.cli import main

ROOT = Path(__file__).parents[1]


def commands(page):
    return re.findall(r"^\$ ([^#\n]*?) *(?:#.*)?$", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE)


def test_the_korean_pages_give_the_same_commands():
    assert commands("docs/guide.ko.md") == commands("docs/guide.md")
    assert commands("README.ko.md") == commands("README.md")


def test_the_guide_runs_and_shows_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    copying, *lines = commands("docs/guide.md")
    for example in ROOT.glob(copying.split()[1]):
        shutil.copy(example, ".")
    printed = {}
    for line in lines:
        arguments = shlex.split(line)[1:]
        main(arguments)
        printed[" ".join(arguments[:2])] = capsys.readouterr().out
        for option in {"--plot", "--out"} & set(arguments):
            assert Path(arguments[arguments.index(option) + 1]).exists()
    assert re.findall("positive|negative", printed["predict sentiment"]) == ["positive", "negative"]
    assert "negative" in printed["predict shipped"]
    assert "My friend drank coffee in the park yesterday." in printed["predict ko-en"]
    sound, odd = (float(row.split(",")[1]) for row in printed["predict writer"].splitlines()[1:])
    assert sound > odd
