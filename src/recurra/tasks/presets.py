"""The tasks. Each is a shape of network and the kind that its targets usually have."""

from dataclasses import dataclass

from recurra.errors import SettingsError


@dataclass(frozen=True)
class Preset:
    shape: str
    target_kind: str


PRESETS = {
    "classify": Preset("whole", "label"),
    "regress": Preset("whole", "number"),
}


def find_preset(task: str) -> Preset:
    if task not in PRESETS:
        raise SettingsError(f"There is no task {task!r}. Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[task]
