"""Test scores of `language`, `translate` and `caption`, trained through the command line with defaults.

    python benchmarks/generation.py SETS_DIR [CASE ...] [--no-limit] [--keep DIR]

SETS_DIR is what `prepare.py` wrote. Each case has a time limit for two cores. `--no-limit` leaves that out and trains
the default epochs on one thread, for a machine that is shared: the processor seconds then bound the time on two cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import recurra
from recurra.features.written import encode_lines
from recurra.scoring.ngrams import NgramModel


@dataclass(frozen=True)
class Case:
    folder: str
    seconds: int
    train: str
    test: str


def parallel(folder, source, seconds, options=""):
    train = f"translate train.{source} --target-file train.en --valid valid.{source} --valid-target-file valid.en"
    test = f"test.{source} --target-file test.en --training-data train.{source} --training-target-file train.en"
    return Case(folder, seconds, f"{train} {options}", test)


def emoji(language, train="train.csv", options=""):
    command = f"caption {train} --target name_{language} --group family {options}"
    return Case("emoji", 300, command, "test.csv --training-data train.csv")


def tatoeba(source, target):
    command = f"translate train.csv --input {source} --target {target}"
    return Case("tatoeba", 300, command, "test.csv --training-data train.csv")


CASES = {
    "shakespeare": Case("shakespeare", 180, "language train.txt", "test.txt"),
    "shakespeare-90s": Case("shakespeare", 90, "language train.txt", "test.txt"),
    "ptb": Case("ptb", 1200, "language train.txt --valid valid.txt", "test.txt"),
    "hdfs": Case("hdfs_sessions", 60, "language train.txt", "normal.txt"),
    "multi30k": parallel("multi30k", "de", 1500),
    "multi30k-no-attention": parallel("multi30k", "de", 1500, "--no-attention"),
    "tatoeba": tatoeba("ko", "en"),
    "tatoeba-en-ko": tatoeba("en", "ko"),
    "pydocs": parallel("pydocs", "ko", 1500),
    **{f"emoji-{language}": emoji(language) for language in ("en", "ko")},
    **{f"emoji-{language}-shuffled": emoji(language, "shuffled.csv") for language in ("en", "ko")},
    "emoji-en-resnet": emoji("en", options="--image-encoder timm/resnet18.a1_in1k"),
}


def run(name, sets, model, limited):
    case, command = CASES[name], [sys.executable, "-m", "recurra"]
    folder = sets / case.folder
    limit = ["--time-limit", str(case.seconds)] if limited else ["--threads", "1"]
    started = time.perf_counter()
    arguments = [*command, "train", *case.train.split(), *limit, "--out", model, "--overwrite"]
    _, status, usage = os.wait4(subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"Training {name} failed.")
    seconds = f"{time.perf_counter() - started:.0f} s" if limited else f"{usage.ru_utime + usage.ru_stime:.0f} CPU s"
    megabytes = sum(file.stat().st_size for file in model.iterdir()) / 1e6
    print(f"## {name}: {seconds}, peak {usage.ru_maxrss / 1e6:.2f} GB, folder {megabytes:.1f} MB")
    scored = subprocess.check_output([*command, "evaluate", model, *case.test.split(), "--json"], cwd=folder)
    (report,) = json.loads(scored)["targets"].values()
    for part, scores in {"Recurra": report["metrics"], **report["baselines"]}.items():
        print(part, *(f"{metric} {value:.4f}" for metric, value in scores.items()), sep="  ")
    for row in [*(row for table in report.get("tables", {}).values() for row in table), *report.get("samples", ())]:
        print(
            "|", " | ".join(f"{value:.1f}" if isinstance(value, float) else str(value) for value in row.values()), "|"
        )
    if name == "hdfs":
        find_anomalies(recurra.load(model), folder)
    sys.stdout.flush()


def find_anomalies(model, folder):
    """By each session's least likely event, under the model and under a bigram model of the same sessions."""
    tokenizer = model.task.text.tokenizer
    train, *tests = (
        encode_lines(tokenizer, [line.strip() for line in (folder / f"{name}.txt").read_text().splitlines()])
        for name in ("train", "normal", "abnormal")
    )
    bigram = NgramModel.fit(train, len(tokenizer.pieces), 2)
    scores = {
        "Recurra": [
            model.predict(folder / f"{name}.txt")["min_log_prob"].to_numpy() for name in ("normal", "abnormal")
        ],
        "bigram": [np.minimum.reduceat(bigram.log_probs(test), test.offsets[:-1]) for test in tests],
    }
    for name, (normal, abnormal) in scores.items():
        area = roc_auc_score([0] * len(normal) + [1] * len(abnormal), -np.concatenate([normal, abnormal]))
        recall = np.mean(abnormal < np.quantile(normal, 0.01, method="lower"))
        print(f"{name}  ROC area {area:.4f}  recall at 1% false alarms {recall:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--no-limit", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder to leave the models in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases or CASES:
            run(name, arguments.sets, (arguments.keep or Path(scratch)).resolve() / name, not arguments.no_limit)


if __name__ == "__main__":
    main()
