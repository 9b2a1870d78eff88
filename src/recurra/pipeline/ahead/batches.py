"""An epoch's training windows, and the loss on a batch of them."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from recurra.engines.pytorch import to_tensors
from recurra.features.windows import Windows
from recurra.networks.ahead import AheadNetwork
from recurra.pipeline.ahead.recipe import Choices
from recurra.scoring.forecasts import LEVELS
from recurra.tasks.ahead.forecaster import Forecaster

_WEIGHT_OF_BANDS = 0.25


class Epoch:
    """Which windows it has, and their order, depend on the seed and the epoch's number alone."""

    def __init__(
        self, forecaster: Forecaster, windows: Windows, choices: Choices, seed: int, device: torch.device, number: int
    ) -> None:
        self._forecaster, self._windows, self._choices, self._device = forecaster, windows, choices, device
        self._random = np.random.default_rng([seed, number])
        picks = windows.sample(choices.windows_an_epoch, self._random)
        self._batches = np.split(picks, range(choices.batch_size, len(picks), choices.batch_size))

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        forecaster, lookback = self._forecaster, self._forecaster.framing.lookback
        for picks in self._batches:
            shortened = self._random.random(len(picks)) < self._choices.shortened
            kept = np.where(shortened, self._random.integers(1 + lookback // 8, 1 + lookback, len(picks)), lookback)
            cut = self._windows.cut(picks, kept)
            batch = forecaster.network_inputs(self._windows.history.panel, cut, forecaster.linear.forecast(cut))
            batch["truth"] = np.nan_to_num(cut.scaled_truth)
            batch["weights"] = (~np.isnan(cut.truth) / np.float32(forecaster.framing.horizon)).astype(np.float32)
            batch["spread"] = forecaster.spread[cut.targets]
            yield to_tensors(batch, self._device)


class AheadLoss:
    """The absolute error, which makes the forecast a median, and each band's interval score."""

    def __init__(self, network: AheadNetwork, device: torch.device) -> None:
        self._network = network
        self._tails = torch.tensor([[(100 - level) / 200] for level in LEVELS], device=device)

    def __call__(self, batch: Mapping[str, Tensor], carry: None) -> tuple[Tensor, int, None]:
        outputs = self._network(batch)
        errors = batch["truth"] - outputs["forecast"]
        margins = outputs["margins"] * batch["spread"][..., None, None]
        beyond = torch.stack([-errors, errors], dim=2).detach()[:, :, None] - margins
        bands = (self._tails * margins + beyond.relu()).sum(dim=(2, 3))
        return ((errors.abs() + _WEIGHT_OF_BANDS * bands) * batch["weights"]).sum(), len(errors), None
