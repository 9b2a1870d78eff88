"""The tasks. Each is a shape, which names its module in `tasks`, `networks` and `pipeline`."""

from dataclasses import dataclass

from recurra.errors import SettingsError


@dataclass(frozen=True)
class Preset:
    name: str
    shape: str
    target_kind: str  # what its targets usually are


PRESETS = {
    preset.name: preset
    for preset in (
        Preset("classify", "whole", "label"),
        Preset("regress", "whole", "number"),
        Preset("tag", "stepwise", "label"),
        Preset("forecast", "ahead", "number"),
        Preset("language", "generative", "text"),
        Preset("translate", "generative", "text"),
        Preset("caption", "generative", "text"),
    )
}


def find_preset(task: str) -> Preset:
    if task not in PRESETS:
        raise SettingsError(f"There is no task {task!r}. Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[task]
