"""A frozen ResNet, with its batch norms folded into its convolutions.

It is built from sizes alone, so a stored model needs no other library and runs nobody's code.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import Conv2d

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet
_NORM_EPSILON = 1e-5


class _Block(torch.nn.Module):
    def __init__(self, before: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.channels = width * (4 if bottleneck else 1)
        if bottleneck:
            path = [Conv2d(before, width, 1), Conv2d(width, width, 3, stride, 1), Conv2d(width, self.channels, 1)]
        else:
            path = [Conv2d(before, width, 3, stride, 1), Conv2d(width, width, 3, 1, 1)]
        self.path = torch.nn.ModuleList(path)
        self.shortcut = Conv2d(before, self.channels, 1, stride) if stride > 1 or before != self.channels else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.path[0](x)
        for convolution in list(self.path)[1:]:
            y = convolution(torch.relu(y))
        return torch.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(torch.nn.Module):
    def __init__(self, blocks: Sequence[int], bottleneck: bool) -> None:
        super().__init__()
        self.stem, self.channels = Conv2d(3, 64, 7, 2, 3), 64
        self.blocks = torch.nn.ModuleList()
        self._names = []
        for stage, count in enumerate(blocks):
            for index in range(count):
                block = _Block(self.channels, 64 << stage, 2 if stage and not index else 1, bottleneck)
                self.blocks.append(block)
                self._names.append(f"layer{stage + 1}.{index}")
                self.channels = block.channels

    def forward(self, images: Tensor) -> Tensor:
        """`images` range from -0.5 to 0.5."""
        mean, std = (images.new_tensor(values)[:, None, None] for values in (_MEAN, _STD))
        x = torch.nn.functional.max_pool2d(torch.relu(self.stem((images + 0.5 - mean) / std)), 3, 2, 1)
        for block in self.blocks:
            x = block(x)
        return x

    @torch.no_grad()
    def load_published(self, weights: Mapping[str, Tensor]) -> None:
        """From weights that are named as timm and torchvision name them."""

        def fold(own: Conv2d, convolution: str, norm: str) -> None:
            gain = weights[f"{norm}.weight"].float() / (weights[f"{norm}.running_var"].float() + _NORM_EPSILON).sqrt()
            folded = {
                "weight": weights[f"{convolution}.weight"] * gain[:, None, None, None],
                "bias": weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain,
            }
            own.load_state_dict(folded)

        fold(self.stem, "conv1", "bn1")
        for name, block in zip(self._names, self.blocks, strict=True):
            assert isinstance(block, _Block)
            for number, convolution in enumerate(block.path, start=1):
                assert isinstance(convolution, Conv2d)
                fold(convolution, f"{name}.conv{number}", f"{name}.bn{number}")
            if block.shortcut is not None:
                fold(block.shortcut, f"{name}.downsample.0", f"{name}.downsample.1")
