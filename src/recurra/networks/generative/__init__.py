"""Sequences out: an optional encoder, then the decoder and its tied output layer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from recurra.architecture import DecoderArchitecture, ImageEncoderLayout, TextEncoderLayout
from recurra.kernels import kept
from recurra.kernels.eager import cpu_kernels, is_eager
from recurra.networks.generative.decoder import Decoded, Decoder
from recurra.networks.generative.encoders import ImageEncoder, TextEncoder
from recurra.networks.generative.parts import TiedEmbedding, dropped, states_of
from recurra.nn import wide

Batch = Mapping[str, Tensor]


class GenerativeNetwork(torch.nn.Module):
    """The state's `h` is [batch, hypotheses, layers * states, hidden]; a source's hypotheses share the rest of it.

    A batch has `teacher`, [batch, time, 2], which is each step's token and the target that follows it, with
    `teacher.lengths`; and the encoder's `source` or `image`.
    """

    def __init__(self, architecture: DecoderArchitecture) -> None:
        super().__init__()
        self.architecture, layout = architecture, architecture.encoder
        self.embedding = TiedEmbedding(architecture.vocabulary, architecture.embedding_size, architecture.token_dropout)
        self.encoder: TextEncoder | ImageEncoder | None = None
        if isinstance(layout, TextEncoderLayout):
            self.encoder = TextEncoder(architecture, layout)
        elif layout is not None:
            self.encoder = ImageEncoder(architecture, layout)
        self.decoder = Decoder(architecture)
        self._stepped = (self.embedding, *self.decoder.modules())  # walking them takes as long as a small step

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The targets' `log_probs`. A language model goes on from the batch's `h`, if any, and returns its own, with
        the distribution that it gave each row's last target, as `following`."""
        decoded = self._read(batch, {"h": batch["h"]} if "h" in batch else self.start(batch))
        features, targets, table = decoded.features, _targets(batch), self.embedding
        outputs = {"log_probs": table.log_probabilities(features, targets)}
        if decoded.attention is not None:
            outputs["attention"] = decoded.attention
        if self.encoder is None:
            last = (batch["teacher.lengths"] - 1).clamp(min=0)[:, None, None].expand(-1, 1, features.shape[2])
            outputs |= {"h": decoded.state[:, None], "following": table.distribution(features.gather(1, last)[:, 0])}
        return outputs

    def loss(self, batch: Batch, h: Tensor | None, smoothing: float) -> tuple[Tensor, Tensor]:
        """The summed loss of the real targets, from the state `h` if there is one, and the state after them."""
        decoded, table = self._read(batch, self.start(batch) if h is None else {"h": h}), self.embedding
        features, targets = decoded.features.flatten(0, 1), _targets(batch).flatten()
        return wide.softmax_loss(features, table.weight, table.bias, targets, smoothing), decoded.state[:, None]

    def start(self, batch: Batch) -> dict[str, Tensor]:
        if self.encoder is not None:
            return self.encoder(batch, self.embedding)
        parts = self.architecture.layers * states_of(self.architecture.cell)
        return {
            "h": self.embedding.weight.new_zeros(batch["teacher"].shape[0], 1, parts, self.architecture.hidden_size)
        }

    def step(self, batch: Batch, state: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Extend each hypothesis in `parents` by its token in `tokens`, both [batch, hypotheses]."""
        tokens, h = batch["tokens"], state["h"]
        if is_eager(tokens, h) and not (self.training or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
            weights = [weight for module in self._stepped for weight in module._parameters.values()]
            if packed := kept.keep(weights, "decoder", self._pack):
                log_probs, h = packed.step(tokens, batch["parents"], state)
                return {"log_probs": log_probs}, {**state, "h": h}
        h = h.gather(1, batch["parents"][:, :, None, None].expand(-1, -1, *h.shape[2:]))
        decoded = self.decoder(self.embedding(tokens.reshape(-1, 1)), None, h.flatten(0, 1), state)
        log_probs = self.embedding.distribution(decoded.features[:, 0]).view(*tokens.shape, -1)
        return {"log_probs": log_probs}, {**state, "h": decoded.state.reshape(h.shape)}

    def example_batch(self, rows: int, steps: int) -> dict[str, Tensor]:
        """All that `forward`, `start` and `step` take. For `step`, the steps are hypotheses."""
        layout, size = self.architecture.encoder, self.architecture.vocabulary
        batch = {
            "teacher": torch.randint(size, (rows, steps, 2), dtype=torch.int32),
            "teacher.lengths": torch.randint(1, steps + 1, (rows,)),
            "tokens": torch.randint(size, (rows, steps)),
            "parents": torch.zeros(rows, steps, dtype=torch.int64),
        }
        if isinstance(layout, TextEncoderLayout):
            source = torch.randint(size + layout.ngrams, (rows, steps + 2, layout.slots), dtype=torch.int32)
            source[..., 0] %= size
            lengths = torch.randint(steps + 3, (rows,))
            real = torch.arange(steps + 2) < lengths[:, None]
            return batch | {"source": source * real[..., None], "source.lengths": lengths}
        if isinstance(layout, ImageEncoderLayout):
            return batch | {"image": torch.randint(256, (rows, layout.side, layout.side, 3), dtype=torch.uint8)}
        return batch | {"h": 0.1 * torch.randn_like(self.start(batch)["h"])}

    def _pack(self) -> Any:
        decoder: Any = self.decoder
        table, project, norm, *queries = (
            (part.weight, part.bias) for part in (self.embedding, decoder.project, decoder.norm, *decoder.queries)
        )
        layers = [layer.current_weights() for layer in decoder.layers]
        return cpu_kernels("decoding").PackedDecoder(decoder.layers[0].cell, table, layers, queries, project, norm)

    def _read(self, batch: Batch, state: Batch) -> Decoded:
        steps = dropped(self.embedding(batch["teacher"][..., 0]), self.architecture.dropout, self.training)
        return self.decoder(steps, batch["teacher.lengths"], state["h"][:, 0], state)


def _targets(batch: Batch) -> Tensor:
    """-1 at the padding."""
    targets = batch["teacher"][..., 1].long()
    real = torch.arange(targets.shape[1], device=targets.device) < batch["teacher.lengths"][:, None]
    return torch.where(real, targets, -1)


def build(architecture: DecoderArchitecture) -> GenerativeNetwork:
    return GenerativeNetwork(architecture)
