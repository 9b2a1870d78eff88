"""A dense layer, a softmax over its classes and the loss, together with their gradients, a chunk of tokens at a time.

A chunk's logits lie as [classes, tokens], so that sums over classes run down whole vectors. Threads share out blocks of
classes. A block is exponentiated against its own peak while it is in the cache, and rescaled once all peaks are known.
"""

from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra.kernels import kept
from recurra.kernels.checks import check_indices, check_tensor, sizes_of
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.activations import exp
from recurra.kernels.cpu.bfloat16 import pairs_wanted
from recurra.kernels.cpu.jit import inline
from recurra.kernels.cpu.linear import pack, readable, strided
from recurra.kernels.cpu.operands import as_left, as_right, left_size, packed_size, panels_at, round_up, share, spaced
from recurra.kernels.cpu.product import product
from recurra.kernels.cpu.threads import launch, threads_for
from recurra.kernels.cpu.tile import PANEL, TILE_ROWS
from recurra.kernels.cpu.vectors import LANES, broadcast, load, load_integer, load_one, load_some, store, store_one

_BLOCK = 192  # classes
_LOGITS = 6 << 20  # floats in a chunk, unless that leaves it too few tokens to pay for reading the weights
_FEWEST_TOKENS, _MOST_TOKENS = 128, 512


class _Chunk(NamedTuple):
    tokens: int
    classes: int
    width: int
    block: int
    row: int  # the stride of everything that has a value for each token
    targets: int
    weight: int
    weight_row: int
    weight_step: int
    bias: int
    logits: int
    scratch: int
    room: int  # of each part


def losses(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Each token's cross-entropy, without a gradient."""
    return _run(x, weight, bias, targets, 0.0, False)[0]


def summed_loss(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    if torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad or bias.requires_grad):
        kept.forget(weight)
        return _Loss.apply(x, weight, bias, targets, smoothing)
    return _run(x, weight, bias, targets, smoothing, False)[0].sum()


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        each, *gradients = _run(x, weight, bias, targets, smoothing, True)
        ctx.save_for_backward(*gradients)
        return each.sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return *(torch.mul(d, d_loss, out=memory.empty(*d.shape)) for d in ctx.saved_tensors), None, None


@torch.no_grad()
def _run(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float, learn: bool) -> list[Tensor]:
    """Each token's loss and, to `learn`, the gradients of their sum for `x`, the weight and the bias."""
    (classes, width), paired = sizes_of("a matrix", weight, 2), pairs_wanted()
    weight, bias = readable("a matrix", weight, (classes, width)), readable("a bias", bias, (classes,))
    check_tensor("x", x, (len(x), width))
    check_tensor("targets", targets, (len(x),), torch.int64)
    real = (targets != -1).nonzero()[:, 0]
    targets = targets[real]
    check_indices("Target", targets, classes)
    each = x.new_zeros(len(x))
    if not len(real):
        return [each, *map(torch.zeros_like, (x, weight, bias) if learn else ())]

    most = min(max(_LOGITS // classes // PANEL * PANEL, _FEWEST_TOKENS), _MOST_TOKENS)
    size = round_up(ceil(len(real) / ceil(len(real) / most)), PANEL)
    parts = threads_for(len(real) * classes * width)
    block = min(_BLOCK, round_up(ceil(classes / parts), TILE_ROWS))
    blocks, row = ceil(classes / block), spaced(size)
    parts = min(parts, blocks)
    room = packed_size(block, width, False) + left_size(block, max(size, width))
    scratch, logits = memory.scratch(parts * room), memory.empty(classes, row)
    shared = *strided(weight), _at(bias), _at(logits), _at(scratch), room
    statistics = x.new_zeros(3 * blocks + 1, row)
    if learn:
        d_x, d_parts = memory.empty(*x.shape).zero_(), memory.empty(parts, size, width)
        d_weight, d_bias = memory.empty(classes, width), x.new_zeros(classes, LANES)

    for first in range(0, len(real), size):
        rows = real[first : first + size]
        own, tokens = x.index_select(0, rows), len(rows)
        chunk = _Chunk(tokens, classes, width, block, row, _at(targets[first:]), *shared)
        packed = pack(own.T, paired)
        launch(_exponentiate, parts, chunk, _at(packed), _at(statistics), paired)
        picked, (peaks, masses, totals) = statistics[0, :tokens], statistics[1:, :tokens].view(3, blocks, tokens)
        peak = peaks.amax(dim=0)
        mass = (peaks.sub_(peak).exp_() * masses).sum(dim=0)
        expected = torch.lerp(picked, totals.sum(dim=0) / classes, smoothing) if smoothing else picked
        each[rows] = peak - expected + mass.log()
        if learn:
            peaks /= mass
            packed = pack(own, paired)
            gradients = _at(d_parts), size * width, _at(d_weight), _at(d_bias)
            launch(_learn, parts, chunk, _at(packed), _at(peaks), gradients, float(smoothing), not first, paired)
            d_x.index_copy_(0, rows, d_parts[:, :tokens].sum(dim=0) if parts > 1 else d_parts[0, :tokens])
    return [each, d_x, d_weight, d_bias.sum(dim=1)] if learn else [each]


def _at(tensor: Tensor) -> int:
    return tensor.data_ptr() >> 2


@inline
def _exponentiate(part: int, parts: int, chunk: _Chunk, x: int, statistics: int, paired: bool) -> None:
    """The statistics are the targets' logits; then each block's peak; its sum of exponentials; its sum of logits."""
    tokens, width, row = chunk.tokens, chunk.width, chunk.row
    blocks, padded = (chunk.classes + chunk.block - 1) // chunk.block, (tokens + LANES - 1) // LANES * LANES
    first, stop = share(part, parts, chunk.classes, chunk.block)
    for top in range(first, stop, chunk.block):
        count, logits = min(chunk.block, stop - top), chunk.logits + top * row
        weights = chunk.weight + top * chunk.weight_row, chunk.weight_row, chunk.weight_step
        weights = as_left(chunk.scratch + part * chunk.room, weights, count, width, paired)
        product((logits, row), (0, 0), weights, panels_at(x, width, paired), (count, padded, width), paired)
        for token in range(tokens):
            target = load_integer(chunk.targets, token)
            if top <= target < top + count:
                store_one(
                    statistics + token, load_one(chunk.logits + target * row + token) + load_one(chunk.bias + target)
                )
        for n in range(0, tokens, LANES):
            peak, mass, total = broadcast(-1e38), broadcast(0.0), broadcast(0.0)
            for index in range(count):
                logit = load(logits + index * row + n) + load_one(chunk.bias + top + index)
                peak, total = max(peak, logit), total + logit
            for index in range(count):
                value = exp(load(logits + index * row + n) + load_one(chunk.bias + top + index) - peak)
                store(logits + index * row + n, value)
                mass = mass + value
            own = statistics + (1 + top // chunk.block) * row + n
            store(own, peak)
            store(own + blocks * row, mass)
            store(own + 2 * blocks * row, total)


@inline
def _learn(
    part: int,
    parts: int,
    chunk: _Chunk,
    x: int,
    scales: int,
    gradients: tuple[int, int, int, int],
    smoothing: float,
    fresh: bool,
    paired: bool,
) -> None:
    """Each part leaves its own share of the gradient of `x`, and each class a vector that sums to its bias's."""
    tokens, width, row, (d_parts, apart, d_weight, d_bias) = chunk.tokens, chunk.width, chunk.row, gradients
    right_room, d_x = chunk.scratch + part * chunk.room, (d_parts + part * apart, width)
    left_room = right_room + (width + PANEL - 1) // PANEL * panels_at(0, chunk.block, False)[2]
    first, stop = share(part, parts, chunk.classes, chunk.block)
    for top in range(first, stop, chunk.block):
        count, logits, scale = min(chunk.block, stop - top), chunk.logits + top * row, scales + top // chunk.block * row
        for index in range(count):
            total, own = load(d_bias + (top + index) * LANES), logits + index * row
            for n in range(0, tokens, LANES):
                store(own + n, load(own + n) * load(scale + n) - smoothing / chunk.classes)
                total = total + load_some(own + n, tokens - n)
            store(d_bias + (top + index) * LANES, total)
        for token in range(tokens):
            target = load_integer(chunk.targets, token)
            if top <= target < top + count:
                for at in (chunk.logits + target * row + token, d_bias + target * LANES + token % LANES):
                    store_one(at, load_one(at) - (1.0 - smoothing))
        out, d_logits = (d_weight + top * width, width), as_left(left_room, (logits, row, 1), count, tokens, paired)
        product(out, (0, 0) if fresh else out, d_logits, panels_at(x, tokens, paired), (count, width, tokens), paired)
        weights = chunk.weight + top * chunk.weight_row, chunk.weight_row, chunk.weight_step
        weights = as_right(right_room, weights, count, width, paired)
        d_logits = as_left(left_room, (logits, 1, row), tokens, count, paired)
        product(d_x, (0, 0) if top == first else d_x, d_logits, weights, (tokens, width, count), paired)
