"""Test scores of `recurra train classify` through the command line, beside TF-IDF and fastText.

    python benchmarks/accuracy.py SETS_DIR [CASE ...] [--only recurra|tfidf|fasttext]

SETS_DIR is what `prepare.py` wrote. Seconds and memory are those of the whole `train` command. Sets that train in
under a minute are the mean of three seeds. A case with several targets scores their mean.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from processes import RECURRA, measured

from recurra.data.reading import read_table
from recurra.data.values import as_labels, as_text

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Case:
    folder: str
    options: str = ""
    metric: str = "accuracy"
    seeds: int = 3
    texts: tuple[str, ...] = ()  # the columns that the peers read; none for a case without peers
    targets: tuple[str, ...] = ("label",)
    korean: bool = False


CASES = {
    "nsmc": Case("nsmc", "--time-limit 120", seeds=1, texts=("document",), korean=True),
    "nsmc-30s": Case("nsmc", "--time-limit 30", seeds=1),
    "nsmc-plain": Case("nsmc", "--recipe plain --embedding-size 128 --hidden-size 32", seeds=1),
    "nsmc-5k": Case("nsmc5k", texts=("document",), korean=True),
    "sst2": Case("sst2", texts=("text",)),
    "sst2-vectors": Case("sst2", f"--vectors {MINI_LM}"),
    "trec": Case("trec", texts=("text",)),
    "movie-reviews": Case("movie_reviews", metric="macro_f1", seeds=1, texts=("text",)),
    "github-issues": Case("github_issues", "--input title --input body", "macro_f1", seeds=1, texts=("title", "body")),
    "hate-speech": Case(
        "korean_hate_speech",
        metric="macro_f1",
        seeds=1,
        texts=("comments", "title"),
        targets=("hate", "bias"),
        korean=True,
    ),
    "goemotions": Case("goemotions", metric="macro_f1", seeds=1, texts=("text",), targets=("labels",)),
    "japanese-vowels": Case("japanese_vowels"),
    "gunpoint": Case("gunpoint"),
    "italy-power": Case("italy_power_demand"),
    "spoken-digits": Case("fsdd"),
}


def find(sets, case, split):
    return next((sets / case.folder).glob(f"{split}*"), None)


def run_recurra(sets, case, seed):
    """Scores of the model, its network and its linear part; then seconds, peak GB and the folder's MB."""
    with tempfile.TemporaryDirectory() as model:
        options = [*case.options.split(), *(f"--target={name}" for name in case.targets), f"--seed={seed}", "--quiet"]
        seconds, peak = measured(*RECURRA, "train", "classify", find(sets, case, "train"), "--out", model, *options)
        megabytes = sum(file.stat().st_size for file in Path(model).iterdir()) / 1e6
        scored = subprocess.check_output([*RECURRA, "evaluate", model, find(sets, case, "test"), "--json"])
    reports = json.loads(scored)["targets"].values()
    parts = [[part[case.metric] for part in (r["metrics"], r["network"], r["baselines"]["linear"])] for r in reports]
    return [*100 * np.mean(parts, axis=0), seconds, peak / 1024, megabytes]


def run_peers(sets, case, only):
    import text_peers

    tables = [path and read_table(path) for path in (find(sets, case, split) for split in ("train", "valid", "test"))]
    peers = {"tfidf": text_peers.tfidf, "fasttext": text_peers.fast_text}
    results = {name: [] for name in peers}
    for target in case.targets:
        cells = [table and [cell.split(",") for cell in as_labels(table, target)] for table in tables]
        classes = sorted({name for names in cells[0] for name in names})
        splits = []
        for table, rows in zip(tables, cells, strict=True):
            if table is None:
                splits.append(None)
                continue
            texts = np.array([as_text(table, name).fill_null("").to_list() for name in case.texts], object).T
            flags = np.array([[name in names for name in classes] for names in rows])
            splits.append(text_peers.Split(texts, flags if max(map(len, cells[0])) > 1 else flags.argmax(axis=1)))
        for name in [only] if only else peers:
            results[name].append(peers[name](*splits, case.metric, case.korean))
    return [
        f"{100 * np.mean([r.score for r in found]):.1f} ({sum(r.seconds for r in found):.0f} s, "
        f"{sum(r.megabytes for r in found):.0f} MB)"
        if found
        else "-"
        for found in results.values()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--only", choices=["recurra", "tfidf", "fasttext"])
    arguments = parser.parse_args()
    print("| case | metric | Recurra | its seeds | network | linear | seconds | peak GB | MB | TF-IDF | fastText |")
    print("|---" * 11 + "|")
    for name in arguments.cases or CASES:
        case, ours, peers = CASES[name], ["-"] * 7, ["-"] * 2
        if arguments.only in (None, "recurra"):
            runs = np.array([run_recurra(arguments.sets, case, seed) for seed in range(case.seeds)])
            model, network, linear = (f"{value:.2f}" for value in runs[:, :3].mean(axis=0))
            seconds, memory, size = runs[:, 3:].max(axis=0)
            seeds = " ".join(f"{value:.1f}" for value in runs[:, 0])
            ours = [model, seeds, network, linear, f"{seconds:.1f}", f"{memory:.2f}", f"{size:.1f}"]
        if arguments.only != "recurra" and case.texts:
            peers = run_peers(arguments.sets, case, arguments.only)
        print(f"| {' | '.join([name, case.metric, *ours, *peers])} |", flush=True)


if __name__ == "__main__":
    main()
