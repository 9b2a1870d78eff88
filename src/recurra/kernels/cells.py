"""Each cell's equations and their derivative, as plain arithmetic that Torch, Numba and Triton all run.

A step maps `(x, r, state)` to `(state, gates)`. `x` and `r` hold each gate's input term `W_ih x + b_ih` and
recurrent term `W_hh h + b_hh`, in torch's order; `state` is `(h,)` or `(h, c)`; `gates` is what the derivative needs.

A derivative maps `(gates, state, d_next)` to `(d_x, d_r, d_state)`, where `state` is the one that the step was given.
`d_state` leaves out what reaches `h` through the recurrent product, which is the time loop's business.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

Values = tuple[Any, ...]

# A back end supplies these through `bind`.
sigmoid: Any = None
tanh: Any = None
relu: Any = None


def bind(function: Callable[..., Any], /, **names: object) -> FunctionType:
    """Copy `function`, with `names` added to the globals that it sees."""
    copy = FunctionType(function.__code__, {**function.__globals__, **names}, function.__name__)
    copy.__annotations__ = function.__annotations__
    return copy


def tanh_step(x: Values, r: Values, state: Values) -> tuple[Values, Values]:
    h = tanh(x[0] + r[0])
    return (h,), (h,)


def tanh_derivative(gates: Values, state: Values, d_next: Values) -> tuple[Values, Values, Values]:
    h = gates[0]
    d_terms = (d_next[0] * (1.0 - h * h),)
    return d_terms, d_terms, (0.0,)


def relu_step(x: Values, r: Values, state: Values) -> tuple[Values, Values]:
    h = relu(x[0] + r[0])
    return (h,), (h,)


def relu_derivative(gates: Values, state: Values, d_next: Values) -> tuple[Values, Values, Values]:
    d_terms = (d_next[0] * (gates[0] > 0.0),)
    return d_terms, d_terms, (0.0,)


def lstm_step(x: Values, r: Values, state: Values) -> tuple[Values, Values]:
    write = sigmoid(x[0] + r[0])
    keep = sigmoid(x[1] + r[1])
    candidate = tanh(x[2] + r[2])
    show = sigmoid(x[3] + r[3])
    c = keep * state[1] + write * candidate
    return (show * tanh(c), c), (write, keep, candidate, show)


def lstm_derivative(gates: Values, state: Values, d_next: Values) -> tuple[Values, Values, Values]:
    write, keep, candidate, show = gates
    squashed = tanh(keep * state[1] + write * candidate)
    d_c = d_next[1] + d_next[0] * show * (1.0 - squashed * squashed)
    d_terms = (
        d_c * candidate * write * (1.0 - write),
        d_c * state[1] * keep * (1.0 - keep),
        d_c * write * (1.0 - candidate * candidate),
        d_next[0] * squashed * show * (1.0 - show),
    )
    return d_terms, d_terms, (0.0, d_c * keep)


def gru_step(x: Values, r: Values, state: Values) -> tuple[Values, Values]:
    reset = sigmoid(x[0] + r[0])
    keep = sigmoid(x[1] + r[1])
    candidate = tanh(x[2] + reset * r[2])
    return (candidate + keep * (state[0] - candidate),), (reset, keep, candidate, r[2])


def gru_derivative(gates: Values, state: Values, d_next: Values) -> tuple[Values, Values, Values]:
    reset, keep, candidate, recalled = gates
    d_candidate = d_next[0] * (1.0 - keep) * (1.0 - candidate * candidate)
    d_reset = d_candidate * recalled * reset * (1.0 - reset)
    d_keep = d_next[0] * (state[0] - candidate) * keep * (1.0 - keep)
    return (d_reset, d_keep, d_candidate), (d_reset, d_keep, d_candidate * reset), (d_next[0] * keep,)


@dataclass(frozen=True)
class Cell:
    name: str
    step: Callable[..., Any]
    derivative: Callable[..., Any]
    terms: int  # blocks of `hidden_size` rows in each weight matrix
    states: int
    gates: tuple[str, ...]  # what `step` returns beside the state
    sums_terms: bool  # the step sees only `x + r`, so `d_x` and `d_r` are equal


CELLS = {
    cell.name: cell
    for cell in (
        Cell("rnn_tanh", tanh_step, tanh_derivative, 1, 1, ("hidden",), True),
        Cell("rnn_relu", relu_step, relu_derivative, 1, 1, ("hidden",), True),
        Cell("lstm", lstm_step, lstm_derivative, 4, 2, ("input", "forget", "candidate", "output"), True),
        Cell("gru", gru_step, gru_derivative, 3, 1, ("reset", "update", "candidate", "recalled"), False),
    )
}
