"""Many to many: tokens or frames, through the recurrent stack, to every target's outputs at every step."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.eager import runs_eagerly_on_cpu
from recurra.networks.parts import LAYERS, recurrent_stack
from recurra.nn import wide
from recurra.nn.embedding import StepEmbedding
from recurra.nn.layers import GRU, Recurrent
from recurra.nn.masks import dropout_mask, level, random_bytes

if TYPE_CHECKING:
    from recurra.tasks.stepwise.architecture import ContextSizes, StepwiseArchitecture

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
        if not (self.training and runs_eagerly_on_cpu(self.project.weight)):
            return self._read(words).unflatten(0, spellings.shape[:2])
        # Half of a batch's words repeat, and each is read once.
        letters = words.numpy()
        _, firsts, places = np.unique(letters.view(f"V{letters.strides[0]}")[:, 0], True, True)
        vectors = self._read(words[torch.from_numpy(firsts)])
        return vectors.index_select(0, torch.from_numpy(places)).unflatten(0, spellings.shape[:2])

    def _read(self, words: Tensor) -> Tensor:
        _, h = self.recurrent(self.embedding(words), lengths=(words > 0).sum(dim=1))
        return self.project(torch.cat([h[0], h[1]], dim=1))


class Context(torch.nn.Module):
    """A frozen language model, which reads the sentence in its own pieces and gives its state at each token's end."""

    def __init__(self, sizes: "ContextSizes") -> None:
        super().__init__()
        self.embedding = StepEmbedding(sizes.tokens, sizes.embedding_size)
        self.recurrent = LAYERS[sizes.cell](sizes.embedding_size, sizes.hidden_size, sizes.layers, batch_first=True)
        self.requires_grad_(False)

    def forward(self, pieces: Tensor, state: Batch | None) -> tuple[Tensor, dict[str, Tensor]]:
        ids = pieces.flatten(1)
        counts = (ids > 0).cumsum(dim=1)
        # Pieces move up to close the gaps, and the padding goes to a first column that is then dropped.
        closed = torch.nn.functional.pad(torch.zeros_like(ids), (1, 0)).scatter(1, counts * (ids > 0), ids)[:, 1:]
        outputs, state = _run(self.recurrent, self.embedding(closed), counts[:, -1], state, "context.")
        ends = (counts.unflatten(1, pieces.shape[1:])[..., -1:] - 1).clamp(min=0)
        return outputs.gather(1, ends.expand(-1, -1, outputs.shape[2])) * (pieces[..., :1] > 0), state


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
        if architecture.context:
            self.context = Context(architecture.context)
            self.from_context = wide.Linear(architecture.context.hidden_size, width, bias=False)
        self.recurrent = recurrent_stack(architecture, bidirectional=architecture.bidirectional)
        directions = 2 if architecture.bidirectional and architecture.merge == "concat" else 1
        self.head = wide.Linear(directions * architecture.hidden_size, architecture.output_width)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Raw outputs, [batch, time, outputs], of the network and, for frames, of the linear model."""
        return self._outputs(self.read(self.embed(batch)[0], self.lengths(batch))[0], batch)

    def start(self, batch: Batch) -> dict[str, Tensor]:
        stacks = {"": self.recurrent} | ({"context.": self.context.recurrent} if self.architecture.context else {})
        return {
            name: self.head.weight.new_zeros(self.lengths(batch).shape[0], stack.num_layers, stack.hidden_size)
            for prefix, stack in stacks.items()
            for name in _state_names(stack, prefix)
        }

    def step(self, batch: Batch, state: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        steps, context_state = self.embed(batch, state)
        outputs, state = self.read(steps, self.lengths(batch), state)
        return self._outputs(outputs, batch), state | context_state

    def lengths(self, batch: Batch) -> Tensor:
        return batch["frames.lengths" if self.architecture.frame_width else "tokens.lengths"]

    def embed(self, batch: Batch, state: Batch | None = None) -> tuple[Tensor, dict[str, Tensor]]:
        """A vector for each step, and the language model's next state if there is one."""
        if self.architecture.frame_width:
            # A channel is dropped for a whole window, or the next row would give it away.
            frames = self._dropped(batch["frames"], self.architecture.token_dropout, each_step=False)
            return torch.relu(self.project(frames)), {}
        # The table learns a word by heart long before the other parts have their say, unless it is sometimes left out.
        steps = self._hidden(self.embedding(batch["tokens"]), self.architecture.table_dropout)
        if self.architecture.letters:
            steps = steps + self._hidden(self.speller(batch["spellings"]), self.architecture.table_dropout / 3)
        if self.architecture.vector_count:
            pieces = batch["pieces"]
            mean = self.vectors(pieces) / (pieces > 0).sum(dim=2, keepdim=True).clamp(min=1)
            steps = steps + self.project(self._dropped(mean, self.architecture.dropout))
        if not self.architecture.context:
            return steps, {}
        context, state = self.context(batch["context"], state)
        return steps + self.from_context(self._dropped(context, self.architecture.dropout)), state

    def read(self, steps: Tensor, lengths: Tensor, state: Batch | None = None) -> tuple[Tensor, dict[str, Tensor]]:
        """The head's outputs, and the state after each row's last step."""
        architecture = self.architecture
        outputs, state = _run(self.recurrent, self._dropped(steps, architecture.dropout), lengths, state, "")
        if architecture.bidirectional and architecture.merge == "sum":
            outputs = outputs[..., : architecture.hidden_size] + outputs[..., architecture.hidden_size :]
        return self.head(self._dropped(outputs, architecture.dropout)), state

    def example_batch(self, rows: int, steps: int) -> dict[str, Tensor]:
        """What `forward`, `start` and `step` take."""
        architecture, lengths = self.architecture, torch.linspace(steps, 1, rows).long()
        if architecture.frame_width:
            return {"frames": torch.randn(rows, steps, architecture.frame_width), "frames.lengths": lengths}
        context = architecture.context
        sizes = {"tokens": architecture.table_size, "spellings": architecture.letters}
        sizes |= {"pieces": architecture.vector_count, "context": context.tokens if context else 0}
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


def _state_names(stack: Recurrent, prefix: str) -> list[str]:
    return [prefix + name for name in ("hc" if stack.cell == "lstm" else "h")]


def _run(
    stack: Recurrent, x: Tensor, lengths: Tensor, state: Batch | None, prefix: str
) -> tuple[Tensor, dict[str, Tensor]]:
    """A stack's outputs and next state. Here a state is [batch, layers, hidden]."""
    names = _state_names(stack, prefix)
    first: Any = state and [state[name].transpose(0, 1).contiguous() for name in names]
    outputs, last = stack(x, first[0] if first and len(names) == 1 else first, lengths=lengths)
    return outputs, {
        name: part.transpose(0, 1) for name, part in zip(names, [last] if len(names) == 1 else last, strict=True)
    }


def build(architecture: "StepwiseArchitecture") -> StepwiseNetwork:
    return StepwiseNetwork(architecture)
