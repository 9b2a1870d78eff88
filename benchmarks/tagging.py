"""Test scores of `recurra train tag` with its defaults, beside a CRF for text and gradient boosting for series.

    python benchmarks/tagging.py SETS_DIR [CASE ...] [--only recurra|peer]

SETS_DIR is what `prepare.py` wrote. The peers need `pip install python-crfsuite conlleval`. Every entity score is
conlleval's, from the tags that were written. Seconds are processor seconds of training, Recurra's start-up included.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from recurra.data.conll import last_column, token_column
from recurra.data.reading import ReadOptions, read_table
from recurra.data.values import as_numbers, is_numeric


@dataclass(frozen=True)
class Case:
    folder: str
    metric: str
    target: str = ""  # of a series
    ignore: tuple[str, ...] = ()
    options: dict[str, str] = field(default_factory=dict)
    tests: tuple[str, ...] = ("test",)


CASES = {
    "ud-korean": Case("ud_korean", "accuracy"),
    "ud-english": Case("ud_english", "accuracy"),
    "wnut17": Case("wnut17", "entity F1", options={"vectors": "{sets}/glove/vectors.txt"}),
    "klue-ner": Case("klue_ner", "entity F1"),
    "cmapss": Case("cmapss", "RMSE", "life", options={"group": "unit", "time-column": "cycle"}),
    "skab": Case("skab", "F1", "anomaly", ignore=("changepoint",)),
    "occupancy": Case("occupancy", "F1", "Occupancy", ignore=("Light",), tests=("test", "test2")),
}


def find(sets, case, split):
    return next((path for path in (sets / case.folder).iterdir() if path.stem == split), None)


def sentences(path):
    table = read_table(path, ReadOptions(conll=True))
    return table.frame[token_column(table)].to_list(), table.frame[last_column(table)].to_list()


def score(case, test, predicted):
    """`predicted` has a list of tags for each sentence, or a number for each row."""
    if not case.target:
        pairs = [list(zip(*tags, strict=True)) for tags in zip(sentences(test)[1], predicted, strict=True)]
        if case.metric == "accuracy":
            return 100 * np.mean([true == said for sentence in pairs for true, said in sentence])
        import conlleval

        lines = [line for sentence in pairs for line in [*(f"token {true} {said}" for true, said in sentence), ""]]
        return 100 * conlleval.evaluate(lines)["overall"]["chunks"]["evals"]["f1"]
    table = read_table(test)
    truth = as_numbers(table, case.target).to_numpy()
    if case.metric == "F1":
        return 200 * (truth @ predicted) / (truth.sum() + predicted.sum())
    last_rows = table.frame[case.options["group"]].is_last_distinct().to_numpy()
    return np.sqrt(np.mean((truth - predicted)[last_rows] ** 2))


def run_recurra(sets, case):
    command = [sys.executable, "-m", "recurra"]
    options = [f"--{name}={value.format(sets=sets)}" for name, value in case.options.items()]
    options += [f"--target={case.target}"] * bool(case.target) + [f"--ignore={name}" for name in case.ignore]
    options += [f"--valid={valid}" for valid in [find(sets, case, "valid")] if valid]
    with tempfile.TemporaryDirectory() as scratch:
        model, out = Path(scratch) / "model", Path(scratch) / "out.parquet"
        arguments = [*command, "train", "tag", find(sets, case, "train"), "--out", model, "--quiet", *options]
        _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"Training on {case.folder} failed.")
        scores = []
        for test in (find(sets, case, split) for split in case.tests):
            subprocess.run([*command, "predict", model, test, "--out", out], check=True, capture_output=True)
            predicted = pl.read_parquet(out).select("^.*_pred$").to_series()
            scores.append(score(case, test, predicted.cast(float).to_numpy() if case.target else predicted.to_list()))
    return scores, usage.ru_utime + usage.ru_stime


def crf_features(tokens):
    """Words, shapes and affixes within two tokens of each, and the n-grams of tokens around it."""
    lowered = ["<s>", "<s>", *(token.lower() for token in tokens), "</s>", "</s>"]
    shapes = [
        re.sub(r"\d", "0", re.sub("[가-힣]", "가", re.sub("[a-z]", "a", re.sub("[A-Z]", "A", t)))) for t in tokens
    ]
    shapes = ["", "", *(re.sub(r"(.)\1+", r"\1\1", shape) for shape in shapes), "", ""]
    for here, token in enumerate(tokens, 2):
        found = ["bias", f"token={token}", f"shapes={'|'.join(shapes[here - 1 : here + 2])}"]
        for offset in range(-2, 3):
            word = lowered[here + offset]
            found += [f"word{offset}={word}", f"shape{offset}={shapes[here + offset]}"]
            sizes = [size for size in range(1, 5 if not offset else 3 if abs(offset) == 1 else 0) if size < len(word)]
            found += [f"prefix{offset}={word[:size]}" for size in sizes]
            found += [f"suffix{offset}={word[-size:]}" for size in sizes]
        spans = [(-1, 1), (0, 2)] + [(-2, 0), (1, 3), (-2, 1), (-1, 2), (0, 3)] * (len(token) == 1)
        yield found + [f"gram{start}{end}={'|'.join(lowered[here + start : here + end])}" for start, end in spans]


def run_crf(sets, case):
    import pycrfsuite

    started = time.process_time()
    trainer = pycrfsuite.Trainer("lbfgs", {"c1": 0.1, "c2": 0.05, "max_iterations": 100}, verbose=False)
    trainer.set("feature.possible_transitions", True)
    for tokens, tags in zip(*sentences(find(sets, case, "train")), strict=True):
        trainer.append(list(crf_features(tokens)), tags)
    with tempfile.TemporaryDirectory() as scratch:
        trainer.train(f"{scratch}/crf")
        seconds, tagger, test = time.process_time() - started, pycrfsuite.Tagger(), find(sets, case, "test")
        tagger.open(f"{scratch}/crf")
        return [score(case, test, [tagger.tag(list(crf_features(tokens))) for tokens in sentences(test)[0]])], seconds


def run_boosting(sets, case):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    started, train = time.process_time(), read_table(find(sets, case, "train"))
    skipped = (case.target, *case.ignore, case.options.get("group"), "row_name")
    columns = [name for name in train.frame.columns if name not in skipped and is_numeric(train, name)]

    def rows(table):
        return np.column_stack([as_numbers(table, name) for name in columns])

    kind = HistGradientBoostingClassifier if case.metric == "F1" else HistGradientBoostingRegressor
    model = kind(random_state=0).fit(rows(train), as_numbers(train, case.target).to_numpy())
    seconds, tests = time.process_time() - started, [find(sets, case, split) for split in case.tests]
    return [score(case, test, model.predict(rows(read_table(test)))) for test in tests], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--only", choices=["recurra", "peer"])
    arguments = parser.parse_args()
    print("| case | metric | Recurra | seconds | peer | seconds |\n" + "|---" * 6 + "|")
    for name in arguments.cases or CASES:
        case, cells = CASES[name], []
        for who, run in {"recurra": run_recurra, "peer": run_boosting if case.target else run_crf}.items():
            scores, seconds = run(arguments.sets, case) if arguments.only in (None, who) else ([], None)
            cells += [" / ".join(f"{value:.2f}" for value in scores), f"{seconds:.0f}"] if scores else ["-", "-"]
        print(f"| {' | '.join([name, case.metric, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
