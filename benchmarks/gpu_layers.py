"""Time `recurra.nn` beside `torch.nn` (cuDNN) on a GPU, forward and backward, and print Markdown tables.

    python benchmarks/gpu_layers.py [--cells LSTM GRU] [--shapes 64,18,128,128 ...] [--dtypes float16] [--graph]

A ragged row has a quarter to all of the steps. `torch.nn` gets such a batch already packed, so that packing is not
counted against it, and Recurra gets it padded, with `lengths=` on the device. Times are wall-clock, launches included.
"""

import argparse
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

import torch
import triton
from timing import time_in_turn
from torch.nn.utils.rnn import pack_padded_sequence

import recurra.nn

SHAPES = [(*grid, hidden, hidden) for hidden in (32, 64, 128, 256, 512) for grid in ((32, 140), (64, 64), (256, 20))]
CELLS = ["LSTM", "GRU", "RNN"]


class Case(NamedTuple):
    dtype: str
    shape: tuple[int, ...]  # batch, steps, input, hidden
    rows: str
    cell: str


def passes(case: Case, options: argparse.Namespace) -> tuple[Callable, Callable]:
    """A forward and backward pass of `torch.nn`, and one of Recurra."""
    batch, steps, features, hidden = case.shape
    torch.manual_seed(0)
    place = {"device": "cuda", "dtype": getattr(torch, case.dtype)}
    settings = {"bidirectional": options.directions == 2, "batch_first": True, **place}
    theirs = getattr(torch.nn, case.cell)(features, hidden, **settings)
    ours = getattr(recurra.nn, case.cell)(features, hidden, backend=options.backend, **settings)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(batch, steps, features, requires_grad=True, **place)
    if case.rows == "full":
        return one_pass(theirs, lambda: theirs(x)[0], x), one_pass(ours, lambda: ours(x)[0], x)
    lengths = torch.randint(max(1, steps // 4), steps + 1, (batch,))
    packed, on_device = pack_padded_sequence(x.detach(), lengths, True, enforce_sorted=False), lengths.cuda()
    return (
        one_pass(theirs, lambda: theirs(packed)[0].data, packed.data.requires_grad_()),
        one_pass(ours, lambda: ours(x, lengths=on_device)[0], x),
    )


def one_pass(layer: torch.nn.Module, call: Callable[[], torch.Tensor], x: torch.Tensor) -> Callable:
    wanted, d_output = [x, *layer.parameters()], torch.randn_like(call())
    return lambda: torch.autograd.grad(call(), wanted, d_output)


def as_graph(run: Callable) -> Callable:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    # The graph reads tensors that only `run` holds.
    return lambda keep=run: graph.replay()


def finish(run: Callable) -> None:
    run()
    torch.cuda.synchronize()


def compile_case(case: Case, options: argparse.Namespace) -> None:
    run = passes(case, options)[1]
    finish(as_graph(run) if options.graph else run)


def measure(case: Case, options: argparse.Namespace) -> tuple[float, float]:
    runs = passes(case, options)
    theirs, ours = map(as_graph, runs) if options.graph else runs
    contenders = {"torch": partial(finish, theirs), "recurra": partial(finish, ours)}
    seconds = time_in_turn(contenders, rounds=9, seconds=options.seconds, warmups=3)
    return seconds["torch"], seconds["recurra"]


def print_table(dtype: str, options: argparse.Namespace) -> None:
    ratios: dict[tuple[str, str], list[float]] = {column: [] for column in product(options.rows, options.cells)}
    print(f"\n| {dtype}: batch, steps, input, hidden |", " | ".join(f"{cell} {rows}" for rows, cell in ratios), "|")
    print("|---" * (len(ratios) + 1) + "|")
    for shape in options.shapes:
        entries = []
        for column, found in ratios.items():
            theirs, ours = measure(Case(dtype, shape, *column), options)
            found.append(theirs / ours)
            entries.append(f"{theirs * 1e3:.2f} / {ours * 1e3:.2f} = {theirs / ours:.2f}")
        print("|", ", ".join(map(str, shape)), "|", " | ".join(entries), "|", flush=True)
    for name, summarise in (("geometric mean", geometric_mean), ("lowest", min)):
        print(f"| {name} |", " | ".join(f"{summarise(found):.2f}" for found in ratios.values()), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=CELLS)
    parser.add_argument("--shapes", nargs="+", type=lambda text: tuple(map(int, text.split(","))), default=SHAPES)
    parser.add_argument("--rows", nargs="+", choices=["ragged", "full"], default=["ragged", "full"])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float16", "bfloat16"], default=["float32"])
    parser.add_argument("--directions", type=int, choices=[1, 2], default=2)
    parser.add_argument("--backend", default="triton")
    parser.add_argument("--graph", action="store_true", help="replay both contenders as CUDA graphs")
    parser.add_argument("--seconds", type=float, default=0.1, help="least time spent on each comparison")
    options = parser.parse_args()

    # Fills Triton's cache on all cores; one process would compile for minutes.
    cases = [Case(*case) for case in product(options.dtypes, options.shapes, options.rows, options.cells)]
    with ProcessPoolExecutor(min(16, os.cpu_count() or 1), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(compile_case, options=options), cases))
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}, "
        f"Triton {triton.__version__}\n\nEach entry: torch.nn ms / Recurra ms = ratio"
    )
    for dtype in options.dtypes:
        print_table(dtype, options)


if __name__ == "__main__":
    main()
