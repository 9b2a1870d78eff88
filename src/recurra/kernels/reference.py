"""The time loop in plain torch: the specification of the fused kernels, for any device and dtype."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from recurra.kernels.arguments import Layer
from recurra.kernels.cells import CELLS, bind

_STEPS = {
    name: bind(cell.step, sigmoid=torch.sigmoid, tanh=torch.tanh, relu=torch.relu) for name, cell in CELLS.items()
}


class Trace(NamedTuple):
    """One direction's pass. The lists are in time order, and are the tensors that autograd went through."""

    real: Tensor  # [time, batch, 1]: whether the step is within the row's length
    states: list[tuple[Tensor, ...]]  # after each step, each [batch, hidden]
    gates: list[tuple[Tensor, ...]]  # named by `Cell.gates`; meaningless where `real` is false
    final: tuple[Tensor, ...]


def trace(layer: Layer, direction: int) -> Trace:
    """Run one direction and keep every step. A last matrix among the weights is an LSTM's projection."""
    cell, step, weights = CELLS[layer.cell], _STEPS[layer.cell], layer.weights_of(direction)
    w_ih, w_hh = weights[:2]
    b_ih, b_hh = weights[2:4] if len(weights) >= 4 else (None, None)
    x = layer.x.transpose(0, 1) if layer.batch_first else layer.x  # [time, batch, features]
    lengths = torch.full((layer.batch,), layer.steps, device=x.device) if layer.lengths is None else layer.lengths
    real = (torch.arange(layer.steps, device=x.device)[:, None] < lengths)[..., None]
    # Padding is dropped before the product, or a NaN in it would reach the weights' gradient.
    input_terms = linear(torch.where(real, x, 0.0), w_ih, b_ih).unbind()
    state = tuple(
        x.new_zeros(layer.batch, width) if given is None else given[direction]
        for given, width in ((layer.h, w_hh.shape[1]), (layer.c, layer.hidden))[: cell.states]
    )
    states, gates = [], []
    for t in reversed(range(layer.steps)) if direction else range(layer.steps):
        h = state[0] if layer.mask is None else state[0] * layer.mask[direction]
        after, step_gates = step(input_terms[t].chunk(cell.terms, 1), linear(h, w_hh, b_hh).chunk(cell.terms, 1), state)
        if len(weights) % 2:
            after = (linear(after[0], weights[-1]), *after[1:])
        # A row keeps its state outside its length, so both directions start and end at its true ends.
        state = tuple(torch.where(real[t], new, old) for new, old in zip(after, state, strict=True))
        states.append(state)
        gates.append(step_gates)
    return Trace(real, states[::-1], gates[::-1], state) if direction else Trace(real, states, gates, state)


def run(layer: Layer) -> list[Tensor]:
    """Return the output, zero past each row's length, then the final h and, for an LSTM, the final c."""
    traces = [trace(layer, direction) for direction in range(layer.directions)]
    output = torch.cat(
        [torch.where(one.real, torch.stack([state[0] for state in one.states]), 0.0) for one in traces], 2
    )
    finals = [torch.stack(parts) for parts in zip(*(one.final for one in traces), strict=True)]
    return [output.transpose(0, 1).contiguous() if layer.batch_first else output, *finals]
