"""Where a run stands between two epochs, and its form on disk for `--resume`."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from recurra.errors import ModelError
from recurra.folder import Writer, reading
from recurra.training.plan import Plan
from recurra.training.ranks import ranks

Weights = dict[str, Tensor]


@dataclass
class State:
    plan: Plan
    epoch: int = 0
    step: int = 0
    last_step: int | None = None  # set when a plateau ends the run early
    best_epoch: int = 0
    best_score: float | None = None
    finished: bool = False
    out_of_time: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    """One run's resume file. `fingerprint` stands for the data and the options, which must not change."""

    writer: Writer
    name: str
    fingerprint: str

    def save(self, state: State, groups: dict[str, Weights]) -> None:
        if ranks().own:
            return
        tensors = {
            f"{group}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
            for group, weights in groups.items()
            for name, tensor in weights.items()
        }
        metadata = {"fingerprint": self.fingerprint, "state": json.dumps(asdict(state))}
        self.writer.save_resume_state(self.name, safetensors.torch.save(tensors, metadata))

    def load(self, device: torch.device) -> tuple[State, dict[str, Weights]] | None:
        """Begin the run, and return what there is to resume. Only the first rank's machine need have the folder."""
        found: Any
        try:
            found = None if ranks().own else self._read()
        except ModelError as error:
            found = error
        if isinstance(found := ranks().first(found), ModelError):
            raise found
        return found and (found[0], tree_map_only(Tensor, lambda tensor: tensor.to(device), found[1]))

    def _read(self) -> tuple[State, dict[str, Weights]] | None:
        self.writer.begin(self.fingerprint)
        path = self.writer.resume_file(self.name)
        if not path.exists():
            return None
        with reading(path.parent, path.name), safetensors.safe_open(path, "pt") as file:
            if file.metadata()["fingerprint"] != self.fingerprint:
                raise ModelError(
                    f"The interrupted run in {self.writer.path} had other data or options. "
                    "Repeat its command, or leave out --resume and add --overwrite to start afresh."
                )
            saved = json.loads(file.metadata()["state"])
            groups: dict[str, Weights] = {"weights": {}, "best": {}, "optimizer": {}}
            for key in file.keys():  # noqa: SIM118
                group, _, name = key.partition("/")
                groups[group][name] = file.get_tensor(key).clone()
            return State(**saved | {"plan": Plan(**saved["plan"])}), groups
