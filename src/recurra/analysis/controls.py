"""Networks that are denied something, to show what it is worth on some data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from recurra.features.tokenizers import CharTokenizer
from recurra.features.tokens import EARLIER, TokenInput
from recurra.networks.ahead import AheadNetwork
from recurra.networks.generative import GenerativeNetwork
from recurra.networks.parts import FrameEmbedding
from recurra.networks.stepwise import StepwiseNetwork
from recurra.nn.layers import GRU


class _StandIn(torch.nn.Module):
    """Takes the place of a batch-first GRU."""

    cell = "gru"
    backend, proj_size = "stand-in", 0  # so that no fused kernel goes round it

    def __init__(self, layer: GRU) -> None:
        super().__init__()
        self.num_layers, self.bidirectional, self.hidden_size = layer.num_layers, layer.bidirectional, layer.hidden_size


class Unconnected(_StandIn):
    """A layer over each step alone. In place of a last state, it gives the mean of the steps."""

    def __init__(self, layer: GRU) -> None:
        super().__init__(layer)
        width = (1 + layer.bidirectional) * layer.hidden_size
        sizes = [layer.input_size, *[width] * (layer.num_layers - 1)]
        self.layers = torch.nn.ModuleList(torch.nn.Linear(size, width) for size in sizes)

    def forward(self, x: Tensor, state: Tensor | None = None, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        real, means = _real(x, lengths)[..., None], []
        for layer in self.layers:
            x = torch.tanh(layer(x)).float() * real
            means += (x.sum(dim=1) / real.sum(dim=1).clamp(min=1)).split(self.hidden_size, dim=1)
        return x, torch.stack(means)


class Shuffled(_StandIn):
    """Reads each row's steps in a new random order, and gives each output back to its own step."""

    def __init__(self, layer: GRU) -> None:
        super().__init__(layer)
        self.layer = layer

    def forward(self, x: Tensor, state: Tensor | None = None, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        order = _random_order(x, lengths)
        outputs, last = self.layer(x.take_along_dim(order, dim=1), state, lengths)
        return outputs.take_along_dim(order.argsort(dim=1), dim=1), last


class ShuffledPast(_StandIn):
    """For a model that must not see ahead: each step is read after a random draw of the steps before it."""

    def __init__(self, layer: GRU) -> None:
        super().__init__(layer)
        sizes = [layer.input_size, *[layer.hidden_size] * (layer.num_layers - 1)]
        self.layers = torch.nn.ModuleList(GRU(size, layer.hidden_size, batch_first=True) for size in sizes)

    def forward(self, x: Tensor, state: Tensor | None = None, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        first = x.new_zeros(self.num_layers, len(x), self.hidden_size) if state is None else state
        drawn = (torch.rand(x.shape[:2], device=x.device) * torch.arange(1, x.shape[1] + 1, device=x.device)).long()
        past, lasts = x.take_along_dim(drawn[..., None], dim=1), []
        for layer, h in zip(self.layers, first.split(1), strict=True):
            past, last = layer(past, h, lengths)
            before = torch.cat([h.transpose(0, 1), past[:, :-1]], dim=1).flatten(0, 1)
            x = layer(x.flatten(0, 1)[:, None], before[None])[0].unflatten(0, x.shape[:2])[:, :, 0]
            lasts.append(last)
        return x, torch.cat(lasts)


def remove_recurrence(network: torch.nn.Module, text_input: Any) -> None:
    """A step keeps its n-grams and its window of frames, so this shows what the recurrence adds to those."""
    _replace_readers(network, Unconnected)


def shuffle_steps(network: torch.nn.Module, text_input: Any) -> None:
    """N-grams that span steps go too, and frames are shuffled before their windows are cut."""
    generates = isinstance(network, GenerativeNetwork) and network.encoder is None
    causal = isinstance(network, StepwiseNetwork) and not network.architecture.bidirectional
    _replace_readers(network, ShuffledPast if generates or causal else Shuffled)
    for path, part in network.named_modules():
        if isinstance(part, FrameEmbedding):
            part.register_forward_pre_hook(
                lambda _, given: (given[0].take_along_dim(_random_order(*given), 1), given[1])
            )
        elif (
            path == ("encoder.ngrams" if isinstance(network, GenerativeNetwork) else "embedding") and text_input.ngrams
        ):
            slots = [slot - (slot > 0 and path != "embedding") for slot in spanning_slots(text_input)]
            part.register_forward_pre_hook(lambda _, given, slots=slots: _blanked(given[0], slots))


def spanning_slots(text_input: Any) -> list[int]:
    """Which of a step's ids are n-grams that reach back into earlier steps."""
    if isinstance(text_input, TokenInput):
        return list(range(-EARLIER, 0)) if text_input.splitter.characters else []
    return [1, 2, 4] if isinstance(text_input.tokenizer, CharTokenizer) else [1]


def _replace_readers(network: torch.nn.Module, stand_in: Callable[[GRU], torch.nn.Module]) -> None:
    """The layers that read the input. A speller reads within a step, and a decoder writes the output."""
    has_encoder = isinstance(network, AheadNetwork) or getattr(network, "encoder", None) is not None
    for path, layer in list(network.named_modules()):
        if isinstance(layer, GRU) and not path.startswith(("speller", *["decoder"] * has_encoder)):
            network.set_submodule(path, stand_in(layer))


def _blanked(ids: Tensor, slots: list[int]) -> Tensor:
    ids = ids.clone()
    ids[..., slots] = 0
    return ids


def _real(x: Tensor, lengths: Tensor | None) -> Tensor:
    steps = torch.arange(x.shape[1], device=x.device).expand(len(x), -1)
    return steps < (x.shape[1] if lengths is None else lengths[:, None])


def _random_order(x: Tensor, lengths: Tensor | None) -> Tensor:
    """[batch, time, 1]. The padding stays at the end."""
    return torch.rand(x.shape[:2], device=x.device).where(_real(x, lengths), 2).argsort(dim=1)[..., None]
