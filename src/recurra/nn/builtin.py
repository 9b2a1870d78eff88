"""A whole stack on torch's own recurrent functions, which on CUDA are cuDNN's."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def run_builtin(
    stack: torch.nn.RNNBase,
    x: Tensor,
    weights: list[Tensor],
    state: list[Tensor],
    lengths: Tensor | None,
    batch_first: bool,
) -> tuple[Tensor, list[Tensor]]:
    function = getattr(torch, stack.mode.lower())
    # cuDNN has a backward pass only in training mode, so evaluation turns off the dropout instead.
    training = stack.training or torch.is_grad_enabled()
    options = (stack.bias, stack.num_layers, stack.dropout * stack.training, training, stack.bidirectional)
    if lengths is None:
        output, *final = function(x, state if len(state) > 1 else state[0], weights, *options, batch_first)
        return output, final

    # torch packs no empty row, so such a row takes one step of zeros, which is then undone.
    empty = (lengths == 0).to(x.device)
    empty_rows = empty[:, None, None] if batch_first else empty[:, None]
    packed = pack_padded_sequence(x.masked_fill(empty_rows, 0), lengths.cpu().clamp(min=1), batch_first, False)
    ordered = [part[:, packed.sorted_indices] for part in state]
    data, *final = function(
        packed.data, packed.batch_sizes, ordered if len(state) > 1 else ordered[0], weights, *options
    )
    output, _ = pad_packed_sequence(packed._replace(data=data), batch_first, total_length=x.shape[int(batch_first)])
    final = [
        torch.where(empty[:, None], before, after[:, packed.unsorted_indices])
        for before, after in zip(state, final, strict=True)
    ]
    return output.masked_fill(empty_rows, 0), final
