import pytest
import torch

from recurra.kernels import reference
from recurra.kernels.arguments import Layer
from recurra.kernels.cells import CELLS, bind

FUNCTIONS = {"sigmoid": torch.sigmoid, "tanh": torch.tanh, "relu": torch.relu}


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_the_derivative_is_autograds(cell):
    torch.manual_seed(0)
    x, r, state, d_next = (
        tuple(torch.randn(50, dtype=torch.float64, requires_grad=True) for _ in range(count))
        for count in (cell.terms, cell.terms, cell.states, cell.states)
    )
    after, gates = bind(cell.step, **FUNCTIONS)(x, r, state)
    d_x, d_r, d_state = bind(cell.derivative, **FUNCTIONS)(gates, state, d_next)
    expected = torch.autograd.grad(after, (*x, *r, *state), d_next, materialize_grads=True)
    for found, wanted in zip((*d_x, *d_r, *d_state), expected, strict=True):
        torch.testing.assert_close(found + torch.zeros_like(wanted), wanted)
    assert len(gates) == len(cell.gates)
    assert cell.sums_terms == all(one.equal(other) for one, other in zip(d_x, d_r, strict=True))


def test_the_reference_returns_gates_in_time_order():
    weights = list(torch.nn.LSTM(3, 4, bidirectional=True).parameters())
    layer = Layer(torch.randn(5, 2, 3), weights, None, None, None, None, "lstm", True, False)
    trace, output = reference.trace(layer, 1), reference.run(layer)[0]
    for t in range(5):
        gates = dict(zip(CELLS["lstm"].gates, trace.gates[t], strict=True))
        torch.testing.assert_close(gates["output"] * trace.states[t][1].tanh(), output[t, :, 4:])
