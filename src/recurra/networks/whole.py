"""Many to one: each sequence is read into a vector, and the vectors and the fields give every target's outputs."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from recurra.architecture import Architecture
from recurra.networks.parts import FrameEmbedding, Reader, SparseLinear
from recurra.nn.embedding import StepEmbedding
from recurra.nn.fusing import read_fused
from recurra.nn.masks import dropout_mask
from recurra.nn.wide import Linear

Batch = Mapping[str, Tensor]
Embedded = list[tuple[Tensor, Tensor]]  # each sequence's vectors and lengths


class WholeNetwork(torch.nn.Module):
    def __init__(self, architecture: Architecture, embedding_std: float = 0.0) -> None:
        super().__init__()
        self.architecture = architecture
        self.texts, self.dropout, width = architecture.texts, architecture.dropout, architecture.embedding_size
        if architecture.texts:
            self.embedding = StepEmbedding(
                architecture.table_size,
                width,
                std=embedding_std,
                dropout=architecture.token_dropout,
                ngram_dropout=architecture.ngram_dropout,
            )
        self.frames = torch.nn.ModuleList(FrameEmbedding(layout, width) for layout in architecture.frames)
        strides = [1] * architecture.texts + [layout.stride for layout in architecture.frames]
        longest = architecture.max_length
        readers = [Reader(architecture, longest and math.ceil(longest / stride)) for stride in strides]
        self.readers = torch.nn.ModuleList(readers)
        joined = sum(reader.pooling.output_size for reader in readers)
        self.fields = self.mix = None
        if architecture.field_width:
            # Through a hidden layer, so that a field can change what a sequence means.
            hidden = 2 * architecture.hidden_size
            self.fields = SparseLinear(architecture.field_width, hidden, std=0.3)
            self.mix = Linear(joined, hidden, bias=False) if joined else None
            joined += hidden
        self.head = Linear(joined, architecture.output_width)
        self.linear = SparseLinear(architecture.linear_width, architecture.output_width).requires_grad_(False)
        one_text = architecture.texts == 1 and not architecture.frames and not architecture.field_width
        self._plain = one_text and architecture.pooling in ("last", "max") and architecture.merge == "concat"
        self._peak = architecture.pooling == "max"

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Raw outputs of the network and, if the batch has its features, of the linear model."""
        logits = self._read_quickly(batch) if self._plain and not self.training else None
        outputs = {"network": self.read(None, batch) if logits is None else logits}
        if "linear.ids" in batch:
            outputs["linear"] = self.linear(batch["linear.ids"], batch["linear.values"])
        return outputs

    def embed(self, batch: Batch) -> Embedded:
        texts = [(self.embedding(batch[f"text{i}"]), batch[f"text{i}.lengths"]) for i in range(self.texts)]
        return texts + self._embed_frames(batch)

    def read(self, embedded: Embedded | None, batch: Batch) -> Tensor:
        """Without `embedded`, the readers get the texts' ids, which is faster."""
        sequences: list[Any] | None = embedded
        if sequences is None:
            sequences = [(batch[f"text{i}"], batch[f"text{i}.lengths"], self.embedding) for i in range(self.texts)]
            sequences += self._embed_frames(batch)
        vectors = [reader(*sequence) for reader, sequence in zip(self.readers, sequences, strict=True)]
        if self.fields is not None:
            hidden = self.fields(batch["fields.ids"], batch["fields.values"])
            vectors.append(torch.relu(hidden if self.mix is None else hidden + self.mix(torch.cat(vectors, dim=1))))
        joined = vectors[0] if len(vectors) == 1 else torch.cat(vectors, dim=1)
        if self.training and self.dropout:
            joined = joined * dropout_mask(joined.shape, self.dropout, joined)
        return self.head(joined)

    def example_batch(self, rows: int, steps: int) -> dict[str, Tensor]:
        """What `forward` takes. The ids of a step and the entries of a sparse row grow in number with `steps`."""
        architecture, lengths = self.architecture, torch.linspace(steps, 1, rows).long()
        batch: dict[str, Tensor] = {}
        for i in range(architecture.texts):
            ids = torch.randint(architecture.table_size, (rows, steps, 1 + steps // 4), dtype=torch.int32)
            batch |= {f"text{i}": ids, f"text{i}.lengths": lengths.clone()}
        for i, layout in enumerate(architecture.frames):
            batch |= {f"frames{i}": torch.randn(rows, steps, layout.width), f"frames{i}.lengths": lengths.clone()}
        for name, width in (("fields", architecture.field_width), ("linear", architecture.linear_width)):
            if width:
                ids = torch.randint(width, (rows, steps), dtype=torch.int32)
                batch |= {f"{name}.ids": ids, f"{name}.values": torch.rand(rows, steps)}
        return batch

    def _read_quickly(self, batch: Batch) -> Tensor | None:
        """`read` for a lone text of one id a step, less torch's module calls, which would double one row's time."""
        modules: Any = self._modules
        table, head = modules["embedding"]._parameters.get("weight"), modules["head"]._parameters
        if table is None or "weight" not in head:
            return None
        layer, ids = modules["readers"]._modules["0"]._modules["recurrent"], batch["text0"]
        return read_fused(layer, table, ids, batch["text0.lengths"], self._peak, (head["weight"], head["bias"]))

    def _embed_frames(self, batch: Batch) -> Embedded:
        return [embed(batch[f"frames{i}"], batch[f"frames{i}.lengths"]) for i, embed in enumerate(self.frames)]


def build(architecture: Architecture) -> WholeNetwork:
    return WholeNetwork(architecture)
