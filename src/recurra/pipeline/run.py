"""What every shape's training is given, and what it gives back."""

import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from recurra.batching import Encoded
from recurra.engine import Engine
from recurra.folder import Writer
from recurra.model import Model
from recurra.sequences import Ragged
from recurra.settings import Settings
from recurra.tasks.presets import Preset
from recurra.tasks.whole import WholeTask
from recurra.training.clock import Deadline
from recurra.training.interruption import Interruption
from recurra.training.state import Checkpoint

_OPTIONS_FREE_TO_CHANGE = ("out", "overwrite", "resume", "quiet", "time_limit", "threads", "device")


@dataclass(frozen=True)
class Run:
    settings: Settings
    preset: Preset
    parent: Model | None  # from --init-from
    device: torch.device
    deadline: Deadline
    writer: Writer | None
    interruption: Interruption

    @property
    def seed(self) -> int:
        return self.settings.seed or 0

    def checkpoint(self, name: str, data: Encoded) -> Checkpoint | None:
        if self.writer is None:
            return None
        options = {key: value for key, value in self.settings.given().items() if key not in _OPTIONS_FREE_TO_CHANGE}
        checksum = zlib.crc32(json.dumps(options, sort_keys=True).encode())
        for column in data.columns.values():
            values = column.values if isinstance(column, Ragged) else column
            checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
        return Checkpoint(self.writer, name, f"{len(data)}-{checksum}")


@dataclass(frozen=True)
class Trained:
    task: WholeTask
    engine: Engine
    history: list[dict[str, Any]]
    validation: dict[str, Any]
    facts: dict[str, Any]
