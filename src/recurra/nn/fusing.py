"""A recurrent layer together with its pooling, and with its embedding where a step is one id, as one CPU kernel."""

import torch
from torch import Tensor

from recurra.kernels.arguments import Layer
from recurra.kernels.eager import cpu_kernels, is_eager, is_untransformed
from recurra.nn.layers import Recurrent

_IDS = (torch.int32, torch.int64)


def read_fused(layer: Recurrent, source: Tensor, ids: Tensor | None, lengths: Tensor, peak: bool) -> Tensor | None:
    """Each feature's peak or last value, [batch, directions * hidden], or None where the kernel cannot serve.

    `source` is the input, [batch, time, features]. With `ids` of [batch, time, 1] it is an embedding's table, whose row
    0 counts as zeros and whose gradient is sparse.
    """
    if not (is_eager(source, ids, lengths) and source.is_cpu and source.dtype == torch.float32 and is_untransformed()):
        return None
    if layer.num_layers > 1 or layer.proj_size or layer.backend not in ("auto", "numba"):
        return None
    shape = (source if ids is None else ids).shape
    if (
        len(shape) != 3
        or not shape[1]
        or (ids is not None and not (shape[2] == 1 and ids.dtype in _IDS and ids.is_cpu))
    ):
        return None
    if lengths.shape != (shape[0],) or lengths.dtype != torch.int64 or not lengths.is_cpu:
        return None
    weights, kernels = layer.current_weights(), cpu_kernels("reading")
    if not layer.training and not torch.is_grad_enabled():
        return kernels.read_kept(layer.cell, 1 + layer.bidirectional, weights, source, ids, lengths, peak)
    if not is_eager(*weights):
        return None
    mask = layer.recurrent_mask(source, shape[0])
    arguments = Layer(source, weights, None, None, lengths, mask, layer.cell, bool(layer.bidirectional), True)
    return kernels.read(arguments, ids, peak)
