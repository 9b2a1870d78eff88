"""A caption model's images while it trains: varied for a small encoder, or read once by a frozen one."""

import json

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from recurra.architecture import ImageEncoderLayout
from recurra.batching import Encoded
from recurra.errors import DataError, SettingsError
from recurra.features.hub import fetch
from recurra.features.images import ImageInput, usual_side
from recurra.networks.generative import GenerativeNetwork
from recurra.networks.generative.encoders import ImageEncoder
from recurra.networks.generative.resnet import ResNet
from recurra.pipeline.run import Run
from recurra.tasks.generative.conditional import ConditionalTask
from recurra.tasks.generative.pairs import Pairs
from recurra.training.batches import Vary

# Blocks in each stage, and whether they are bottlenecks.
_RESNETS = {
    "resnet18": ([2, 2, 2, 2], False),
    "resnet34": ([3, 4, 6, 3], False),
    "resnet50": ([3, 4, 6, 3], True),
    "resnet101": ([3, 4, 23, 3], True),
    "resnet152": ([3, 8, 36, 3], True),
}
_ICON_SIDE = 48
_IMAGES_AT_ONCE = 32
_SHIFT = 1 / 16  # of the side. Never a mirror, which would swap left and right in a caption.


class Pictures:
    def __init__(self, run: Run, pairs: Pairs, parent: ConditionalTask | None) -> None:
        self._name, self._varies = run.settings.image_encoder, run.settings.recipe != "plain"
        self._grids: dict[str, np.ndarray] = {}
        icons = usual_side(pairs.table, pairs.column) <= _ICON_SIDE
        if parent:
            assert isinstance(parent.architecture.encoder, ImageEncoderLayout)
            self.layout = parent.architecture.encoder
        elif self._name:
            self.layout = ImageEncoderLayout(128 if icons else 256, *_published_sizes(self._name))
        else:
            self.layout = ImageEncoderLayout(32 if icons else 64, [], False)
        self.input = ImageInput(pairs.column, self.layout.side)

    def attach(self, network: GenerativeNetwork, pairs: Pairs) -> Vary:
        """Load any pretrained weights. Returns what puts the images into a batch that has their numbers."""
        assert isinstance(network.encoder, ImageEncoder)
        if self._name and isinstance(backbone := network.encoder.backbone, ResNet):
            try:
                backbone.load_published(load_file(fetch(self._name, "model.safetensors", "--image-encoder")))
            except (SafetensorError, KeyError, RuntimeError) as error:
                raise DataError(f"--image-encoder {self._name} has damaged weights. Download it again.") from error
            # As they will be stored, so that the decoder learns from what it will be given.
            backbone.half().float()
        encoded = self.encode(network, pairs)

        def fill(batch: dict[str, np.ndarray], random: np.random.Generator) -> None:
            batch |= encoded.batch(batch.pop("picture"))
            if self._varies and "image" in batch:
                batch["image"] = _shifted(batch["image"], random)

        return fill

    @torch.no_grad()
    def encode(self, network: GenerativeNetwork, pairs: Pairs) -> Encoded:
        assert isinstance(network.encoder, ImageEncoder)
        if not self.layout.blocks:
            return Encoded({"image": self.input.encode(pairs.table)})
        new = [row for row, path in enumerate(pairs.sources) if path not in self._grids]
        for start in range(0, len(new), _IMAGES_AT_ONCE):
            part = pairs.take(np.array(new[start : start + _IMAGES_AT_ONCE]))
            images = torch.as_tensor(self.input.encode(part.table), device=network.embedding.weight.device)
            self._grids |= dict(zip(part.sources, network.encoder.grid(images).half().cpu().numpy(), strict=True))
        return Encoded({"grid": np.stack([self._grids[path] for path in pairs.sources])})


def _published_sizes(name: str) -> tuple[list[int], bool]:
    try:
        return _RESNETS[json.loads(fetch(name, "config.json", "--image-encoder").read_bytes())["architecture"]]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise SettingsError(
            f"--image-encoder {name} is not a plain ResNet. Give one of timm's {', '.join(_RESNETS)}, such as "
            "timm/resnet18.a1_in1k."
        ) from error


def _shifted(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count, side = images.shape[:2]
    most = round(_SHIFT * side)
    down, across = (np.arange(side) + random.integers(-most, most + 1, (2, count, 1))).clip(0, side - 1)
    return images[np.arange(count)[:, None, None], down[:, :, None], across[:, None, :]]
