"""A network's `forward`, `start` and `step`, each as an ONNX graph whose batch and lengths are free."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from recurra.engines.onnx_runtime import NEXT, OUTPUT, STATE, WEIGHT
from recurra.exporting.operators import OPSET, TRANSLATIONS

Tensors = Mapping[str, Tensor]
# Rows and steps of the traced example and of a second one. An axis in which they differ is free.
_TRACED, _OTHER = (2, 11), (4, 20)


class _Method(torch.nn.Module):
    """One method of a network, from one dict of tensors to another, by the names that they have in a graph."""

    def __init__(self, network: Any, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        if self.name == "forward":
            return _prefixed(OUTPUT, self.network(inputs))
        if self.name == "start":
            return _prefixed(NEXT, self.network.start(inputs))
        state = {name.removeprefix(STATE): part for name, part in inputs.items() if name.startswith(STATE)}
        outputs, after = self.network.step(inputs, state)
        changed = {name: part for name, part in after.items() if part is not state[name]}
        return _prefixed(OUTPUT, outputs) | _prefixed(NEXT, changed)

    def example(self, rows: int, steps: int) -> dict[str, Tensor]:
        inputs = self.network.example_batch(rows, steps)
        if self.name == "step":
            # A state in mid-search has more hypotheses than the first, and not as many as the next.
            earlier = self.network.example_batch(rows, steps + 4)
            inputs |= _prefixed(STATE, self.network.step(earlier, self.network.start(earlier))[1])
        return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in inputs.items()}


def trace(network: torch.nn.Module, *, streams: bool) -> dict[str, ir.Model]:
    """Graphs whose inputs are the batch, the state and the weights, used or not."""
    with _quiet_exporter():
        return {name: _trace(_Method(network, name).eval()) for name in ("forward", *["start", "step"] * streams)}


def _trace(method: _Method) -> ir.Model:
    inputs, other = method.example(*_TRACED), method.example(*_OTHER)
    free = {
        name: {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(x.shape) if size != other[name].shape[axis]}
        for name, x in inputs.items()
    }
    program = torch.onnx.export(
        method,
        kwargs={"inputs": inputs},
        dynamic_shapes={"inputs": free},
        custom_translation_table=TRANSLATIONS,
        opset_version=OPSET,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    graph = program.model.graph
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *method(inputs)), strict=True):
        value.name = name
    # As inputs, the weights are safe from an optimiser that would fold a copy of them into each graph.
    for name in method.network.state_dict():
        if weight := graph.initializers.pop(f"network.{name}", None):
            weight.name, weight.const_value = WEIGHT + name, None
            graph.inputs.append(weight)
    return program.model


def _prefixed(prefix: str, tensors: Tensors) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """torch speaks of its own internals, and of torchvision's absence. A user can do nothing about either."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
