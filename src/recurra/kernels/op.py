"""One recurrent layer, both directions, as the custom op `torch.ops.recurra.layer`.

`layer` returns the output, the final h and, for an LSTM, the final c. When a gradient is wanted it becomes
`layer_forward`, which also returns what the back end saved, and `layer_backward`.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from recurra.kernels import reference
from recurra.kernels.arguments import Layer, check_layer
from recurra.kernels.cells import CELLS
from recurra.kernels.checks import check_tensor
from recurra.kernels.eager import is_eager

# A back end is a module with `forward`, `backward` and `saved_size`, imported on first use.
_BACKENDS = {"cpu": "recurra.kernels.cpu.layer", "cuda": "recurra.kernels.gpu.layer"}
_LAYER = (
    "Tensor x, Tensor[] weights, Tensor? h, Tensor? c, Tensor? lengths, Tensor? mask, "
    "str cell, bool bidirectional, bool batch_first"
)

# `torch.library.custom_op` would import the whole compiler, which takes most of a second.
_library = torch.library.Library("recurra", "FRAGMENT")
_library.define(f"layer({_LAYER}) -> Tensor[]")
_library.define(f"layer_forward({_LAYER}) -> Tensor[]")
_library.define(
    f"layer_backward(Tensor saved, Tensor? d_output, Tensor? d_h, Tensor? d_c, bool need_x, {_LAYER}) -> Tensor[]"
)
_layer = torch.ops.recurra.layer.default
_layer_forward = torch.ops.recurra.layer_forward.default
_layer_backward = torch.ops.recurra.layer_backward.default


def run(layer: Layer) -> list[Tensor]:
    """Like `reference.run`, on the fused back end of the tensors' device."""
    # The dispatcher is a third of a small call.
    if not is_eager(layer.x, layer.h, layer.c, layer.lengths, layer.mask, *layer.weights):
        return _layer(*layer)
    return _differentiate(layer, True) or _forward(layer, False)


@cache
def _backend(device: torch.device) -> Any:
    return import_module(_BACKENDS[device.type])


def _forward(layer: Layer, save: bool) -> list[Tensor]:
    check_layer(layer)
    return _backend(layer.x.device).forward(layer, save)


def _backward(
    layer: Layer, saved: Tensor, d_output: Tensor | None, d_h: Tensor | None, d_c: Tensor | None, need_x: bool
) -> list[Tensor]:
    check_layer(layer)
    x, backend = layer.x, _backend(layer.x.device)
    check_tensor("saved", saved, (backend.saved_size(layer),), x.dtype, x.device)
    check_tensor("d_output", d_output, layer.output_shape, x.dtype, x.device)
    if d_h is not None or d_c is not None:
        check_tensor("d_h", d_h, layer.state_shape, x.dtype, x.device)
        check_tensor("d_c", d_c, layer.state_shape, x.dtype, x.device)
    return backend.backward(layer, saved, d_output, d_h, d_c, need_x)


def _fake_forward(layer: Layer, save: bool) -> list[Tensor]:
    shapes = [layer.output_shape, *[layer.state_shape] * CELLS[layer.cell].states]
    saved = [layer.x.new_empty(_backend(layer.x.device).saved_size(layer))] if save else []
    return [*map(layer.x.new_empty, shapes), *saved]


def _fake_backward(layer: Layer, saved: Tensor, d_output: Any, d_h: Any, d_c: Any, need_x: bool) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in _differentiated(layer, need_x) if tensor is not None]


def _differentiated(layer: Layer, need_x: bool) -> list[Tensor | None]:
    """`layer_backward` returns a gradient for each of these that is not None."""
    return [layer.x if need_x else None, layer.h, layer.c, *layer.weights]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Layer, bool], *tensors: Tensor | None) -> tuple[Tensor, ...]:
        layer, eager = call
        *results, saved = _forward(layer, True) if eager else _layer_forward(*layer)
        ctx.save_for_backward(saved, layer.lengths, layer.mask, *tensors)
        ctx.options = layer.cell, layer.bidirectional, layer.batch_first
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, lengths, mask, x, h, c, *weights = ctx.saved_tensors
        layer = Layer(x, weights, h, c, lengths, mask, *ctx.options)
        need_x = ctx.needs_input_grad[1]
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(layer, d_results)
        d_output, d_h, d_c = (*d_results, None)[:3]
        args = saved, d_output, d_h, d_c, need_x
        gradients = iter(_backward(layer, *args) if is_eager(saved, *d_results) else _layer_backward(*args, *layer))
        return None, *(None if tensor is None else next(gradients) for tensor in _differentiated(layer, need_x))


def _differentiable_gradients(layer: Layer, d_results: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The backward pass under `create_graph=True`, by way of the reference loop."""
    # Fresh views keep the derivatives partial when one input is, or was computed from, another.
    inputs: list[Any] = [None if tensor is None else tensor.view_as(tensor) for tensor in _differentiated(layer, True)]
    results = reference.run(layer._replace(x=inputs[0], h=inputs[1], c=inputs[2], weights=inputs[3:]))
    wanted = [tensor is not None and tensor.requires_grad for tensor in inputs]
    gradients = iter(
        torch.autograd.grad(
            results,
            [tensor for tensor, want in zip(inputs, wanted, strict=True) if want],
            [torch.zeros_like(result) if d is None else d for result, d in zip(results, d_results, strict=True)],
            create_graph=True,
            allow_unused=True,
        )
    )
    return [next(gradients) if want else None for want in wanted]


def _differentiate(layer: Layer, eager: bool) -> list[Tensor] | None:
    """Run the layer under autograd, unless no gradient is wanted."""
    if torch.is_grad_enabled():
        tensors = _differentiated(layer, True)
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return list(_Differentiable.apply((layer, eager), *tensors))
    return None


def _autograd(*args: Any) -> list[Tensor]:
    if results := _differentiate(Layer(*args), False):
        return results
    with torch._C._AutoDispatchBelowAutograd():
        return _layer(*args)


def _implementations(forward: Any, backward: Any) -> dict[str, Any]:
    return {
        "layer": lambda *args: forward(Layer(*args), False),
        "layer_forward": lambda *args: forward(Layer(*args), True),
        "layer_backward": lambda *args: backward(Layer(*args[5:]), *args[:5]),
    }


_library.impl("layer", _autograd, "Autograd")
for _name, _real in _implementations(_forward, _backward).items():
    for _device in _BACKENDS:
        _library.impl(_name, _real, _device.upper())
for _name, _fake in _implementations(_fake_forward, _fake_backward).items():
    torch.library.register_fake(f"recurra::{_name}", _fake, lib=_library)
