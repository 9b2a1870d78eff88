"""From a text or an image to the decoder's first state and, for attention, a vector for each of its places."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, pad

from recurra.architecture import DecoderArchitecture, ImageEncoderLayout, TextEncoderLayout
from recurra.kernels.eager import is_eager
from recurra.networks.generative.parts import TiedEmbedding, dropped, states_of
from recurra.networks.generative.resnet import ResNet
from recurra.networks.parts import recurrent_stack
from recurra.nn.embedding import StepEmbedding
from recurra.nn.wide import Linear

GRID = 4  # an image is attended to as this many places a side
_MASKED = -1e4
_NGRAM_DROPOUT = 0.5
_CHANNELS = (32, 64, 128)
_IMAGES_AT_ONCE = 16  # whose maps stay in a CPU's cache. Beside 64, a caption step takes 4 to 20% less (Zen 5).


class _Memory(torch.nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        # A bias on the keys would cancel in the softmax, and Adam would turn its rounding noise into steps.
        self.keys, self.values = Linear(inputs, width, bias=False), Linear(inputs, width)

    def forward(self, places: Tensor) -> tuple[Tensor, Tensor]:
        return self.keys(places).float(), self.values(places).float()


class TextEncoder(torch.nn.Module):
    def __init__(self, architecture: DecoderArchitecture, layout: TextEncoderLayout) -> None:
        super().__init__()
        width, hidden = architecture.embedding_size, architecture.hidden_size
        self.dropout, self.tokens = architecture.dropout, architecture.vocabulary
        self.ngrams = None
        if layout.ngrams:
            rate = _NGRAM_DROPOUT if self.dropout else 0.0
            self.ngrams = StepEmbedding(layout.ngrams + 1, width, std=0.0, dropout=rate, ngram_dropout=rate)
        self.recurrent = recurrent_stack(architecture, bidirectional=layout.bidirectional)
        self.directions = 1 + layout.bidirectional
        self.bridge = Linear(2 * hidden, hidden) if layout.bidirectional and layout.merge == "concat" else None
        self.memory = _Memory(self.directions * hidden, width) if architecture.attention else None

    def forward(self, batch: Mapping[str, Tensor], embedding: TiedEmbedding) -> dict[str, Tensor]:
        # One more step, the end of the line, so that even an empty text has a place to attend to.
        ids, lengths = pad(batch["source"], (0, 0, 0, 1)), batch["source.lengths"] + 1
        steps = embedding(ids[..., 0])
        if self.ngrams is not None:
            steps = steps + self.ngrams((ids[..., 1:] - (self.tokens - 1)).clamp(min=0))
        steps = dropped(steps, self.dropout, self.training)
        outputs, final = self.recurrent(steps, lengths=lengths)
        # [batch, layers * states, directions, hidden]
        parts = [part.unflatten(0, (-1, self.directions)) for part in (final if isinstance(final, tuple) else [final])]
        ends = torch.stack(parts, dim=1).flatten(0, 1).permute(2, 0, 1, 3)
        state = ends.sum(dim=2) if self.bridge is None else torch.tanh(self.bridge(ends.flatten(2)).float())
        if self.memory is None:
            return {"h": state[:, None]}
        keys, values = self.memory(dropped(outputs, self.dropout, self.training))
        beyond = torch.arange(ids.shape[1], device=ids.device) >= lengths[:, None, None]
        return {"h": state[:, None], "keys": keys, "values": values + steps, "mask": beyond * _MASKED}


class ImageEncoder(torch.nn.Module):
    def __init__(self, architecture: DecoderArchitecture, layout: ImageEncoderLayout) -> None:
        super().__init__()
        width, self.dropout = architecture.embedding_size, architecture.dropout
        self.backbone: torch.nn.Module
        if layout.blocks:
            self.backbone = resnet = ResNet(layout.blocks, layout.bottleneck).requires_grad_(False)
            channels = resnet.channels
        else:
            self.backbone, channels = _small_encoder(layout.side), _CHANNELS[-1]
        self.norm = torch.nn.LayerNorm(channels)
        self.state_shape = (architecture.layers * states_of(architecture.cell), architecture.hidden_size)
        # A pretrained map says what is in each place, so its mean will do. Ours says little without the place.
        self.summary = Linear(channels * (1 if layout.blocks else GRID * GRID), width)
        self.bridge = Linear(width, self.state_shape[0] * self.state_shape[1])
        self.memory = None
        if architecture.attention:
            self.memory = _Memory(channels, width)
            self.places = torch.nn.Parameter(torch.empty(2, GRID * GRID, width).normal_(std=0.1))

    def grid(self, images: Tensor) -> Tensor:
        """Bytes of [batch, side, side, 3] as [batch, places, channels]."""
        parts = images.split(_IMAGES_AT_ONCE) if is_eager(images) and images.is_cpu else [images]
        with torch.autocast(images.device.type, enabled=False):
            maps = torch.cat([self.backbone(part.permute(0, 3, 1, 2).float() / 255 - 0.5) for part in parts])
        return torch.nn.functional.avg_pool2d(maps, maps.shape[2] // GRID).flatten(2).transpose(1, 2)

    def forward(self, batch: Mapping[str, Tensor], embedding: TiedEmbedding) -> dict[str, Tensor]:
        # Training works a frozen backbone's grid out once, ahead of the epochs.
        grid = batch["grid"].float() if "grid" in batch else self.grid(batch["image"])
        grid = dropped(self.norm(grid), self.dropout, self.training)
        pooled = grid.mean(dim=1) if isinstance(self.backbone, ResNet) else grid.flatten(1)
        summary = layer_norm(self.summary(pooled).float(), (self.summary.out_features,))
        state = torch.tanh(self.bridge(summary).float()).unflatten(1, self.state_shape)[:, None]
        if self.memory is None:
            return {"h": state}
        keys, values = (part + places for part, places in zip(self.memory(grid), self.places, strict=True))
        return {
            "h": state,
            "keys": keys,
            "values": values + summary[:, None],
            "mask": torch.zeros_like(keys[:, None, :, 0]),
        }


def _small_encoder(side: int) -> torch.nn.Sequential:
    """Halves the image until it is the grid."""
    halvings = (side // GRID).bit_length() - 1
    widths = [3, *_CHANNELS, *_CHANNELS[-1:] * (halvings - len(_CHANNELS))]
    layers: list[torch.nn.Module] = []
    for before, after in pairwise(widths):
        convolution = torch.nn.Conv2d(before, after, 3, padding=1)
        layers += [convolution, torch.nn.MaxPool2d(2), torch.nn.GroupNorm(8, after), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers)
