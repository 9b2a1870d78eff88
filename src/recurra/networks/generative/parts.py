"""Small parts of the encoders and the decoder."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from recurra.kernels.eager import cpu_kernels, runs_eagerly_on_cpu
from recurra.nn import wide
from recurra.nn.masks import dropout_mask


class TiedEmbedding(torch.nn.Module):
    """One table for tokens going in and coming out. Token 0 ends a line, and so also starts one."""

    def __init__(self, size: int, width: int, token_dropout: float) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(size, width).normal_(std=0.5 * width**-0.5))
        self.bias = torch.nn.Parameter(torch.zeros(size))
        # The rows are sized for the output layer. Going in, they are scaled to about unit variance.
        self.scale, self.token_dropout = width**0.5, token_dropout

    def forward(self, ids: Tensor) -> Tensor:
        vectors = embedding(ids, self.weight)
        if self.training and self.token_dropout:
            return vectors * dropout_mask((*ids.shape, 1), self.token_dropout, vectors).mul_(self.scale)
        return vectors * self.scale

    def distribution(self, features: Tensor) -> Tensor:
        """Every token's log-probability."""
        return wide.linear(features, self.weight, self.bias).float().log_softmax(dim=-1)

    def log_probabilities(self, features: Tensor, targets: Tensor) -> Tensor:
        """Each target's log-probability, [batch, time]; zero for target -1."""
        if torch.compiler.is_exporting():
            # `wide` works in chunks, and a graph would keep the number of those that it was traced with.
            chosen = self.distribution(features).gather(2, targets.clamp(min=0)[..., None])[..., 0]
            return torch.where(targets < 0, 0.0, chosen)
        flat = wide.log_probabilities(features.flatten(0, 1), self.weight, self.bias, targets.flatten())
        return flat.view_as(targets)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


def dropped(x: Tensor, rate: float, training: bool) -> Tensor:
    if not (training and rate):
        return x
    if runs_eagerly_on_cpu(x):
        return cpu_kernels("dropout").Dropout.apply(x, rate)
    return x * dropout_mask(x.shape, rate, x)


def states_of(cell: str) -> int:
    return 2 if cell == "lstm" else 1
