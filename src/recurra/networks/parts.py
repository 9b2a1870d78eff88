"""The parts that networks share: ways into a sequence of vectors, and the recurrent stack that reads one."""

from typing import Any

import torch
from torch import Tensor

from recurra.architecture import Architecture, FrameLayout
from recurra.kernels.eager import is_eager
from recurra.nn.embedding import StepEmbedding
from recurra.nn.fusing import read_fused
from recurra.nn.layers import GRU, LSTM, RNN, Recurrent
from recurra.nn.masks import dropout_mask
from recurra.nn.pooling import Pooling
from recurra.nn.wide import Linear

LAYERS = {"rnn": RNN, "lstm": LSTM, "gru": GRU}


def recurrent_stack(architecture: Any, *, bidirectional: bool) -> Recurrent:
    """The layers that any shape's architecture names, over steps as wide as its embedding."""
    return LAYERS[architecture.cell](
        architecture.embedding_size,
        architecture.hidden_size,
        num_layers=architecture.layers,
        batch_first=True,
        bidirectional=bidirectional,
        dropout=architecture.dropout if architecture.layers > 1 else 0.0,
        recurrent_dropout=architecture.recurrent_dropout,
    )


class FrameEmbedding(torch.nn.Module):
    """Windows of frames as vectors. Local shapes become easy to see, and a stride shortens a long sequence."""

    def __init__(self, layout: FrameLayout, width: int) -> None:
        super().__init__()
        self.window, self.stride = layout.window, layout.stride
        self.project = Linear(layout.width * layout.window, width)

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # Past a row's end there are zeros, whether from this padding or the batch's, so batch mates do not matter.
        before = (self.window - self.stride) // 2
        padded = torch.nn.functional.pad(frames, (0, 0, before, self.window - 1 - before))
        windows = padded.unfold(1, self.window, self.stride).flatten(2)
        return torch.relu(self.project(windows)), (lengths + self.stride - 1) // self.stride


class SparseLinear(torch.nn.Module):
    """A linear layer over rows that are given as ids and values, both [batch, entries] and padded with zeros."""

    def __init__(self, width: int, outputs: int, std: float = 0.0) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(
            torch.empty(width, outputs).normal_(std=std) if std else torch.zeros(width, outputs)
        )
        self.bias = torch.nn.Parameter(torch.zeros(outputs))

    def forward(self, ids: Tensor, values: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(ids, self.weight, per_sample_weights=values, mode="sum") + self.bias


class Reader(torch.nn.Module):
    """A sequence of vectors, through the recurrent stack and the pooling, to one vector."""

    def __init__(self, architecture: Architecture, max_length: int | None) -> None:
        super().__init__()
        self.dropout = architecture.dropout
        self.recurrent = recurrent_stack(architecture, bidirectional=architecture.bidirectional)
        self.pooling = Pooling(
            architecture.pooling,
            architecture.hidden_size,
            bidirectional=architecture.bidirectional,
            merge=architecture.merge,
            max_length=max_length,
        )

    def forward(self, steps: Tensor, lengths: Tensor, embedding: StepEmbedding | None = None) -> Tensor:
        """`steps` are vectors or, with an `embedding`, its ids of [batch, time, ids a step]."""
        dropping = self.training and self.dropout
        if embedding is not None:
            if not dropping and embedding.sparse and is_eager(steps) and steps.shape[-1] == 1:
                pooled = self._fused(embedding.weight, embedding.drop(steps), lengths)
                if pooled is not None:
                    return pooled
            steps = embedding(steps)
        if dropping:
            # One mask a row for all of its steps: far fewer random numbers to draw.
            steps = steps * dropout_mask((len(steps), 1, steps.shape[2]), self.dropout, steps)
        if (pooled := self._fused(steps, None, lengths)) is not None:
            return pooled
        outputs, state = self.recurrent(steps, lengths=lengths)
        if self.pooling.kind != "last":
            return self.pooling(outputs, lengths)
        # The same as pooling the outputs, without a gradient for every step.
        h = state[0] if isinstance(state, tuple) else state
        return self.pooling.merge(torch.cat([h[-2], h[-1]], dim=1)) if self.recurrent.bidirectional else h[-1]

    def _fused(self, source: Tensor, ids: Tensor | None, lengths: Tensor) -> Tensor | None:
        pooling = self.pooling
        if pooling.kind != "last" and (pooling.kind != "max" or pooling.sums_directions):
            return None
        pooled = read_fused(self.recurrent, source, ids, lengths, pooling.kind == "max")
        return None if pooled is None else pooling.merge(pooled)
