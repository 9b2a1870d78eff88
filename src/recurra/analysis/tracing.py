"""A module's graph, found by following tensors through one run of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from recurra.analysis.watching import watched
from recurra.nn.pooling import Pooling

_SINGLE_LAYERS = Pooling | torch.nn.MultiheadAttention


@dataclass
class Node:
    role: Literal["input", "layer", "join", "output"]
    name: str  # a layer's path, or the function that joins tensors
    kind: str
    sources: list[int]  # earlier nodes
    shape: list[int]
    weights: list[Tensor] = field(default_factory=list)


def trace_graph(
    module: torch.nn.Module,
    inputs: Sequence[Any],
    named: Mapping[str, Any],
    names: Mapping[str, Tensor],
    is_whole: Callable[[str], bool],
) -> list[Node]:
    """The inputs are the tensors in `names`. `is_whole` tells by its path if a module counts as one layer."""
    with watched(module) as hooks:
        tracer = _Tracer(module)
        for name, tensor in names.items():
            tracer.add(Node("input", name, "input", [], []), tensor)
        for path, layer in _layers(module, is_whole):
            hooks.enter_context(layer.register_forward_pre_hook(tracer.enter))
            hooks.enter_context(layer.register_forward_hook(partial(tracer.leave, path), with_kwargs=True))
        with tracer:
            result = module(*inputs, **named)
    for name, tensor in named_tensors(result, "output"):
        if sources := tracer.sources(tensor):
            tracer.nodes.append(Node("output", name, "output", sources, list(tensor.shape)))
    return tracer.nodes


def named_tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors in any nesting of dicts, lists and tuples."""
    if isinstance(value, Tensor | PackedSequence):
        yield name, value.data if isinstance(value, PackedSequence) else value
    elif isinstance(value, Mapping):
        for key, entry in value.items():
            yield from named_tensors(entry, str(key))
    elif isinstance(value, list | tuple):
        keys = getattr(value, "_fields", [f"{name} {index}" for index in range(len(value))])
        for key, entry in zip(keys, value, strict=True):
            yield from named_tensors(entry, key)


def _layers(module: torch.nn.Module, is_whole: Callable[[str], bool]) -> Iterator[tuple[str, torch.nn.Module]]:
    """The modules that count as one layer, each once."""
    whole: list[str] = []
    for path, part in module.named_modules():
        if any(path.startswith(f"{above}.") or not above for above in whole):
            continue
        children = [name for name, _ in part.named_children() if name != "parametrizations"]
        is_list = isinstance(part, torch.nn.ModuleList | torch.nn.ModuleDict)
        if not is_list and (not children or is_whole(path) or isinstance(part, _SINGLE_LAYERS)):
            whole.append(path)
            yield path, part


class _Tracer(TorchFunctionMode):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self._origins: dict[int, tuple[int, Tensor]] = {}  # the tensor is held, so that its id is not used again
        self._paths = {id(weight): path for path, weight in module.named_parameters()}
        self._inside = 0

    def add(self, node: Node, result: Any) -> None:
        node.shape = next((list(tensor.shape) for _, tensor in named_tensors(result, "")), [])
        self.nodes.append(node)
        self._mark(result, len(self.nodes) - 1)

    def sources(self, value: Any) -> list[int]:
        known = (self._origins.get(id(tensor)) for _, tensor in named_tensors(value, ""))
        return list(dict.fromkeys(origin[0] for origin in known if origin))

    def enter(self, layer: torch.nn.Module, arguments: tuple) -> None:
        self._inside += 1

    def leave(self, path: str, layer: torch.nn.Module, arguments: tuple, keywords: dict, result: Any) -> None:
        if self._inside == 1:
            node = Node("layer", path or "(the module)", _kind(layer), self.sources([arguments, keywords]), [])
            node.weights = list(layer.parameters())
            self.add(node, result)
        self._inside -= 1

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **kwargs or {}), function.__name__.strip("_")
        changed = args[0] if name == "setitem" else result
        takes_only_the_type = name.startswith("new_") or name.endswith("_like")
        if self._inside or takes_only_the_type or not any(named_tensors(changed, "")):
            return result
        given = [tensor for _, tensor in named_tensors(args[:1] if name.endswith("_as") else [args, kwargs], "")]
        sources, weights = self.sources(given), [tensor for tensor in given if id(tensor) in self._paths]
        # Indexes and masks ride along with the numbers that they pick from.
        numbers = self.sources([tensor for tensor in given if tensor.is_floating_point()]) or sources
        if weights:  # used outside of a layer, as a tied output layer uses the embedding's
            path = self._paths[id(weights[0])].removesuffix(".weight")
            kind = "weights" if not sources else "lookup" if name == "getitem" else name
            self.add(Node("layer", path, kind, sources, [], weights), changed)
        elif len(numbers) > 1:
            self.add(Node("join", name, "join", numbers, []), changed)
        elif numbers:
            self._mark(changed, numbers[0])
        return result

    def _mark(self, value: Any, node: int) -> None:
        self._origins |= {id(tensor): (node, tensor) for _, tensor in named_tensors(value, "")}


def _kind(layer: torch.nn.Module) -> str:
    name = type(layer).__name__
    if isinstance(layer, torch.nn.RNNBase):
        return (
            f"{layer.num_layers} x " * (layer.num_layers > 1)
            + f"{'Bi' * layer.bidirectional}{name} {layer.hidden_size}"
        )
    return f"{name} ({layer.kind})" if isinstance(layer, Pooling) else name
