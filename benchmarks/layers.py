"""Time `recurra.nn` beside `torch.nn`, forward and backward, and print Markdown tables.

    python benchmarks/layers.py [--cells LSTM GRU] [--shapes 64,18,128,128 ...] [--bidirectional] [--inference]
                                [--bfloat16]

A ragged row has a quarter to all of the steps. `torch.nn` gets such a batch already packed, so that packing is not
counted against it, and Recurra gets it padded, with `lengths=`. With `--bfloat16`, `torch.nn` is converted to that type
beforehand, Recurra runs under autocast, and its own float32 takes a turn too.
"""

import argparse
from collections.abc import Callable
from statistics import geometric_mean

import torch
from timing import describe_machine, time_in_turn
from torch.nn.utils.rnn import pack_padded_sequence

import recurra.nn
from recurra.kernels.compiling import compile_seconds

Shape = tuple[int, ...]  # batch, steps, input, hidden

ROUND_SHAPES = [(32, 64, 128, 32), (64, 64, 128, 128), (32, 256, 128, 128), (64, 64, 256, 256), (64, 32, 256, 1024)]
ODD_SHAPES = [(1, 100, 40, 72), (7, 33, 19, 45), (50, 41, 300, 100), (13, 200, 65, 130), (129, 17, 77, 201)]
TERMS = {"LSTM": 4, "GRU": 3, "RNN": 1}


def one_pass(layer: torch.nn.Module, call: Callable[[], torch.Tensor], x: torch.Tensor, inference: bool) -> Callable:
    if inference:
        return torch.no_grad()(call)
    wanted, d_output = [x, *layer.parameters()], torch.randn_like(call())
    return lambda: torch.autograd.grad(call(), wanted, d_output)


def measure(cell: str, shape: Shape, ragged: bool, options: argparse.Namespace) -> tuple[dict[str, float], int]:
    """Each contender's seconds, and the floating-point operations of the real steps."""
    batch, steps, features, hidden = shape
    torch.manual_seed(0)
    theirs = getattr(torch.nn, cell)(features, hidden, bidirectional=options.bidirectional)
    ours = getattr(recurra.nn, cell)(features, hidden, bidirectional=options.bidirectional)
    ours.load_state_dict(theirs.state_dict())
    for layer in (ours, theirs):
        layer.train(not options.inference)
    x = their_x = torch.randn(steps, batch, features, requires_grad=True)
    if options.bfloat16:
        theirs, their_x = theirs.bfloat16(), x.detach().bfloat16().requires_grad_()
    lengths = torch.randint(max(1, steps // 4), steps + 1, (batch,)) if ragged else None
    if ragged:
        packed = pack_padded_sequence(their_x.detach(), lengths, enforce_sorted=False)
        their_x = packed.data.requires_grad_()
    # A lone step goes on from a state, as in decoding. Without one, Recurra would skip the recurrent product.
    with torch.no_grad():
        state, their_state = (ours(x)[1], theirs(x.to(their_x.dtype))[1]) if steps == 1 else (None, None)

    def call_theirs() -> torch.Tensor:
        return theirs(packed, their_state)[0].data if ragged else theirs(their_x, their_state)[0]

    contenders = {
        "torch": one_pass(theirs, call_theirs, their_x, options.inference),
        "recurra": one_pass(ours, lambda: ours(x, state, lengths)[0], x, options.inference),
    }
    if options.bfloat16:
        contenders |= {"float32": contenders["recurra"], "recurra": torch.autocast("cpu")(contenders["recurra"])}
    seconds = time_in_turn(contenders, rounds=3, seconds=options.seconds)
    slots = (int(lengths.sum()) if ragged else batch * steps) * (1 + options.bidirectional)
    operations = slots * TERMS[cell] * hidden * (features + hidden) * (2 if options.inference else 6)
    return seconds, operations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", nargs="+", choices=list(TERMS), default=list(TERMS))
    parser.add_argument("--shapes", nargs="+", type=lambda text: tuple(map(int, text.split(","))))
    parser.add_argument("--rows", nargs="+", choices=["padded", "ragged"], default=["padded", "ragged"])
    parser.add_argument("--bidirectional", action="store_true")
    parser.add_argument("--inference", action="store_true", help="forward only, without gradients")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--seconds", type=float, default=1.0, help="least time spent on each comparison")
    options = parser.parse_args()

    cases = [(cell, rows) for rows in options.rows for cell in options.cells]
    ratios: dict[tuple[str, str], list[float]] = {case: [] for case in cases}
    print(describe_machine(), "\n\nEach entry: torch.nn ms / Recurra ms = ratio (Recurra's GFLOP/s)\n")
    print("| batch, steps, input, hidden |", " | ".join(f"{cell} {rows}" for cell, rows in cases), "|")
    print("|---" * (len(cases) + 1) + "|")
    for shape in options.shapes or ROUND_SHAPES + ODD_SHAPES:
        entries = []
        for cell, rows in cases:
            seconds, operations = measure(cell, shape, rows == "ragged", options)
            theirs, ours = seconds["torch"], seconds["recurra"]
            ratios[cell, rows].append(theirs / ours)
            entries.append(
                f"{theirs * 1e3:.3g} / {ours * 1e3:.3g} = {theirs / ours:.2f} ({operations / ours / 1e9:.0f})"
                + (f"; {seconds['float32'] / ours:.2f} over float32" if options.bfloat16 else "")
            )
        print("|", ", ".join(map(str, shape)), "|", " | ".join(entries), "|", flush=True)
    for name, summarise in (("geometric mean", geometric_mean), ("lowest", min)):
        print(f"| {name} |", " | ".join(f"{summarise(ratios[case]):.2f}" for case in cases), "|")
    print(f"\nCompiling, not counted above: {compile_seconds():.1f} s")


if __name__ == "__main__":
    main()
