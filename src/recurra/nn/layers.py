"""`RNN`, `LSTM` and `GRU`."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch.nn.utils.rnn import PackedSequence

from recurra.kernels import kept, op, reference
from recurra.kernels.arguments import Layer
from recurra.kernels.backends import FUSED, choose_backend
from recurra.kernels.cells import CELLS
from recurra.kernels.checks import INTEGERS, check_length_range
from recurra.kernels.eager import cpu_kernels, is_eager
from recurra.nn.builtin import run_builtin
from recurra.nn.packing import pad, padded_positions

State = Tensor | tuple[Tensor, Tensor]


class Recurrent(torch.nn.RNNBase):
    """A stack of layers of one cell. torch's base class makes the parameters and checks the sizes."""

    def __init__(
        self, mode: str, *args: Any, recurrent_dropout: float = 0.0, backend: str = "auto", **kwargs: Any
    ) -> None:
        if mode != "LSTM" and "proj_size" in kwargs:
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        if isinstance(recurrent_dropout, bool) or not 0 <= recurrent_dropout <= 1:
            raise ValueError(f"recurrent_dropout should be a number in range [0, 1], got {recurrent_dropout!r}")
        super().__init__(mode, *args, **kwargs)
        self.cell = mode.lower()
        self.recurrent_dropout = float(recurrent_dropout)
        self.backend = backend

    def backend_for(self, x: Tensor) -> str:
        """The back end that would run `x`: numba, triton, torch or reference."""
        masked = self.training and self.recurrent_dropout > 0
        return choose_backend(self.backend, x, projected=self.proj_size > 0, masked=masked)

    def forward(
        self, input: Tensor | PackedSequence, hx: State | None = None, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Any, Any]:
        """Return the output, zero past each row's length, and every layer's state at the rows' true ends."""
        state: list[Any] = [] if hx is None else [hx[0], hx[1]] if self.cell == "lstm" else [hx]
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("A PackedSequence carries its own lengths. Leave out `lengths`.")
            self.check_input(input.data, input.batch_sizes)
            positions, lengths = padded_positions(input)
            output, final = self._run(pad(input, positions), state, lengths, batch_first=False)
            packed = output.flatten(0, 1).index_select(0, positions)
            return input._replace(data=packed), self._as_state(final)
        self._check_dimensions(input, state)
        if input.dim() == 3:
            output, final = self._run(input, state, lengths, self.batch_first)
            return output, self._as_state(final)
        lengths = None if lengths is None else torch.as_tensor(lengths).reshape(-1)
        output, final = self._run(input[None], [part[:, None] for part in state], lengths, batch_first=True)
        return output[0], self._as_state([part[:, 0] for part in final])

    def train(self, mode: bool = True) -> Self:
        """Either mode also drops the packed weights that evaluation keeps."""
        for weight in self._parameters.values():
            kept.forget(weight)
        return super().train(mode)

    def current_weights(self) -> list[Tensor]:
        """Looked up at each call, because `weight_norm` and its kin replace the attributes."""
        own: Any = self._parameters
        return [own[name] if name in own else getattr(self, name) for name in self._flat_weights_names]

    def recurrent_mask(self, like: Tensor, batch: int) -> Tensor | None:
        if not self.training or not self.recurrent_dropout:
            return None
        ones = like.new_ones(1 + self.bidirectional, batch, self.proj_size or self.hidden_size)
        return dropout(ones, self.recurrent_dropout)

    def extra_repr(self) -> str:
        extra = f", recurrent_dropout={self.recurrent_dropout}" if self.recurrent_dropout else ""
        return super().extra_repr() + extra

    def _run(
        self, x: Tensor, state: list[Any], lengths: Tensor | Sequence[int] | None, batch_first: bool
    ) -> tuple[Tensor, list[Tensor]]:
        weights = self.current_weights()
        if x.is_cuda and torch.is_autocast_enabled("cuda") and self.backend_for(x) == "triton":
            dtype = torch.get_autocast_dtype("cuda")
            weights, state = [weight.to(dtype) for weight in weights], [part.to(dtype) for part in state]
        if x.dtype != weights[0].dtype or x.shape[2] != self.input_size:
            self.check_input(x, None)
            # Only autocast gets past that check.
            x, state = x.to(weights[0].dtype), [part.to(weights[0].dtype) for part in state]
        elif state and state[0].dtype != x.dtype and x.is_cpu and torch.is_autocast_enabled("cpu"):
            state = [part.to(x.dtype) for part in state]
        batch, steps = x.shape[:2] if batch_first else (x.shape[1], x.shape[0])
        if steps == 0:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        directions = 2 if self.bidirectional else 1
        shapes = self._state_shapes(batch)
        for index, part in enumerate(state):
            if part.shape != shapes[index]:
                name = f"hidden[{index}]" if self.cell == "lstm" else "hidden"
                self.check_hidden_size(part, shapes[index], f"Expected {name} size {{}}, got {{}}")

        backend = self.backend_for(x)
        if lengths is not None:
            lengths = _checked_lengths(lengths, batch, steps, backend)
        if backend == "torch":
            state = state or [x.new_zeros(shape) for shape in shapes]
            return run_builtin(self, x, weights, state, lengths, batch_first)

        run, count = op.run if backend in FUSED else reference.run, len(weights) // self.num_layers
        if lengths is not None and (lengths.dtype != torch.int64 or lengths.device != x.device):
            lengths = lengths.to(x.device, torch.int64)
        if backend == "numba" and not self.training and not torch.is_grad_enabled() and is_eager(x, lengths, *state):
            stack = self.cell, self.num_layers, directions
            if results := cpu_kernels("inference").run_stack(stack, weights, x, state, lengths, batch_first):
                return results
        finals = []
        for index in range(self.num_layers):
            if index:
                x = dropout(x, self.dropout, self.training)
            h = c = None
            if state:
                h, c = (*(part[index * directions : (index + 1) * directions] for part in state), None)[:2]
            mask = self.recurrent_mask(x, batch)
            own = weights[index * count : (index + 1) * count]
            x, *final = run(Layer(x, own, h, c, lengths, mask, self.cell, bool(self.bidirectional), batch_first))
            finals.append(final)
        return x, finals[0] if self.num_layers == 1 else [torch.cat(parts) for parts in zip(*finals, strict=True)]

    def _state_shapes(self, batch: int) -> list[tuple[int, int, int]]:
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: CELLS[self.cell].states]
        return [(self.num_layers * (2 if self.bidirectional else 1), batch, width) for width in widths]

    def _check_dimensions(self, x: Tensor, state: list[Any]) -> None:
        if x.dim() not in (2, 3):
            name, found = (self.mode, f"{x.dim()}D") if self.mode in ("LSTM", "GRU") else ("RNN", f"{x.dim()}D tensor")
            raise ValueError(f"{name}: Expected input to be 2D or 3D, got {found} instead")
        if state and any(part.dim() != x.dim() for part in state):
            kind, found = "batched" if x.dim() == 3 else "unbatched", ", ".join(f"{part.dim()}-D" for part in state)
            names, found = ("hx and cx", f"({found}) tensors") if len(state) == 2 else ("hx", f"{found} tensor")
            raise RuntimeError(f"For {kind} {x.dim()}-D input, {names} should also be {x.dim()}-D but got {found}")

    def _as_state(self, parts: list[Tensor]) -> State:
        return (parts[0], parts[1]) if self.cell == "lstm" else parts[0]


def _checked_lengths(lengths: Tensor | Sequence[int], batch: int, steps: int, backend: str) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.as_tensor(lengths)
    if lengths.dtype not in INTEGERS or lengths.shape != (batch,):
        raise ValueError(
            f"lengths must hold one integer for each of the {batch} rows, "
            f"got {lengths.dtype} of size {list(lengths.shape)}"
        )
    # A fused back end checks the range itself, even under `torch.compile`, but Triton's cannot raise an error.
    on_host = backend not in FUSED or (backend == "triton" and lengths.is_cpu)
    if on_host and not torch.compiler.is_compiling():
        check_length_range(lengths, steps)
    return lengths


class RNN(Recurrent):
    """`torch.nn.RNN`, with `recurrent_dropout=` and `backend=`, and `lengths=` in the call.

    >>> output, h = RNN(8, 16, batch_first=True)(torch.randn(2, 5, 8), lengths=[5, 3])
    """

    def __init__(self, *args: Any, nonlinearity: str = "tanh", **kwargs: Any) -> None:
        if len(args) > 3:
            nonlinearity, args = args[3], args[:3] + args[4:]
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
        super().__init__(f"RNN_{nonlinearity.upper()}", *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(Recurrent):
    """`torch.nn.LSTM`, with `recurrent_dropout=` and `backend=`, and `lengths=` in the call.

    >>> output, (h, c) = LSTM(8, 16, batch_first=True)(torch.randn(2, 5, 8), lengths=[5, 3])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(Recurrent):
    """`torch.nn.GRU`, with `recurrent_dropout=` and `backend=`, and `lengths=` in the call.

    >>> output, h = GRU(8, 16, batch_first=True)(torch.randn(2, 5, 8), lengths=[5, 3])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)
