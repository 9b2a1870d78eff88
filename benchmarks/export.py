"""Exports beside their trained models.

    python benchmarks/export.py SETS MODELS agreement [TASK ...]
    python benchmarks/export.py SETS MODELS {latency,cold,memory} [trained | exported] [--rows N]

SETS is what `prepare.py` wrote. MODELS keeps a model and its export for each task, and those that are missing are made.
Those are trained briefly. To measure another model of the same set, put it there under its task's name.
"""

import argparse
import itertools
import tempfile
import time
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from processes import RECURRA, measured

import recurra

SENTENCE = "생각보다 나쁘지 않았다"
SHORT = 12  # characters


@dataclass(frozen=True)
class Case:
    folder: str
    train: str
    test: str
    options: dict = field(default_factory=dict)


CASES = {
    "classify": Case("nsmc", "train.tsv", "test.tsv", {"epochs": 1}),
    "regress": Case("nsmc5k", "train.tsv", "test.tsv", {"epochs": 1}),  # the label as a number
    "tag": Case("ud_korean", "train.conllu", "test.conllu", {"target": "upos", "epochs": 1}),
    # The test split is the horizon that follows each training series.
    "forecast": Case(
        "m4_hourly",
        "train.csv",
        "train.csv",
        {"target": "value", "group": "series", "time_column": "step", "horizon": 48, "epochs": 1},
    ),
    "language": Case("ptb", "train.txt", "test.txt", {"epochs": 1}),
    "translate": Case("multi30k", "train.de", "test.de", {"target_file": "train.en", "epochs": 1}),
    "caption": Case("emoji", "train.csv", "test.csv", {"input": "file", "target": "name_en", "epochs": 3}),
}


def folders(sets, models, task):
    trained, exported, case = models / task, models / f"{task}-export", CASES[task]
    if not trained.exists():
        with chdir(sets / case.folder):
            recurra.train(task, case.train, out=trained, quiet=True, **case.options)
    if not exported.exists():
        recurra.export(trained, exported)
    return trained, exported


def agreement(sets, models, tasks):
    for task in tasks or CASES:
        test = sets / CASES[task].folder / CASES[task].test
        trained, exported = (recurra.load(path).predict(test) for path in folders(sets, models, task))
        for expected, found in zip(trained, exported, strict=True):
            if expected.dtype == pl.List:
                expected, found = (column.explode(empty_as_null=False) for column in (expected, found))
            if expected.dtype.is_float() and not expected.equals(found):
                gap = (expected - found).abs()
                relative = (gap / expected.abs().clip(1)).max()
                worst = f"{gap.max():.1e} ({relative:.1e} relative)"
                print(f"{task} {expected.name}: {len(gap):,} values, off by at most {worst}")
            elif "_pred" in expected.name or not expected.equals(found):
                print(f"{task} {expected.name}: {expected.ne_missing(found).sum():,} of {len(found):,} differ")


def reviews(sets):
    return pl.read_csv(sets / "nsmc/test.tsv", separator="\t", infer_schema=False)


def latency(sets, paths):
    """One test sentence a call, from raw text to a frame. The models take turns, a hundred sentences each."""
    loaded = {name: recurra.load(path) for name, path in paths.items()}
    texts, times = reviews(sets)["document"].drop_nulls().to_list(), {name: [] for name in loaded}
    for first in range(0, 2100, 100):
        for name, model in loaded.items():
            for text in texts[first : first + 100]:
                start = time.perf_counter()
                model.predict([text])
                times[name].append(1000 * (time.perf_counter() - start))
    for name, samples in times.items():
        median, slow = np.percentile(samples[100:], [50, 99])
        print(f"{name}: median {median:.2f} ms, 99th percentile {slow:.2f} ms")


def cold(paths):
    """From the start of `recurra predict --text` to its exit, with the files in the system's cache."""
    for name, path in paths.items():
        runs = [measured(*RECURRA, "predict", path, "--text", SENTENCE) for _ in range(6)]
        seconds, peak = np.median(runs[1:], axis=0)
        print(f"{name}: median {seconds:.2f} s, {peak:.0f} MB")


def memory(sets, paths, most):
    """`recurra predict` from a file to a file, on the test split's short reviews, repeated."""
    short = reviews(sets).filter(pl.col("document").str.len_chars() <= SHORT).head(5000)
    header, lines = short.write_csv(separator="\t").encode().split(b"\n", 1)
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "rows.tsv"), Path(scratch, "scored.csv")
        for (name, path), rows in itertools.product(paths.items(), (most // 20, most)):
            with data.open("wb") as file:
                file.writelines([header + b"\n", *[lines] * (rows // len(short))])
            seconds, peak = measured(*RECURRA, "predict", path, data, "--out", out)
            with out.open("rb") as file:
                count = sum(1 for _ in file) - 1
            print(f"{name}, {count:,} rows: {seconds:.0f} s, {count / seconds:,.0f} a second, peak {peak:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("what", choices=["agreement", "latency", "cold", "memory"])
    parser.add_argument("which", nargs="*")
    parser.add_argument("--rows", type=int, default=5_000_000)
    given = parser.parse_args()
    sets, models = given.sets.resolve(), given.models.resolve()
    if given.what == "agreement":
        return agreement(sets, models, given.which)
    both = dict(zip(("trained", "exported"), folders(sets, models, "classify"), strict=True))
    paths = {name: both[name] for name in given.which or both}
    if given.what == "latency":
        return latency(sets, paths)
    return cold(paths) if given.what == "cold" else memory(sets, paths, given.rows)


if __name__ == "__main__":
    main()
