"""What a module's recurrent layers are given, so that each can be run again on the reference loop."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from recurra.errors import SettingsError
from recurra.kernels import reference
from recurra.kernels.arguments import Layer
from recurra.nn.layers import Recurrent

DIRECTIONS = ("forward", "reverse")


@dataclass(frozen=True)
class Call:
    """One call of a stack of recurrent layers. Tensors are batch first and on the CPU."""

    path: str
    stack: torch.nn.RNNBase
    x: Tensor
    state: Sequence[Tensor]  # none, or h and perhaps c, each [layers * directions, batch, hidden]
    lengths: Tensor

    def layers(self, dtype: torch.dtype) -> Iterator[tuple[str, Layer]]:
        """Each layer's name and arguments, from the bottom up."""
        stack, x, directions = self.stack, self.x.to(dtype), 1 + self.stack.bidirectional
        weights = [getattr(stack, name).detach().to("cpu", dtype) for name in stack._flat_weights_names]
        count = len(weights) // stack.num_layers
        for index in range(stack.num_layers):
            h, c, *_ = (
                *(part[index * directions : (index + 1) * directions].to(dtype) for part in self.state),
                None,
                None,
            )
            own = weights[index * count : (index + 1) * count]
            layer = Layer(x, own, h, c, self.lengths, None, stack.mode.lower(), bool(stack.bidirectional), True)
            yield (self.path or type(stack).__name__) + f"[{index}]" * (stack.num_layers > 1), layer
            if index + 1 < stack.num_layers:
                x = reference.run(layer)[0]


def recurrent_calls(module: torch.nn.Module, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Call]:
    """In the order in which `module(*inputs, **named)` makes them."""
    calls: list[Call] = []

    def record(path: str, stack: torch.nn.RNNBase, arguments: tuple, keywords: dict[str, Any]) -> None:
        calls.append(_call(path, stack, *arguments, **keywords))

    with watched(module) as hooks:
        for path, stack in module.named_modules():
            if isinstance(stack, torch.nn.RNNBase):
                hooks.enter_context(stack.register_forward_pre_hook(partial(record, path), with_kwargs=True))
        module(*inputs, **named)
    if not calls:
        raise SettingsError("This model runs no RNN, LSTM or GRU layer, so it has no steps to follow.")
    return calls


@contextmanager
def watched(module: torch.nn.Module) -> Iterator[ExitStack]:
    """`module` in eval mode, with no fused kernel to go round its layers' hooks. It is then put back as it was."""
    if not isinstance(module, torch.nn.Module):
        raise SettingsError(
            f"Give a torch module and its inputs, not a {type(module).__name__}. A trained model has methods "
            "instead, as in `model.summary()` and `model.gradients(data)`."
        )
    with ExitStack() as undo, torch.no_grad():
        for part in module.modules():
            undo.callback(setattr, part, "training", part.training)
            if isinstance(part, Recurrent):
                undo.callback(setattr, part, "backend", part.backend)
                part.backend = "torch"
        module.eval()
        yield undo


def _call(path: str, stack: torch.nn.RNNBase, input: Any, hx: Any = None, lengths: Any = None) -> Call:
    state = [] if hx is None else [hx] if isinstance(hx, Tensor) else list(hx)
    if isinstance(input, PackedSequence):
        x, lengths = pad_packed_sequence(input, batch_first=True)
    elif input.dim() == 2:
        x, state = input[None], [part[:, None] for part in state]
    else:
        x = input if stack.batch_first else input.transpose(0, 1)
    lengths = torch.as_tensor([x.shape[1]] * len(x) if lengths is None else lengths).reshape(-1)
    return Call(path, stack, x.detach().cpu(), [part.detach().cpu() for part in state], lengths.cpu().long())
