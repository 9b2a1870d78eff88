"""Many to many: tokens or frames, through the recurrent stack, to every target's outputs at every step."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from recurra.networks.parts import LAYERS
from recurra.nn import wide
from recurra.nn.embedding import StepEmbedding
from recurra.nn.layers import GRU
from recurra.nn.masks import dropout_mask, level, random_bytes

if TYPE_CHECKING:
    from recurra.tasks.stepwise.architecture import StepwiseArchitecture

Batch = Mapping[str, Tensor]
_LETTER_WIDTH = 32


class Speller(torch.nn.Module):
    """Reads each token's letters in both directions, which tells of words that training never saw."""

    def __init__(self, letters: int, hidden_size: int, width: int) -> None:
        super().__init__()
        self.embedding = StepEmbedding(letters, _LETTER_WIDTH, std=0.5)
        self.recurrent = GRU(_LETTER_WIDTH, hidden_size, batch_first=True, bidirectional=True)
        self.project = wide.Linear(2 * hidden_size, width, bias=False)

    def forward(self, spellings: Tensor) -> Tensor:
        words = spellings.flatten(0, 1)
        if not (self.training and words.is_cpu):
            return self._read(words).unflatten(0, spellings.shape[:2])
        # Half of a batch's words repeat, and each is read once.
        letters = words.numpy()
        _, firsts, places = np.unique(letters.view(f"V{letters.strides[0]}")[:, 0], True, True)
        vectors = self._read(words[torch.from_numpy(firsts)])
        return vectors.index_select(0, torch.from_numpy(places)).unflatten(0, spellings.shape[:2])

    def _read(self, words: Tensor) -> Tensor:
        _, h = self.recurrent(self.embedding(words), lengths=(words > 0).sum(dim=1))
        return self.project(torch.cat([h[0], h[1]], dim=1))


class StepwiseNetwork(torch.nn.Module):
    """`forward`, `start` and `step` take the same batch. `step` goes on from a state by any number of steps."""

    def __init__(self, architecture: "StepwiseArchitecture", embedding_std: float = 0.0) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.embedding_size
        if architecture.frame_width:
            self.project = wide.Linear(architecture.frame_width, width)
            self.linear = torch.nn.Linear(architecture.frame_width, architecture.output_width).requires_grad_(False)
        else:
            self.embedding = StepEmbedding(
                architecture.table_size,
                width,
                std=embedding_std,
                dropout=architecture.token_dropout,
                ngram_dropout=architecture.ngram_dropout,
            )
        if architecture.letters:
            self.speller = Speller(architecture.letters, architecture.speller_size, width)
        if architecture.vector_count:
            self.vectors = StepEmbedding(architecture.vector_count, architecture.vector_width, std=0.0)
            self.project = wide.Linear(architecture.vector_width, width, bias=False)
        self.recurrent = LAYERS[architecture.cell](
            width,
            architecture.hidden_size,
            num_layers=architecture.layers,
            batch_first=True,
            bidirectional=architecture.bidirectional,
            dropout=architecture.dropout if architecture.layers > 1 else 0.0,
            recurrent_dropout=architecture.recurrent_dropout,
        )
        directions = 2 if architecture.bidirectional and architecture.merge == "concat" else 1
        self.head = wide.Linear(directions * architecture.hidden_size, architecture.output_width)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Raw outputs, [batch, time, outputs], of the network and, for frames, of the linear model."""
        return self._outputs(self.read(self.embed(batch), self.lengths(batch))[0], batch)

    def start(self, batch: Batch) -> dict[str, Tensor]:
        shape = self.lengths(batch).shape[0], self.architecture.layers, self.architecture.hidden_size
        names = ("h", "c") if self.architecture.cell == "lstm" else ("h",)
        return {name: self.head.weight.new_zeros(shape) for name in names}

    def step(self, batch: Batch, state: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        outputs, state = self.read(self.embed(batch), self.lengths(batch), state)
        return self._outputs(outputs, batch), state

    def lengths(self, batch: Batch) -> Tensor:
        return batch["frames.lengths" if self.architecture.frame_width else "tokens.lengths"]

    def embed(self, batch: Batch) -> Tensor:
        if self.architecture.frame_width:
            frames = batch["frames"]
            # A channel is dropped for a whole window, or the next row would give it away.
            return torch.relu(self.project(self._dropped(frames, self.architecture.token_dropout, each_step=False)))
        # The table learns a word by heart long before the other parts have their say, unless it is sometimes left out.
        steps = self._hidden(self.embedding(batch["tokens"]), self.architecture.table_dropout)
        if self.architecture.letters:
            steps = steps + self._hidden(self.speller(batch["spellings"]), self.architecture.table_dropout / 3)
        if self.architecture.vector_count:
            pieces = batch["pieces"]
            mean = self.vectors(pieces) / (pieces > 0).sum(dim=2, keepdim=True).clamp(min=1)
            steps = steps + self.project(self._dropped(mean, self.architecture.dropout))
        return steps

    def read(self, steps: Tensor, lengths: Tensor, state: Batch | None = None) -> tuple[Tensor, dict[str, Tensor]]:
        """The head's outputs, and the state after each row's last step."""
        architecture = self.architecture
        first: Any = state and tuple(state[name].transpose(0, 1).contiguous() for name in ("h", "c") if name in state)
        if first and architecture.cell != "lstm":
            first = first[0]
        outputs, last = self.recurrent(self._dropped(steps, architecture.dropout), first, lengths=lengths)
        if architecture.bidirectional and architecture.merge == "sum":
            outputs = outputs[..., : architecture.hidden_size] + outputs[..., architecture.hidden_size :]
        outputs = self.head(self._dropped(outputs, architecture.dropout))
        parts = last if architecture.cell == "lstm" else (last,)
        return outputs, {name: part.transpose(0, 1) for name, part in zip(("h", "c"), parts, strict=False)}

    def example_batch(self, rows: int, steps: int) -> dict[str, Tensor]:
        """What `forward`, `start` and `step` take."""
        architecture, lengths = self.architecture, torch.linspace(steps, 1, rows).long()
        if architecture.frame_width:
            return {"frames": torch.randn(rows, steps, architecture.frame_width), "frames.lengths": lengths}
        sizes = {"tokens": architecture.table_size, "spellings": architecture.letters}
        sizes["pieces"] = architecture.vector_count
        batch = {
            name: torch.randint(1, size, (rows, steps, width), dtype=torch.int32)
            for (name, size), width in zip(sizes.items(), architecture.slots, strict=True)
            if size
        }
        return batch | {"tokens.lengths": lengths}

    def _outputs(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {"network": outputs} | (
            {"linear": self.linear(batch["frames"])} if self.architecture.frame_width else {}
        )

    def _hidden(self, steps: Tensor, rate: float) -> Tensor:
        """Some whole steps as zeros, and the others as they are."""
        if not self.training or not rate:
            return steps
        return steps * (random_bytes((*steps.shape[:2], 1), steps.device) >= level(rate))

    def _dropped(self, x: Tensor, rate: float, *, each_step: bool = True) -> Tensor:
        if not self.training or not rate:
            return x
        return x * dropout_mask(x.shape if each_step else (len(x), 1, x.shape[2]), rate, x)


def build(architecture: "StepwiseArchitecture") -> StepwiseNetwork:
    return StepwiseNetwork(architecture)
