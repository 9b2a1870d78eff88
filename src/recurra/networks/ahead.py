"""A forecast of the whole horizon at once: one stack reads the history's segments, and another the horizon's."""

from collections.abc import Mapping

import torch
from torch import Tensor

from recurra.architecture import AheadArchitecture
from recurra.networks.parts import recurrent_stack
from recurra.nn.masks import dropout_mask
from recurra.nn.wide import Linear

# The 80% and 95% bands of a normal distribution, in mean absolute errors: the first, and what the second adds.
_NORMAL_MARGINS = (1.61, 0.85)
_OUTPUTS = 1 + 2 * len(_NORMAL_MARGINS)


class AheadNetwork(torch.nn.Module):
    def __init__(self, architecture: AheadArchitecture) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.embedding_size
        self.read_past = Linear(architecture.past_width, width)
        self.read_future = Linear(architecture.future_width, width)
        self.targets = torch.nn.Parameter(torch.zeros(architecture.targets, width))
        segments = -(-architecture.horizon // architecture.future_segment)
        self.places = torch.nn.Parameter(torch.empty(segments, width).normal_(std=0.1))
        self.recurrent, self.decoder = (recurrent_stack(architecture, bidirectional=False) for _ in range(2))
        self.head = Linear(architecture.hidden_size, architecture.future_segment * _OUTPUTS + architecture.echoes)
        # Untrained, the network repeats its base, within the bands of a normal distribution.
        self.head.weight.detach().zero_()
        self.head.bias.detach().zero_()

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`forecast` is [batch, horizon], and `margins` [batch, horizon, levels, 2]: from it, down and up."""
        target = self.targets[batch["target"]][:, None]
        _, state = self.recurrent(torch.relu(self.read_past(batch["past"]) + target))
        steps, _ = self.decoder(torch.relu(self.read_future(batch["future"]) + self.places + target), state)
        if self.training and self.architecture.dropout:
            steps = steps * dropout_mask(steps.shape, self.architecture.dropout, steps)
        size, horizon = self.architecture.future_segment, self.architecture.horizon
        outputs, copied = self.head(steps).float().split([size * _OUTPUTS, self.architecture.echoes], dim=2)
        outputs = outputs.unflatten(2, (size, _OUTPUTS)).flatten(1, 2)[:, :horizon]
        forecast = batch["base"] + outputs[..., 0]
        if self.architecture.echoes:
            forecast = forecast + (copied.repeat_interleave(size, dim=1)[:, :horizon] * batch["echoes"]).sum(dim=2)
        widths = outputs[..., 1:].clamp(-8, 8).exp()
        inner = _NORMAL_MARGINS[0] * widths[..., :2]
        margins = torch.stack([inner, inner + _NORMAL_MARGINS[1] * widths[..., 2:]], dim=2)
        return {"forecast": forecast, "margins": margins}

    def example_batch(self, rows: int, steps: int) -> dict[str, Tensor]:
        """What `forward` takes, with `steps` segments of history."""
        return {
            "past": torch.randn(rows, steps, self.architecture.past_width),
            "future": torch.randn(rows, len(self.places), self.architecture.future_width),
            "target": torch.arange(rows) % self.architecture.targets,
            "base": torch.randn(rows, self.architecture.horizon),
            "echoes": torch.randn(rows, self.architecture.horizon, self.architecture.echoes),
        }


def build(architecture: AheadArchitecture) -> AheadNetwork:
    return AheadNetwork(architecture)
