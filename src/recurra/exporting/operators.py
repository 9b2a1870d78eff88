"""ONNX for the torch operations that the exporter does not know, or would write as a loop."""

from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import FLOAT, INT32, INT64
from onnxscript import opset18 as op

import recurra.kernels.op  # noqa: F401  (which defines the custom op)

OPSET = 18
# ONNX's operator, where each of its gates stands in torch's order, and its attributes.
_CELLS: dict[str, tuple[Any, list[int], dict[str, int]]] = {
    "lstm": (op.LSTM, [0, 3, 1, 2], {}),
    "gru": (op.GRU, [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": (op.RNN, [0], {}),
}


def _layer(
    x: FLOAT,
    weights: Sequence[FLOAT],
    h: FLOAT | None,
    c: FLOAT | None,
    lengths: INT64 | None,
    mask: FLOAT | None,
    cell: str,
    bidirectional: bool,
    batch_first: bool,
) -> list[FLOAT]:
    """A `kernels.arguments.Layer` as networks use it in eval mode: batch first, with biases and without a mask."""
    assert batch_first and mask is None
    operator, order, attributes = _CELLS[cell]
    directions, hidden = 1 + bidirectional, weights[1].shape[1]
    rows = [gate * hidden + unit for gate in order for unit in range(hidden)]
    w_ih, w_hh, b_ih, b_hh = (
        op.Gather(op.Concat(*(op.Unsqueeze(weight, [0]) for weight in weights[place::4]), axis=0), rows, axis=1)
        for place in range(4)
    )
    initial = [h, c] if cell == "lstm" else [h]
    output, *final = operator(
        op.Transpose(x, perm=[1, 0, 2]),  # ONNX Runtime takes only time-major input
        w_ih,
        w_hh,
        op.Concat(b_ih, b_hh, axis=1),
        None if lengths is None else op.Cast(op.Max(lengths, 1), to=INT32.dtype),
        *initial,
        hidden_size=hidden,
        direction="bidirectional" if bidirectional else "forward",
        **attributes,
    )
    output = op.Reshape(op.Transpose(output, perm=[2, 0, 1, 3]), [0, 0, directions * hidden])
    if lengths is None:
        return [output, *final]
    # ONNX does not say what becomes of an empty row. So it takes one step, which is undone here.
    real = op.Unsqueeze(op.Greater(lengths, 0), [1])
    final = [op.Where(real, last, 0.0 if first is None else first) for first, last in zip(initial, final, strict=True)]
    return [op.Mul(output, op.Unsqueeze(op.Cast(real, to=FLOAT.dtype), [2])), *final]


def _weighted_sum(
    weight: FLOAT,
    indices: INT64,
    offsets: INT64,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: FLOAT | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[FLOAT, INT64, INT64, INT64]:
    """`embedding_bag` as `SparseLinear` calls it, with bags of one size. Only gradients need the last three results."""
    by_bag = op.Concat(op.Shape(offsets), op.Constant(value_ints=[-1]), axis=0)
    values = op.Unsqueeze(op.Reshape(per_sample_weights, by_bag), [1])
    sums = op.Squeeze(op.MatMul(values, op.Gather(weight, op.Reshape(indices, by_bag))), [1])
    return sums, op.Identity(offsets), op.Identity(offsets), op.Identity(offsets)


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.recurra.layer.default: _layer,
    torch.ops.aten.embedding_bag.padding_idx: _weighted_sum,
}
