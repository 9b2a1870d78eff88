"""The Triton back end of the custom op. Shapes arrive already checked, and nothing here waits for the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.kernels.arguments import Layer
from recurra.kernels.gpu import loops, products
from recurra.kernels.gpu.equations import equations_of
from recurra.kernels.gpu.launch import card_of, launch_loop
from recurra.kernels.gpu.plan import Sizes, blocks_of, ceil_div, sizes_of, tiling_of

_SUM_BLOCK = 512


def saved_size(layer: Layer) -> int:
    # Under `torch.compile` the hidden size may be a symbol, and the planes do not depend on it.
    planes = sizes_of(layer.cell, 1, layer.directions, layer.mask is not None, 4, False).saved_planes
    return layer.batch * layer.steps * layer.directions * planes * layer.hidden


def forward(layer: Layer, save: bool) -> list[Tensor]:
    call = _Call(layer)
    x, sizes, blocks = call.x, call.sizes, call.blocks
    w_ih, w_hh, b_ih, b_hh = (*call.by_kind(_dense(*layer.weights)), None, None)[:4]
    height = sizes.terms * sizes.hidden
    terms = x.new_empty(call.slots * sizes.directions * height)
    output = x.new_empty(layer.output_shape)
    final = call.new_state()
    saved = x.new_empty(saved_size(layer)) if save else None
    with torch.cuda.device_of(x):
        grid = ceil_div(call.slots, blocks.height) * ceil_div(height, blocks.width), sizes.directions
        call.product(products.input_terms, grid, x, w_ih, b_ih, terms)
        tensors = terms, w_hh, b_hh, call.whole_state(layer.h, layer.c), output, final, saved
        call.loop(loops.forward_loop, equations_of(layer.cell)[0], tensors, senders=1)
    return [output, *final] if saved is None else [output, *final, saved]


def backward(
    layer: Layer, saved: Tensor, d_output: Tensor | None, d_h: Tensor | None, d_c: Tensor | None, need_x: bool
) -> list[Tensor]:
    call = _Call(layer)
    x, sizes, blocks = call.x, call.sizes, call.blocks
    w_ih, w_hh = call.by_kind(_dense(*layer.weights))[:2]
    saved, d_output = _dense(saved, d_output)
    d_terms = x.new_empty(call.slots * sizes.directions * sizes.gradient_planes * sizes.hidden)
    d_initial = None if layer.h is None and layer.c is None else call.new_state()
    gradients = []
    with torch.cuda.device_of(x):
        tensors = saved, w_hh, d_output, call.whole_state(d_h, d_c), d_terms, d_initial
        call.loop(loops.backward_loop, equations_of(layer.cell)[1], tensors, senders=call.tiling.parts)
        if need_x:
            gradients.append(x.new_empty(x.shape))
            grid = (ceil_div(call.slots, blocks.height) * ceil_div(call.features, blocks.width),)
            call.product(products.input_gradient, grid, d_terms, w_ih, gradients[0])
        d_weights = _weight_gradients(call, layer.weights, d_terms, saved)
    for index, given in enumerate((layer.h, layer.c)):
        if given is not None:
            gradients.append(d_initial[index] if d_initial and index < sizes.states else torch.zeros_like(given))
    return gradients + d_weights


def _weight_gradients(call: "_Call", weights: Sequence[Tensor], d_terms: Tensor, saved: Tensor) -> list[Tensor]:
    x, sizes, blocks, features = call.x, call.sizes, call.blocks, call.features
    height = sizes.terms * sizes.hidden
    across = ceil_div(features, blocks.width) + ceil_div(sizes.hidden, blocks.width) + 2
    down, size = ceil_div(height, blocks.height), height * (features + sizes.hidden + 2)
    # Enough programs to fill the card several times over, while each still has a few blocks to go through.
    wanted = 4 * call.card.processors // (across * down * sizes.directions)
    count = max(1, min(wanted, call.slots // (4 * blocks.depth)))
    shares = x.new_empty(count * sizes.directions * size, dtype=torch.float32)
    call.product(products.weight_gradient_shares, (across, down, count * sizes.directions), d_terms, x, saved, shares)
    gradients = [x.new_empty(weight.shape) for weight in weights]
    grid = ceil_div(size, _SUM_BLOCK), sizes.directions
    products.sum_shares[grid](shares, call.by_kind(gradients), count, features, sizes.constants, _SUM_BLOCK)
    return gradients


def _dense(*tensors: Tensor | None) -> tuple[Any, ...]:
    return tuple([None if tensor is None else tensor.resolve_neg().contiguous() for tensor in tensors])


def _sizes(layer: Layer) -> Sizes:
    dtype = layer.x.dtype
    if dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise RuntimeError(f"The GPU kernels take torch.float32, torch.bfloat16 or torch.float16, got {dtype}")
    # The switch that torch's own layers obey.
    exact = dtype == torch.float32 and torch.backends.cudnn.rnn.fp32_precision != "tf32"  # type: ignore[attr-defined]
    return sizes_of(layer.cell, layer.hidden, layer.directions, layer.mask is not None, dtype.itemsize, exact)


class _Call:
    """What all the launches of one pass share."""

    def __init__(self, layer: Layer) -> None:
        self.x, self.mask, lengths = _dense(layer.x, layer.mask, layer.lengths)
        self.sizes, self.card, self.features = _sizes(layer), card_of(self.x.device), self.x.shape[2]
        self.batch, self.steps = batch, steps = layer.batch, layer.steps
        self.slots, self.state_shape = batch * steps, (self.sizes.directions, batch, self.sizes.hidden)
        self.tiling, self.blocks = tiling_of(self.sizes, batch, self.card), blocks_of(self.sizes, self.card)
        self._grid = (lengths, batch, steps, *((steps, 1) if layer.batch_first else (1, batch)))

    def by_kind(self, weights: Sequence[Tensor]) -> tuple[Any, ...]:
        """W_ih, W_hh and any biases, each as a tuple over the directions."""
        kinds = len(weights) // self.sizes.directions
        return tuple([tuple(weights[kind::kinds]) for kind in range(kinds)])

    def new_state(self) -> tuple[Tensor, ...]:
        return tuple([self.x.new_empty(self.state_shape) for _ in range(self.sizes.states)])

    def whole_state(self, h: Tensor | None, c: Tensor | None) -> tuple[Tensor, ...] | None:
        """The kernels take every part of a state, or None for zeros."""
        if h is None and c is None:
            return None
        parts = (h, c)[: self.sizes.states]
        return _dense(*(self.x.new_zeros(self.state_shape) if part is None else part for part in parts))

    def product(self, kernel: Any, grid: tuple[int, ...], *tensors: Any) -> None:
        blocks = self.blocks
        arguments = *tensors, *self._grid, self.features, self.sizes.constants, blocks.constants
        kernel[grid](*arguments, num_warps=blocks.warps, num_stages=blocks.stages)

    def loop(self, kernel: Any, equation: Any, tensors: tuple[Any, ...], senders: int) -> None:
        arguments = *tensors, self.mask, *self._grid, equation
        launch_loop(kernel, arguments, self.sizes, self.tiling, self.x, self.batch, self.steps, senders)
