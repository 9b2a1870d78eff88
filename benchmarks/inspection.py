"""What the looks inside a model are worth, and what they cost.

    python benchmarks/inspection.py SETS_DIR MODEL [CASE ...]

SETS_DIR is what `prepare.py` wrote, and MODEL a classifier trained on its nsmc/train.tsv. Seconds are those of the
whole command, imports included.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from processes import RECURRA, measured

import recurra
from recurra.data.reading import read_table
from recurra.explanation.spans import without

REVIEWS, DELETED = 500, 3


def deletion(test, folder):
    """Delete the parts that `explain` ranks first, or as many random ones, from reviews that have twice as many."""
    model, random = recurra.load(folder), np.random.default_rng(0)
    texts = read_table(test).frame["document"].drop_nulls().shuffle(seed=0)
    for by in ("word", "token"):
        explained = (model.explain(text, by=by) for text in texts)
        found = list(itertools.islice((one for one in explained if len(one.parts) >= 2 * DELETED), REVIEWS))
        labels, before = np.array([one.prediction for one in found]), np.array([one.score for one in found])
        orders = {"ranked first": lambda one: one.ranked(), "random": lambda one: random.permutation(one.parts)}
        for name, order in orders.items():
            after = model.predict([_less(one.texts["document"], order(one)[:DELETED]) for one in found])
            changed, chances = after["label_pred"].to_numpy() != labels, after["label_prob"].to_numpy()
            fall = np.mean(before - np.where(changed, 1 - chances, chances))
            print(f"{DELETED} {by}s, {name}: {changed.mean():.1%} of predictions change; probability falls {fall:.3f}")


def report(test, folder):
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "report.html")
        for data in ([], [test]):
            seconds = measured(*RECURRA, "report", folder, *data, "--out", page)[0]
            print(f"report {'on' if data else 'without'} test.tsv: {seconds:.1f} s, {page.stat().st_size / 1e6:.2f} MB")


def recall(test, folder):
    print(f"memory-test: {measured(*RECURRA, 'memory-test')[0]:.1f} s")


def _less(text, parts):
    for part in sorted(parts, key=lambda part: -part.start):
        text = without(text, (part.start, part.end))
    return text


CASES = {"deletion": deletion, "report": report, "recall": recall}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        CASES[name](arguments.sets / "nsmc" / "test.tsv", arguments.model)


if __name__ == "__main__":
    main()
