"""Hold a Recurra layer to `torch.nn` in float64. As a script, it checks awkward sizes for the cells named."""

import sys
from dataclasses import dataclass

import torch
from torch import Tensor

import recurra.nn

CELLS = {
    "rnn_tanh": ("RNN", {}),
    "rnn_relu": ("RNN", {"nonlinearity": "relu"}),
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {}),
}
# Batch, steps, features, hidden. Among them: every tile height and width, tails, several bands, chunks and depths.
AWKWARD = [(1, 1, 1, 1), (1, 9, 130, 67), (5, 90, 3, 17), (13, 7, 300, 48), (11, 2, 16, 600), (211, 4, 21, 35)]


@dataclass(frozen=True)
class Case:
    cell: str
    batch: int = 5
    steps: int = 7
    features: int = 11
    hidden: int = 19
    layers: int = 1
    bidirectional: bool = True
    batch_first: bool = True
    bias: bool = True
    ragged: bool = True
    with_state: bool = True
    seed: int = 0
    autocast: bool = False


def build(cell: str, *args, library=recurra.nn, **options):
    name, own = CELLS[cell]
    return getattr(library, name)(*args, **own, **options)


def as_list(state) -> list[Tensor]:
    return list(state) if isinstance(state, tuple) else [state]


def as_state(parts: list[Tensor]):
    return tuple(parts) if len(parts) == 2 else parts[0] if parts else None


def assert_near(found: Tensor, expected: Tensor, tolerance: float = 1e-4) -> None:
    """Every element is within `tolerance` of the expected tensor's largest."""
    assert found.shape == expected.shape
    error = (found.double() - expected.double()).abs().max().item()
    assert error <= tolerance * max(expected.abs().max().item(), 1e-2)


def row_by_row(layer: torch.nn.RNNBase, x: Tensor, state: list[Tensor], lengths: list[int]) -> list[Tensor]:
    """What lengths mean: each row, cut to its length, goes through torch's layer alone. `x` is batch first."""
    outputs, finals = [], []
    for row, length in enumerate(lengths):
        own = [part[:, row] for part in state]
        output = x.new_zeros(0, layer.hidden_size * (1 + layer.bidirectional))
        if length:
            output, final = layer(x[row, :length], as_state(own))
            own = as_list(final)
        outputs.append(torch.nn.functional.pad(output, (0, 0, 0, x.shape[1] - length)))
        finals.append(own)
    return [torch.stack(outputs), *(torch.stack(parts, 1) for parts in zip(*finals, strict=True))]


def check(case: Case, backend: str = "numba", spoil: float = 0.0) -> None:
    """Compare the output, the final state and every gradient. `spoil` plants an error in one of our weights."""
    torch.manual_seed(case.seed)
    sizes, options = (case.features, case.hidden, case.layers), {"bias": case.bias, "bidirectional": case.bidirectional}
    ours = build(case.cell, *sizes, batch_first=case.batch_first, backend=backend, **options)
    theirs = build(case.cell, *sizes, library=torch.nn, dtype=torch.float64, **options)
    theirs.load_state_dict(ours.state_dict())
    ours.weight_hh_l0.data[-1, -1] += spoil

    x = torch.randn(case.batch, case.steps, case.features, requires_grad=True)
    lengths = torch.randint(0, case.steps + 1, (case.batch,)).tolist() if case.ragged else [case.steps] * case.batch
    shape = case.layers * (1 + case.bidirectional), case.batch, case.hidden
    state = [(torch.randn(shape) * case.with_state).requires_grad_() for _ in range(1 + (case.cell == "lstm"))]

    arranged = x if case.batch_first else x.transpose(0, 1).contiguous()
    with torch.autocast("cpu", enabled=case.autocast):
        output, final = ours(arranged, as_state(state) if case.with_state else None, lengths if case.ragged else None)
    found = [output if case.batch_first else output.transpose(0, 1), *as_list(final)]
    expected = row_by_row(theirs, x.double(), [part.double() for part in state], lengths)
    weights = [torch.randn(result.shape) for result in found]
    for results, layer in ((found, ours), (expected, theirs)):
        loss = sum((result * weight).sum() for result, weight in zip(results, weights, strict=True))
        wanted = [x, *(state if case.with_state else []), *layer.parameters()]
        results += torch.autograd.grad(loss, wanted, materialize_grads=True)
    for one, other in zip(found, expected, strict=True):
        assert_near(one, other, 2e-2 if case.autocast else 1e-4)


def check_awkward_sizes(cell: str) -> None:
    for index, shape in enumerate(AWKWARD):
        check(Case(cell, *shape, ragged=shape[0] > 1, seed=index))
        check(Case(cell, *shape, bidirectional=False, ragged=False, with_state=False, bias=bool(index % 2)))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        check_awkward_sizes(name)
    from recurra.kernels.cpu.target import TARGET

    print(TARGET.name)
