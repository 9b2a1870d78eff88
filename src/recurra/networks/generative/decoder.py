"""The recurrent decoder that language models, translation and captions share."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.architecture import DecoderArchitecture
from recurra.networks.generative.parts import dropped, states_of
from recurra.networks.parts import LAYERS
from recurra.nn.wide import Linear


class Decoded(NamedTuple):
    features: Tensor  # [rows, time, embedding], which the tied output layer reads
    state: Tensor  # [rows, layers * states, hidden]
    attention: Tensor | None  # the last layer's, [batch, hypotheses * time, source steps]


class Decoder(torch.nn.Module):
    """With attention, each layer looks at the source and the next reads what it found.

    A context is never fed back into its own layer, so a layer's whole time loop is one fused call.
    """

    def __init__(self, architecture: DecoderArchitecture) -> None:
        super().__init__()
        width, hidden = architecture.embedding_size, architecture.hidden_size
        self.dropout, self.states = architecture.dropout, states_of(architecture.cell)
        joined = hidden + width * architecture.attention
        self.layers = torch.nn.ModuleList(
            LAYERS[architecture.cell](size, hidden, batch_first=True, recurrent_dropout=architecture.recurrent_dropout)
            for size in [width, *[joined] * (architecture.layers - 1)]
        )
        self.queries = torch.nn.ModuleList(Linear(hidden, width) for _ in self.layers if architecture.attention)
        self.project = Linear(joined, width)
        self.norm = torch.nn.LayerNorm(width)

    def forward(self, x: Tensor, lengths: Tensor | None, state: Tensor, source: Mapping[str, Tensor]) -> Decoded:
        """The rows of `x` are each source's hypotheses, side by side."""
        before = state.transpose(0, 1)[:, None].contiguous().unbind()
        after: list[Tensor] = []
        context = attention = None
        queries = list(self.queries)
        for index, layer in enumerate(self.layers):
            x, final = layer(x, before[index] if self.states == 1 else before[2 * index : 2 * index + 2], lengths)
            after += [final] if self.states == 1 else final
            x = dropped(x, self.dropout, self.training)
            if queries:
                context, attention = _attend(queries[index](x), source)
                x = torch.cat([x, context], dim=2)
        features = self.project(x).float()
        # The context holds the source's own embeddings, so by this path a name is copied.
        features = self.norm(features if context is None else features + context)
        return Decoded(features, torch.cat(after).transpose(0, 1), attention)


def _attend(queries: Tensor, source: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    keys = source["keys"]
    # These products are small: converting them to bfloat16 would cost more than it saves.
    with torch.autocast(keys.device.type, enabled=False):
        grouped = queries.float().reshape(keys.shape[0], -1, keys.shape[2])
        weights = torch.baddbmm(source["mask"], grouped, keys.transpose(1, 2), alpha=keys.shape[2] ** -0.5).softmax(2)
        return torch.bmm(weights, source["values"]).reshape(queries.shape), weights
