"""Every path of every task, on a small and a large input that no default was tuned on, with peak memory.

    python benchmarks/paths.py SETS_DIR [TASK ...] [--only commands|peer]

SETS_DIR is what `prepare.py DATA SETS_DIR untuned` wrote. After the start-up times come two tables.

commands  Each command in a process of its own, imports included, with the defaults but for one epoch.
peer      The Python calls beside the same network in plain PyTorch (`plain_tasks.py`), in float32 and for one epoch.
          Each side has a process for each task, which is warmed up on the small input. The peer evaluates and predicts
          with PyTorch and with ONNX Runtime, and the faster counts. It writes as many tokens as Recurra did.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from processes import RECURRA, measured
from sets.untuned import HORIZON, SIZES

EXAMPLE = Path(__file__).parent.parent / "src/recurra/examples/reviews.csv"
WRITTEN = 1000  # tokens, for generate
# What a user has to say of the data.
COLUMNS = {
    "classify": {},
    "regress": {},
    "tag": {},
    "forecast": {"target": "label", "group": "series", "time_column": "step", "horizon": HORIZON},
    "language": {"input": "text"},
    "translate": {},
    "caption": {"input": "file"},
}


def sizes(cell, hidden, embedding, batch, **more):
    return {"cell": cell, "hidden_size": hidden, "embedding_size": embedding, "batch_size": batch, "layers": 1} | more


# The networks that both sides train: near the defaults for the large inputs.
SUBWORDS = {"tokens": "subword", "vocab_size": 4000}
NETWORKS = {
    "classify": sizes("gru", 64, 64, 128, bidirectional=True, pooling="max", **SUBWORDS),
    "regress": sizes("gru", 64, 64, 128, bidirectional=True, pooling="max", **SUBWORDS),
    "tag": sizes("gru", 128, 128, 64, bidirectional=True, vocab_size=10_000),
    "forecast": sizes("lstm", 128, 128, 128, lookback=48),
    "language": sizes("lstm", 256, 256, 32, sequence="line", **SUBWORDS),
    "translate": sizes("gru", 256, 256, 64, layers=2, bidirectional=True, attention=True, beam=5, **SUBWORDS),
    "caption": sizes("gru", 128, 128, 64, attention=True, beam=5, **SUBWORDS),
}
COMMANDS = ("train", "evaluate", "predict", "generate", "report", "export")
PATHS = ("read", "tokenize", "epoch", *COMMANDS)


def splits(folder):
    return [next(folder.glob(f"{split}.*"), None) for split in ("train", "valid", "test")]


def commands(task, folder, scratch):
    """Each command's seconds and peak MB."""
    (train, _, test), model = splits(folder), scratch / "model"
    options = [f"--{name.replace('_', '-')}={value}" for name, value in COLUMNS[task].items()]
    arguments = {
        "train": [task, train, "--out", model, "--epochs=1", "--no-refit", *options],
        "evaluate": [model, test],
        "predict": [model, test, "--out", scratch / f"out{test.suffix}"],
        "generate": task == "language" and [model, f"--length={WRITTEN}"],
        "report": [model, test, "--out", scratch / "report.html"],
        "export": [model, "--out", scratch / "export"],
    }
    return {name: measured(*RECURRA, name, *given) for name, given in arguments.items() if given}


class Times(dict):
    def of(self, path, call, *arguments, **options):
        """A quick call is repeated. The least time that was seen for `path` counts."""
        spent = 0.0
        while spent < 0.3:
            started = time.perf_counter()
            result = call(*arguments, **options)
            seconds = time.perf_counter() - started
            self[path], spent = min(seconds, self.get(path, seconds)), spent + seconds
        return result


def our_paths(task, folder, scratch, warming):
    """The seconds of each path, and what the peer must know to do as much."""
    import recurra
    from recurra.data.reading import ReadOptions, read_table
    from recurra.features.text import read_texts
    from recurra.features.tokens import Tokens

    (train, valid, test), times, work = splits(folder), Times(), {}
    options = COLUMNS[task] | NETWORKS[task] | {"recipe": "plain", "epochs": 1, "device": "cpu", "quiet": True}
    model = times.of("train", recurra.train, task, train, valid=valid, out=scratch / "model", overwrite=True, **options)
    times["epoch"], work["windows"] = model.history[-1]["seconds"], model.history[-1]["step"] * options["batch_size"]
    times.of("evaluate", model.evaluate, test)
    times.of("predict", model.write_predictions, test, scratch / f"out{test.suffix}")
    if task == "language":
        times.of("generate", model.generate, length=WRITTEN, seed=0)
    if warming:
        return times, work
    table = times.of("read", read_table, train, ReadOptions(conll=task == "tag"))
    if task == "tag":
        words = table.frame.to_series()
        times.of("tokenize", lambda: model.task.inputs.encode(Tokens.of(words.explode(), words.list.len().to_numpy())))
    elif task not in ("forecast", "caption"):
        times.of("tokenize", lambda: model.task.text_input.encode(read_texts(table, "text")))
    if task in ("translate", "caption"):
        written = read_texts(read_table(scratch / "out.csv"), "label_pred")
        work["lengths"] = [len(model.tokenize(text)) for text in written]
    times["peak"] = peak_megabytes()
    times.of("report", model.report, test, scratch / "report.html")
    times.of("export", recurra.export, model, scratch / "export", overwrite=True)
    return times, work


def peer_paths(work, task, folder, scratch, warming):
    from plain_tasks import PROGRAMS

    (train, valid, test), times = splits(folder), Times()
    program = PROGRAMS[task](task, COLUMNS[task] | NETWORKS[task])
    vars(program).update(work[folder.name])
    times["epoch"] = times.of("train", program.train, train, valid, scratch / "weights.pt")
    times.of("evaluate", program.evaluate, test)
    times.of("predict", program.predict, test, scratch / "out.csv")
    if task == "language":
        times.of("generate", program.network.sample, WRITTEN)
    if warming:
        return times, None
    frame = times.of("read", program.read, train)
    if task not in ("forecast", "caption"):
        times.of("tokenize", program.tokenize, frame)
    times["peak"] = peak_megabytes()
    times.of("export", program.export, scratch / "model.onnx")
    if task not in ("translate", "caption"):
        program.use_onnx_runtime(scratch / "model.onnx")
        times.of("evaluate", program.evaluate, test)
        times.of("predict", program.predict, test, scratch / "out.csv")
    return times, None


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def one_side(paths, task, sets):
    import logging

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    results = {}
    for size, warming in [(SIZES[0], True), *((size, False) for size in SIZES)]:
        with tempfile.TemporaryDirectory() as scratch:
            results[size] = paths(task, sets / task / size, Path(scratch), warming)
    return results


def in_a_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(one_side, *arguments).result()


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def start_up():
    """The median of five runs of each. The first training also compiles the kernels, if they are not cached."""
    with tempfile.TemporaryDirectory() as model:
        runs = {
            "--help": ["--help"],
            "train on the bundled reviews": ["train", "classify", EXAMPLE, "--out", model, "--overwrite"],
            "predict --text": ["predict", model, "--text", "생각보다 나쁘지 않았다"],
        }
        for name, arguments in runs.items():
            print(f"{name}: {statistics.median(measured(*RECURRA, *arguments)[0] for _ in range(5)):.2f} s")


def command_table(sets, tasks):
    header("Seconds (peak MB)", *COMMANDS)
    for task in tasks:
        for size in SIZES:
            with tempfile.TemporaryDirectory() as scratch:
                found = commands(task, sets / task / size, Path(scratch))
            cells = ("{:.1f} ({:,.0f})".format(*found[name]) if name in found else "" for name in COMMANDS)
            row(f"`{task}`, {size}", *cells)


def peer_table(sets, tasks):
    def cell(ours, theirs):
        seconds = "" if ours is None else f"{ours:.2g}" if ours < 10 else f"{ours:.0f}"
        return seconds if theirs is None else f"{seconds} ({theirs / ours:.2g}x)"

    header("Seconds (times the peer's speed)", *PATHS, "Peak MB (the peer's)")
    for task in tasks:
        ours = in_a_process(our_paths, task, sets)
        theirs = in_a_process(partial(peer_paths, {size: work for size, (_, work) in ours.items()}), task, sets)
        for size in SIZES:
            own, peer = ours[size][0], theirs[size][0]
            cells = (cell(own.get(path), peer.get(path)) for path in PATHS)
            row(f"`{task}`, {size}", *cells, f"{own['peak']:,.0f} ({peer['peak']:,.0f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"default: all of {', '.join(COLUMNS)}")
    parser.add_argument("--only", choices=["commands", "peer"])
    arguments = parser.parse_args()
    if not (sets := arguments.sets / "untuned").is_dir():
        sys.exit(f"There is no {sets}. Run prepare.py first.")
    start_up()
    for name, table in {"commands": command_table, "peer": peer_table}.items():
        if arguments.only in (None, name):
            table(sets, arguments.tasks or COLUMNS)


if __name__ == "__main__":
    main()
