"""A recurrent layer together with its pooling, and with its embedding where a step is one id, as one CPU kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recurra.kernels.arguments import Layer
from recurra.kernels.eager import cpu_kernels, is_eager, is_untransformed
from recurra.nn.layers import Recurrent


def read_fused(
    layer: Recurrent, source: Tensor, ids: Tensor | None, lengths: Tensor, peak: bool, head: Sequence[Tensor] = ()
) -> Tensor | None:
    """Each feature's peak or last value, [batch, directions * hidden], or None where the kernel cannot serve.

    `source` is the input, [batch, time, features]. With `ids` of [batch, time, 1] it is an embedding's table, whose row
    0 counts as zeros and whose gradient is sparse. In evaluation without gradients, a `head`, which is the weight and
    bias of a dense layer, may follow.
    """
    if not (is_eager(source, ids, lengths) and source.is_cpu and source.dtype is torch.float32 and is_untransformed()):
        return None
    if layer.num_layers > 1 or layer.proj_size or layer.backend not in ("auto", "numba"):
        return None
    if lengths.dtype is not torch.int64 or (ids is not None and ids.shape[-1] != 1):
        return None
    weights, kernels = layer.current_weights(), cpu_kernels("reading")
    if not layer.training and not torch.is_grad_enabled():
        return kernels.read_kept(layer.cell, 1 + layer.bidirectional, weights, source, ids, lengths, peak, head)
    if head or not is_eager(*weights):
        return None
    mask = layer.recurrent_mask(source, len(lengths))
    arguments = Layer(source, weights, None, None, lengths, mask, layer.cell, bool(layer.bidirectional), True)
    return kernels.read(arguments, ids, peak)
