"""Time `recurra.nn.wide` beside plain PyTorch in float32, and under autocast, and print a Markdown table.

python benchmarks/wide.py
"""

from functools import partial

import torch
from timing import describe_machine, time_in_turn
from torch.nn.functional import cross_entropy, linear

from recurra.nn import wide

# Tokens, width, classes.
CASES = {
    "softmax_loss": [(2000, 400, 10_000), (1000, 256, 8000), (2048, 384, 70)],
    "linear": [(2000, 512, 512)],
    "linear, no gradient": [(1, 256, 8000), (5, 256, 8000), (300, 256, 8000)],
}


def one_pass(function, inputs, learns):
    if not learns:
        return torch.no_grad()(partial(function, *inputs))
    d_result = torch.randn_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, d_result)


def measure(name, tokens, width, classes):
    inputs = [torch.nn.Parameter(0.1 * torch.randn(shape)) for shape in ((tokens, width), (classes, width), (classes,))]
    targets, learns = torch.randint(classes, (tokens,)), "no gradient" not in name

    def plain_loss(*given):
        return cross_entropy(linear(*given), targets, reduction="sum")

    pair = (
        (plain_loss, partial(wide.softmax_loss, targets=targets)) if name == "softmax_loss" else (linear, wide.linear)
    )
    theirs, ours = (one_pass(function, inputs, learns) for function in pair)
    seconds = time_in_turn(
        {"torch": theirs, "float32": ours, "bfloat16": torch.autocast("cpu")(ours)}, rounds=3, seconds=0.2
    )
    operations, plain = tokens * width * classes * (6 if learns else 2), seconds.pop("torch")
    return [
        f"{plain * 1e3:.3g}",
        *(f"{plain / taken:.2f} ({operations / taken / 1e9:.0f})" for taken in seconds.values()),
    ]


def main():
    print(describe_machine(), "\n\nRecurra's entries: speed over PyTorch's (GFLOP/s)\n")
    print("| | tokens, width, classes | PyTorch, ms | Recurra | Recurra, bfloat16 |\n|---|---|---|---|---|")
    for name, shapes in CASES.items():
        for shape in shapes:
            print(f"| {name} | {', '.join(map(str, shape))} |", " | ".join(measure(name, *shape)), "|", flush=True)


if __name__ == "__main__":
    main()
