"""The engine that runs a torch module."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra.engine import Arrays

State = Mapping[str, Tensor]


class _SkipFilling(TorchFunctionMode):
    """Random numbers for a tensor without memory would import torch's compiler, which takes over a second."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ in ("normal_", "uniform_", "kaiming_uniform_", "zero_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


class TorchEngine:
    """A module maps named tensors to named tensors, and makes up some for itself in `example_batch(rows, steps)`.

    One that works a step at a time also has `start(inputs)` and `step(inputs, state)`, over a state of named tensors
    whose first axis is the batch.
    """

    exported = False

    def __init__(self, network: torch.nn.Module) -> None:
        self.network: Any = network
        self._weight = next(network.parameters())  # which tells the device, wherever the network is moved

    @classmethod
    def load(cls, shape: str, architecture: Any, weights: Arrays, device: torch.device) -> Self:
        build = import_module(f"recurra.networks.{shape}").build
        # Built without memory, so that sizes which the stored arrays do not bear out are never allocated.
        with torch.device("meta"), _SkipFilling():
            network = build(architecture)
        network.load_state_dict(to_tensors(weights, device), assign=True)
        return cls(network.float().eval())

    @torch.no_grad()
    def run(self, inputs: Arrays) -> Arrays:
        return _to_arrays(self.network(self._tensors(inputs)))

    @torch.no_grad()
    def start(self, inputs: Arrays) -> State:
        return self.network.start(self._tensors(inputs))

    @torch.no_grad()
    def step(self, inputs: Arrays, state: Any) -> tuple[Arrays, State]:
        outputs, state = self.network.step(self._tensors(inputs), state)
        return _to_arrays(outputs), state

    def select(self, state: Any, rows: np.ndarray) -> State:
        return {name: part.index_select(0, torch.as_tensor(rows, device=part.device)) for name, part in state.items()}

    def dump(self, state: Any) -> Arrays:
        return _to_arrays(state)

    def restore(self, arrays: Arrays) -> State:
        return self._tensors(arrays)

    def weights(self) -> Arrays:
        return {name: _smallest_exact(array) for name, array in _to_arrays(self.network.state_dict()).items()}

    def _tensors(self, arrays: Arrays) -> dict[str, Tensor]:
        return to_tensors(arrays, self._weight.device)


def to_tensors(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    return {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}


@torch.no_grad()
def round_tables(network: torch.nn.Module) -> None:
    """Round large tables to float16 values before the model is scored, so that they are stored in half the space."""
    for weight in network.parameters():
        if weight.numel() > 250_000 and weight.abs().max() < torch.finfo(torch.float16).max:
            weight.copy_(weight.half())


def _to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def _smallest_exact(array: np.ndarray) -> np.ndarray:
    half = torch.from_numpy(array).half()
    return half.numpy() if torch.equal(half.float(), torch.from_numpy(array)) else np.ascontiguousarray(array)
