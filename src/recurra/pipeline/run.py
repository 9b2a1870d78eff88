"""What every shape's training is given, and what it gives back."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from recurra.batching import Encoded
from recurra.engine import Engine
from recurra.errors import SettingsError
from recurra.folder import Writer
from recurra.model import Model
from recurra.pipeline.choices import SIZES, CommonChoices
from recurra.pipeline.pretrained import Pretrained
from recurra.sequences import Ragged
from recurra.settings import READING_OPTIONS, Settings
from recurra.tasks.presets import Preset, find_preset
from recurra.tasks.task import Task
from recurra.training.clock import Deadline
from recurra.training.devices import own_random_numbers, usual_precision
from recurra.training.interruption import Interruption
from recurra.training.state import Checkpoint, State
from recurra.training.trainer import Regimen, Trainer, Validate

_OPTIONS_OF_EVERY_TASK = (
    *READING_OPTIONS,
    *("valid", "out", "overwrite", "resume", "init_from", "seed", "device", "threads", "precision", "quiet"),
    *("time_limit", "epochs", "patience", "batch_size", "learning_rate", "dropout", "recurrent_dropout", "clip"),
    *("recipe", "refit", *SIZES),
)
# Kept back from the time limit to calibrate, save and leave the interpreter.
_CLOSING_SECONDS, _CLOSING_SHARE = 2.0, 0.01
_OPTIONS_FREE_TO_CHANGE = ("out", "overwrite", "resume", "quiet", "time_limit", "threads", "device")
Kind = TypeVar("Kind", bound=Task)
Network = TypeVar("Network", bound=torch.nn.Module)


@dataclass(frozen=True)
class Trial:
    """One of several runs that are compared. They share a split, and a control alters its new network in place."""

    split_seed: int
    alter: Callable[[torch.nn.Module, Any], None] | None = None  # also given the task's `text_input`


@dataclass(frozen=True)
class Run:
    settings: Settings
    preset: Preset
    parent: Model | None  # from --init-from
    device: torch.device
    deadline: Deadline
    writer: Writer | None
    interruption: Interruption
    pretrained: Pretrained | None = None  # in place of a parent that is a language model
    trial: Trial | None = None

    @property
    def seed(self) -> int:
        return self.settings.seed or 0

    @property
    def split_seed(self) -> int:
        return self.trial.split_seed if self.trial else self.seed

    @property
    def training_deadline(self) -> Deadline:
        return self.deadline.earlier(_CLOSING_SECONDS + _CLOSING_SHARE * (self.settings.time_limit or 0))

    def allow_options(self, *own: str) -> None:
        """Refuse every option but these and those that all tasks take."""
        self.settings.allow_only((*_OPTIONS_OF_EVERY_TASK, *own), f"to `{self.preset.name}`")

    def check_parent(self, fixed: Iterable[str]) -> None:
        """Refuse an `--init-from` model of another kind, and the options that such a model has `fixed`."""
        if self.parent:
            theirs = find_preset(self.parent.record["task"])
            # `classify` and `regress` differ only in their outputs.
            if theirs != self.preset and not theirs.shape == self.preset.shape == "whole":
                raise SettingsError(f"`{self.preset.name}` cannot start from a `{theirs.name}` model.")
            self.settings.refuse(fixed, "with --init-from, whose model fixes it")

    def regimen(self, choices: CommonChoices, **own: Any) -> Regimen:
        plain = self.settings.recipe == "plain"
        return Regimen(
            epochs=choices.epochs,
            learning_rate=choices.learning_rate,
            weight_decay=choices.weight_decay,
            clip=choices.clip,
            patience=choices.patience,
            constant_rate=plain,
            seed=self.seed,
            precision=choices.precision or ("float32" if plain else usual_precision(self.device, choices.hidden_size)),
            **own,
        )

    def build(self, network: Callable[..., Network], *arguments: Any) -> Network:
        """A new network, whose random weights depend on the seed alone."""
        with own_random_numbers(self.device):
            torch.manual_seed(self.seed)
            return network(*arguments)

    def alter(self, network: torch.nn.Module, text_input: Any) -> None:
        """Every shape shows its new network here, before training it."""
        if self.trial and self.trial.alter:
            self.trial.alter(network, text_input)

    def parent_task(self, kind: type[Kind]) -> Kind | None:
        """The task of the `--init-from` model, if it is of this kind."""
        return self.parent.task if self.parent and isinstance(self.parent.task, kind) else None

    def train(self, network: torch.nn.Module, data: Encoded, validate: Validate | None, **own: Any) -> State:
        """A resumed run must have the same `data`. A refit has no `validate`. `own` is the rest of the `Trainer`."""
        return Trainer(
            module=network,
            validate=validate,
            validate_first=self.parent is not None,
            interruption=self.interruption,
            checkpoint=self._checkpoint("first" if validate else "refit", data),
            replayable=True,
            **own,
        ).run()

    def _checkpoint(self, name: str, data: Encoded) -> Checkpoint | None:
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
    task: Task
    engine: Engine
    state: State  # of the training that was validated
    validation: dict[str, Any]
    rows: int  # that the model has learned from
    refit: bool

    @property
    def facts(self) -> dict[str, Any]:
        return {"rows": self.rows, "epochs": self.state.epoch, "best_epoch": self.state.best_epoch, "refit": self.refit}
