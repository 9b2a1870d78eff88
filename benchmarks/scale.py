"""Training and predicting at a usual size and at ten times that: processor seconds, their growth, and peak memory.

    python benchmarks/scale.py SETS_DIR WORK_DIR [CASE ...] [--default-network] [--steps N]

SETS_DIR is from prepare.py, with nsmc, shakespeare, pydocs, multi30k and ud_english. The inputs, 0.8 GB, are written to
WORK_DIR. Texts are the start of one real text and the end of another, cut anywhere, so that new words keep coming.

Each run is a process of its own, which trains for one epoch on one thread and saves. Defaults widen the network as
the data grows, so both sizes get the same small one, unless --default-network is given. --steps cuts the epoch short.
Peak memory is the resident set, which counts the pages of mapped files too.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

SMALL = {"hidden_size": 64, "embedding_size": 64, "layers": 1}


def spliced(count, *sides):
    """`count` new texts for each side, whose rows stay aligned."""
    random = np.random.default_rng(0)
    firsts, seconds = random.integers(len(sides[0]), size=(2, count)).tolist()
    shares = random.random(count).tolist()
    return [
        [
            texts[a][: round(share * len(texts[a]))] + texts[b][round(share * len(texts[b])) :]
            for a, b, share in zip(firsts, seconds, shares, strict=True)
        ]
        for texts in sides
    ]


def lines_of(path):
    return [line for line in path.read_text(encoding="utf-8").split("\n") if line]


def reviews(sets, count):
    real = pl.read_csv(sets / "nsmc/train.tsv", separator="\t").drop_nulls().sort("label").partition_by("label")
    parts = [{"text": spliced(count // 2, part["document"].to_list())[0], "label": part["label"][0]} for part in real]
    return pl.concat(map(pl.DataFrame, parts)).sample(fraction=1, shuffle=True, seed=0)


def write_reviews(sets, count, path):
    reviews(sets, count).write_csv(path)


def write_long_reviews(sets, steps, path):
    """Twenty rows, each of this many characters."""
    rows = reviews(sets, 80_000).with_row_index().group_by("label", pl.col("index") % 10, maintain_order=True)
    rows.agg(pl.col("text").str.join(" ").str.head(steps)).drop("index").write_csv(path)


def corpus(source, separator="\n"):
    def write(sets, characters, path):
        lines = lines_of(sets / source)
        count = int(1.1 * characters / np.mean([len(line) + 1 for line in lines]))
        path.write_text(separator.join(spliced(count, lines)[0])[:characters], encoding="utf-8")

    return write


def write_pairs(sets, count, path):
    german, english = spliced(count, *(lines_of(sets / f"multi30k/train.{side}") for side in ("de", "en")))
    pl.DataFrame({"text": german, "label": english}).write_csv(path)


def write_long_sentence(sets, steps, path):
    rows = (line.split("\t") for line in lines_of(sets / "ud_english/train.conllu"))
    tagged = (f"{row[1]}\t{row[3]}\n" for row in rows if row[0].isdigit())
    path.write_text("".join(itertools.islice(tagged, steps)), encoding="utf-8")


def write_sensors(sets, steps, path):
    """Seven noisy sensors with a daily cycle, a minute apart, and a flag that follows two of them."""
    random, minutes = np.random.default_rng(0), np.arange(steps)
    noise = random.normal(size=(7, steps + 29))
    columns = {
        f"sensor{number}": np.sin(2 * np.pi * minutes / 1440 + number) + np.convolve(row, np.ones(30) / 6, "valid")
        for number, row in enumerate(noise)
    }
    flags = np.roll(columns["sensor0"] - columns["sensor1"], 3) + random.normal(0, 0.3, steps) > 2
    times = np.datetime64("2015-01-01", "ms") + minutes * 60_000
    frame = pl.DataFrame({"time": times, **columns, "alarm": flags.astype(int)})
    frame.write_csv(path, float_precision=4, datetime_format="%Y-%m-%d %H:%M:%S")


@dataclass(frozen=True)
class Case:
    task: str
    file: str
    write: Callable[[Path, int, Path], None]
    usual: int
    unit: str
    options: dict
    predicts: bool = False  # where prediction takes a whole sequence at once, not a chunk of rows


SENSORS = "sensors.csv", write_sensors, 500_000, "steps"
CASES = {
    "reviews": Case("classify", "reviews.csv", write_reviews, 150_000, "rows", {"batch_size": 256}),
    "characters": Case(
        *("language", "plays.txt", corpus("shakespeare/train.txt"), 10_000_000, "characters"),
        {"tokens": "char", "sequence": "document"},
    ),
    "subwords": Case(
        *("language", "manual.txt", corpus("pydocs/train.en"), 10_000_000, "characters"),
        {"tokens": "subword", "sequence": "line"},
    ),
    "pairs": Case("translate", "pairs.csv", write_pairs, 29_000, "pairs", {"input": "text"}),
    "forecast": Case("forecast", *SENSORS, {"ignore": "alarm", "horizon": 96}, True),
    "sensors": Case("tag", *SENSORS, {"target": "alarm", "time_column": "time"}, True),
    "long-rows": Case("classify", "long.csv", write_long_reviews, 10_000, "steps a row", {}, True),
    "long-sentence": Case("tag", "long.conll", write_long_sentence, 10_000, "steps", {}, True),
    "long-line": Case("language", "long.txt", corpus("shakespeare/train.txt", " "), 10_000, "steps", {}, True),
}


def measure(case, data, arguments):
    """In this process, and so with its imports."""
    import recurra
    from recurra.training.trainer import Trainer

    take_steps, marks = Trainer._take_steps, []

    def timed(trainer, step, batches, shown):
        marks.append(time.process_time())
        tally = take_steps(trainer, step, itertools.islice(batches, arguments.steps), shown)
        marks.append(time.process_time())
        return tally

    Trainer._take_steps = timed
    options = {"epochs": 1, "refit": False, "threads": 1, "quiet": True, "overwrite": True} | case.options
    out = arguments.work_dir / "model"
    model = recurra.train(case.task, data, out=out, **options, **({} if arguments.default_network else SMALL))
    trained = time.process_time()
    if case.predicts:
        model.write_predictions(data, arguments.work_dir / "predicted.parquet")
    return {
        "rows trained": model.record["training"]["rows"],
        "prepare s": marks[0],
        "epoch s": marks[1] - marks[0],
        "finish s": trained - marks[1],
        **({"predict s": time.process_time() - trained} if case.predicts else {}),
        "peak GB": peak(),
    }


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_a_process(*own):
    """A child's peak memory starts from its parent's, so this process holds no data."""
    return subprocess.run([sys.executable, *sys.argv, *own], check=True, stdout=subprocess.PIPE).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--default-network", action="store_true")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    if arguments.child:
        work, name, size = arguments.child
        case, path = CASES[name], arguments.work_dir / f"{size}-{CASES[name].file}"
        if work == "measure":
            print(json.dumps(measure(case, path, arguments)))
        elif not path.exists():
            case.write(arguments.sets_dir, int(size), path)
        return
    for name in arguments.cases or CASES:
        case, found = CASES[name], []
        for size in map(str, (case.usual, 10 * case.usual)):
            in_a_process("--child", "write", name, size)
            found.append(json.loads(in_a_process("--child", "measure", name, size)))
        print(f"{name}: {case.task}, {case.usual:,} and {10 * case.usual:,} {case.unit}")
        for key, usual, large in zip(found[0], *(figures.values() for figures in found), strict=True):
            print(f"  {key:14}{round(usual, 2):12,}{round(large, 2):12,}{large / usual:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
