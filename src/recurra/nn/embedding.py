"""`StepEmbedding`."""

import torch
from torch import Tensor

from recurra.kernels.eager import cpu_kernels, runs_eagerly_on_cpu
from recurra.nn.masks import level, random_bytes


class StepEmbedding(torch.nn.Module):
    """Each step as the sum of several rows, such as a token's and its n-grams'. Id 0 stands for none.

    On a CPU the gradient is sparse, so a step costs the same for any size of table. `recurra.fit` takes such gradients;
    for an optimiser that does not, pass `sparse=False`. While training, `dropout` leaves out a step's first
    id and `ngram_dropout` each of its others.

    >>> StepEmbedding(1000, 64)(torch.tensor([[[5, 700], [9, 0]]])).shape  # [batch, time, ids a step]
    torch.Size([1, 2, 64])
    """

    def __init__(
        self,
        size: int,
        width: int,
        *,
        std: float = 0.1,
        dropout: float = 0.0,
        ngram_dropout: float = 0.0,
        sparse: bool = True,
    ) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(size, width))
        self.std, self.dropout, self.ngram_dropout, self.sparse = std, dropout, ngram_dropout, sparse
        self.reset_parameters()

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.weight.normal_(std=self.std)[0].zero_()

    def forward(self, ids: Tensor) -> Tensor:
        """`ids` is [batch, time, ids a step], or [batch, time] for one id a step."""
        if ids.dim() == 2:
            ids = ids[..., None]
        ids = self.drop(ids)
        if self.sparse and runs_eagerly_on_cpu(self.weight) and ids.dtype in (torch.int32, torch.int64):
            return cpu_kernels("embedding").sum_rows(self.weight, ids)
        return torch.nn.functional.embedding(ids, self.weight, padding_idx=0).sum(dim=-2)

    def drop(self, ids: Tensor) -> Tensor:
        """Ids of [batch, time, ids a step], with zeros for those that dropout leaves out."""
        if not self.training or not (self.dropout or self.ngram_dropout):
            return ids
        chances = random_bytes(ids.shape, ids.device)
        kept = chances >= level(self.ngram_dropout)
        kept[..., 0] = chances[..., 0] >= level(self.dropout)
        return ids * kept

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))
