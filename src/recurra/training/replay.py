"""A function of tensors, replayed as CUDA graphs: a small network's step is mostly the launching of its kernels."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

# Each graph holds memory of its own. Past this many shapes, the new ones run as usual.
_MOST_GRAPHS = 128


class _Recording(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    result: Any


class Graphs:
    """What `Replayed` needs of CUDA. Its graphs run one at a time, so they share their working memory."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def rehearse(self, function: Callable[[], Any]) -> tuple[Any, bool]:
        """Run `function`, and tell whether the host had to wait for the device, which no graph can do."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = function()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return result, any("called a synchronizing" in str(warning.message) for warning in caught)

    def record(self, function: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        """Run `function` as a graph. Replaying that reads the same memory and fills the same result."""
        graph = torch.cuda.CUDAGraph()
        # NCCL has a thread of its own that calls CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = function()
        graph.replay()
        return result, graph.replay


class Replayed:
    """Arguments of a new shape run as usual, which loads their kernels. The next of that shape are recorded.

    A result is good until the next call, and may be passed to it.
    """

    def __init__(self) -> None:
        self._graphs = Graphs()
        self._rehearsed: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        leaves, layout = tree_flatten(arguments)
        shape = str(layout), *((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if recording := self._recordings.get(shape):
            for place, tensor in zip(recording.inputs, _tensors(leaves), strict=True):
                place.copy_(tensor)
            recording.replay()
            return recording.result
        if shape in self._rehearsed and len(self._recordings) < _MOST_GRAPHS:
            places = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            result, replay = self._graphs.record(lambda: function(*tree_unflatten(places, layout)))
            self._recordings[shape] = _Recording(_tensors(places), replay, result)
            return result
        result, waited = self._graphs.rehearse(lambda: function(*arguments))
        if not waited:
            self._rehearsed.add(shape)
        return result


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
