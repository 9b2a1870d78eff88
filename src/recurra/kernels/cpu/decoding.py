"""One step of a decoder, from tokens to the log-probabilities of the next ones, as a single call.

It is `networks.generative.GenerativeNetwork.step` in evaluation, which tests hold it to. Through torch, one step of a
small model is nearly all Python. Threads share out a product's columns, so that even one row has them all.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.cells import CELLS, bind
from recurra.kernels.checks import check_indices, checked, sizes_of
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.activations import exp
from recurra.kernels.cpu.jit import entry, inline, routine
from recurra.kernels.cpu.linear import pack
from recurra.kernels.cpu.loops import names_of
from recurra.kernels.cpu.operands import panels_at, share, spaced
from recurra.kernels.cpu.product import product
from recurra.kernels.cpu.threads import WORTH_THREADS, run_parts, thread_pool
from recurra.kernels.cpu.tile import PANEL
from recurra.kernels.cpu.vectors import (
    LANES,
    broadcast,
    lanes_from,
    largest_lane,
    load,
    load_each,
    load_integer,
    load_one,
    load_some,
    store,
    store_each,
    store_one,
    store_some,
    sum_of_lanes,
)

Affine = tuple[Tensor, Tensor]  # a weight and a bias
_NORM_EPSILON = 1e-5
_COLUMNS = 256  # of a product at a time, which then stay in the cache while all of its terms are added
_LOWEST = -1e38

# `_step_of` binds these to a cell's own.
cell_step: Any = None
advance: Any = None
TERMS = STATES = 0


class _Plan(NamedTuple):
    vocabulary: int
    width: int
    hidden: int
    units: int  # `hidden`, with room for whole vectors
    layers: int
    parts: int  # of a state: layers * states
    table: int
    norm_weight: int
    norm_bias: int
    matrices: int  # in the order of their use; for each, as int64: its panels, its bias, its depth and its columns

    # A hypothesis's scratch space: the next product's input at 0, and these.
    x_terms_at: int
    r_terms_at: int
    state_at: int
    query_at: int
    scores_at: int


class _Step(NamedTuple):
    pool: int
    threads: int
    rows: int  # sources * hypotheses
    hypotheses: int
    candidates: int  # a source's hypotheses in the state before
    places: int  # to attend to
    tokens: int
    parents: int
    h: int
    keys: int  # absent without attention
    values: int
    mask: int
    next_h: int
    log_probs: int
    scratch: int
    row: int  # the stride of the scratch space


class PackedDecoder:
    """A decoder's weights, checked and packed once. `queries` has an item for each layer, or none."""

    def __init__(
        self,
        cell: str,
        table: Affine,
        layers: Sequence[Sequence[Tensor]],
        queries: Sequence[Affine],
        project: Affine,
        norm: Affine,
    ) -> None:
        (vocabulary, width), hidden = sizes_of("the table", table[0], 2), sizes_of("weight_hh", layers[0][1], 2)[1]
        terms, joined, self._attends = CELLS[cell].terms * hidden, hidden + width * bool(queries), bool(queries)
        self._held: list[Tensor] = []
        matrices = []
        for index, (w_ih, w_hh, b_ih, b_hh) in enumerate(layers):
            matrices += self._pack(w_ih, b_ih, joined if index else width, terms) + self._pack(
                w_hh, b_hh, hidden, terms
            )
            matrices += self._pack(*queries[index], hidden, width) if queries else []
        matrices += self._pack(*project, joined, width) + self._pack(*table, width, vocabulary)
        units, parts = spaced(hidden), len(layers) * CELLS[cell].states
        rooms = max(joined, width), terms + LANES, terms + LANES, parts * units, width
        vectors = checked("the table", table[0], (vocabulary, width)), *(checked("the norm", x, (width,)) for x in norm)
        addresses = map(self._hold, (*vectors, torch.tensor(matrices, device="cpu")))
        sizes = vocabulary, width, hidden, units, len(layers), parts
        self._plan = _Plan._make((*sizes, *addresses, *accumulate(map(spaced, rooms))))
        self._run = _step_of(cell)

    def step(self, tokens: Tensor, parents: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The log-probabilities, [sources, hypotheses, vocabulary], and the next `h`."""
        plan, h = self._plan, state["h"]
        shape = sources, hypotheses = sizes_of("tokens", tokens, 2)
        rows, candidates, places, source = sources * hypotheses, sizes_of("h", h, 4)[1], 0, (0, 0, 0)
        tokens, parents = checked("tokens", tokens, shape, torch.int64), checked("parents", parents, shape, torch.int64)
        h = checked("h", h, (sources, candidates, plan.parts, plan.hidden))
        if self._attends:
            places = max(1, sizes_of("keys", state["keys"], 3)[1])
            looked_at = [checked(name, state[name], (sources, places, plan.width)) for name in ("keys", "values")]
            looked_at.append(checked("mask", state["mask"], (sources, 1, places)))
            source = tuple(part.data_ptr() >> 2 for part in looked_at)  # type: ignore[assignment]
        next_h = memory.empty(sources, hypotheses, plan.parts, plan.hidden)
        log_probs, row = memory.empty(sources, hypotheses, plan.vocabulary), spaced(plan.scores_at + places)
        scratch = memory.scratch(rows * row)
        given = tokens.data_ptr() >> 2, parents.data_ptr() >> 2, h.data_ptr() >> 2, *source
        made = next_h.data_ptr() >> 2, log_probs.data_ptr() >> 2, scratch.data_ptr() >> 2, row
        job = thread_pool(), torch.get_num_threads(), rows, hypotheses, candidates, places, *given, *made
        if not self._run(plan, job):
            check_indices("Token", tokens, plan.vocabulary)
            check_indices("Parent", parents, candidates)
        return log_probs, next_h

    def _pack(self, weight: Tensor, bias: Tensor, depth: int, columns: int) -> list[int]:
        panels = pack(checked("a weight", weight, (columns, depth)).T, False)
        return [self._hold(panels), self._hold(checked("a bias", bias, (columns,))), depth, columns]

    def _hold(self, tensor: Tensor) -> int:
        self._held.append(tensor.detach())
        return tensor.data_ptr() >> 2


@cache
def _step_of(cell: str) -> Any:
    return entry(bind(_step, advance=inline(bind(_advance, **names_of(cell)), cell)), cell)


def _step(plan: _Plan, job: _Step) -> bool:
    """Whether every token and parent was in range. If not, nothing was done."""
    for row in range(job.rows):
        token, parent = load_integer(job.tokens, row), load_integer(job.parents, row)
        if not (0 <= token < plan.vocabulary and 0 <= parent < job.candidates):
            return False
    threads, matrix, row = min(job.threads, job.rows), 0, job.row
    x, query = job.scratch, job.scratch + plan.query_at
    _begin(plan, job)
    for layer in range(plan.layers):
        state = x + plan.state_at + layer * plan.parts // plan.layers * plan.units
        _multiply(plan, job, matrix, x, x + plan.x_terms_at, row)
        _multiply(plan, job, matrix + 1, state, x + plan.r_terms_at, row)
        run_parts(advance, job.pool, threads, (plan, job, layer))
        matrix += 2
        if job.keys:
            _multiply(plan, job, matrix, x, query, row)
            _attend(plan, job)
            matrix += 1
    _multiply(plan, job, matrix, x, query, row)
    _normalise(plan, job)
    _multiply(plan, job, matrix + 1, query, job.log_probs, plan.vocabulary)
    _log_softmax(plan, job)
    return True


def _advance(part: int, parts: int, plan: _Plan, job: _Step, layer: int) -> None:
    """The gates lie `hidden` apart, so a last vector runs on into the next gate. Those lanes are never handed on."""
    first, stop = share(part, parts, job.rows, 1)
    for row in range(first, stop):
        own, hidden = job.scratch + row * job.row, plan.hidden
        state = own + plan.state_at + layer * STATES * plan.units
        for n in range(0, hidden, LANES):
            x, r = (
                load_each(own + plan.x_terms_at + n, hidden, TERMS),
                load_each(own + plan.r_terms_at + n, hidden, TERMS),
            )
            store_each(state + n, plan.units, cell_step(x, r, load_each(state + n, plan.units, STATES))[0])
        _copy(own, state, hidden, 1.0)
        for index in range(STATES):
            target = job.next_h + (row * plan.parts + layer * STATES + index) * hidden
            _copy(target, state + index * plan.units, hidden, 1.0)


@inline
def _copy(target: int, source: int, size: int, factor: float) -> None:
    for n in range(0, size, LANES):
        store_some(target + n, load_some(source + n, size - n) * factor, size - n)


@routine
def _begin(plan: _Plan, job: _Step) -> None:
    """Fetch each token's vector and each parent's state."""
    for row in range(job.rows):
        own, parent = (
            job.scratch + row * job.row,
            row // job.hypotheses * job.candidates + load_integer(job.parents, row),
        )
        _copy(own, plan.table + load_integer(job.tokens, row) * plan.width, plan.width, math.sqrt(plan.width))
        for index in range(plan.parts):
            before = job.h + (parent * plan.parts + index) * plan.hidden
            _copy(own + plan.state_at + index * plan.units, before, plan.hidden, 1.0)


@inline
def _multiply_part(part: int, parts: int, matrix: tuple[int, ...], job: _Step, x: int, out: int, out_row: int) -> None:
    packed, bias, depth, columns = matrix
    first, stop = share(part, parts, columns, PANEL)
    panel = panels_at(0, depth, False)[2]
    for n in range(first, stop, _COLUMNS):
        panels, size = (packed + n // PANEL * panel, PANEL, panel), (job.rows, min(_COLUMNS, stop - n), depth)
        product((out + n, out_row), (bias + n, 0), (x, job.row, 1), panels, size, False)


@routine
def _multiply(plan: _Plan, job: _Step, number: int, x: int, out: int, out_row: int) -> None:
    at = plan.matrices + 8 * number
    matrix = load_integer(at, 0), load_integer(at, 1), load_integer(at, 2), load_integer(at, 3)
    # A few rows take as long as the weights take to arrive.
    parts = job.threads if max(job.rows, 4) * matrix[2] * matrix[3] > WORTH_THREADS else 1
    run_parts(_multiply_part, job.pool, parts, (matrix, job, x, out, out_row))


@inline
def _log_of_summed_exponentials(values: int, size: int) -> float:
    peaks, masses = broadcast(_LOWEST), broadcast(0.0)
    for n in range(0, size, LANES):
        peaks = max(peaks, load_some(values + n, size - n) + lanes_from(size - n) * _LOWEST)
    peak = largest_lane(peaks)
    for n in range(0, size, LANES):
        masses = masses + exp(load_some(values + n, size - n) + lanes_from(size - n) * _LOWEST - peak)
    return peak + np.log(sum_of_lanes(masses))


@inline
def _attend_part(part: int, parts: int, plan: _Plan, job: _Step) -> None:
    """Each context goes beside its layer's output."""
    (first, stop), width, places = share(part, parts, job.rows, 1), plan.width, job.places
    for row in range(first, stop):
        own, source = job.scratch + row * job.row, row // job.hypotheses * places
        query, scores = own + plan.query_at, own + plan.scores_at
        for place in range(places):
            key, total = job.keys + (source + place) * width, broadcast(0.0)
            for n in range(0, width, LANES):
                total = total + load_some(query + n, width - n) * load_some(key + n, width - n)
            store_one(scores + place, sum_of_lanes(total) / math.sqrt(width) + load_one(job.mask + source + place))
        divisor = _log_of_summed_exponentials(scores, places)
        for n in range(0, places, LANES):
            store(scores + n, exp(load(scores + n) - divisor))
        for n in range(0, width, LANES):
            total = broadcast(0.0)
            for place in range(places):
                total = total + load_some(job.values + (source + place) * width + n, width - n) * load_one(
                    scores + place
                )
            store_some(own + plan.hidden + n, total, width - n)


@routine
def _attend(plan: _Plan, job: _Step) -> None:
    run_parts(_attend_part, job.pool, min(job.threads, job.rows), (plan, job))


@routine
def _normalise(plan: _Plan, job: _Step) -> None:
    """Add any context to the projection, and take the layer norm in place."""
    width = plan.width
    for row in range(job.rows):
        own = job.scratch + row * job.row
        features, total, squares = own + plan.query_at, broadcast(0.0), broadcast(0.0)
        for n in range(0, width, LANES):
            values = load_some(features + n, width - n) + load_some(own + plan.hidden + n, width - n if job.keys else 0)
            store(features + n, values)
            total = total + values
        mean = sum_of_lanes(total) / width
        for n in range(0, width, LANES):
            store(features + n, load(features + n) - mean)
            squares = squares + load_some(features + n, width - n) * load_some(features + n, width - n)
        scale = 1 / math.sqrt(sum_of_lanes(squares) / width + _NORM_EPSILON)
        for n in range(0, width, LANES):
            gain, bias = load_some(plan.norm_weight + n, width - n), load_some(plan.norm_bias + n, width - n)
            store(features + n, load(features + n) * scale * gain + bias)


@inline
def _log_softmax_part(part: int, parts: int, plan: _Plan, job: _Step) -> None:
    (first, stop), size = share(part, parts, job.rows, 1), plan.vocabulary
    for logits in range(job.log_probs + first * size, job.log_probs + stop * size, size):
        divisor = _log_of_summed_exponentials(logits, size)
        for n in range(0, size, LANES):
            store_some(logits + n, load_some(logits + n, size - n) - divisor, size - n)


@routine
def _log_softmax(plan: _Plan, job: _Step) -> None:
    run_parts(_log_softmax_part, job.pool, min(job.threads, job.rows), (plan, job))
