"""A GPU's way of taking steps, on a CPU. A graph is a list of operations, run again on the same memory."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from recurra.training import replay
from recurra.training.step import DeviceStep
from recurra.training.trainer import Trainer

_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.waits = [], []

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = _WAITS & set(operation.tags) or operation is torch.ops.aten.lift_fresh.default
        if waits:
            self.waits.append(operation)
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.calls:
            if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
                for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)


def step_as_on_a_gpu(monkeypatch, *, graphs):
    """Returns the tapes that get made: of the rehearsals, and of the recordings."""
    rehearsed, recorded = [], []

    class Tapes:
        def rehearse(self, function):
            with Tape() as tape:
                rehearsed.append(tape)
                return function(), bool(tape.waits) or not graphs

        def record(self, function):
            with Tape() as tape:
                recorded.append(tape)
                return function(), tape.replay

    def new_step(self):
        return DeviceStep(self.loss, self._optimizer, self.regimen.precision, replay=self.replayable)

    monkeypatch.setattr(replay, "Graphs", Tapes)
    monkeypatch.setattr(Trainer, "_new_step", new_step)
    return rehearsed, recorded
