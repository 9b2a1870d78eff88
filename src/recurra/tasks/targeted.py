"""What the tasks share whose network has a row of outputs, with a place in it for each target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from recurra.engine import Arrays
from recurra.errors import SettingsError
from recurra.features.schema import Field
from recurra.features.truth import Truth
from recurra.notes import note
from recurra.tasks.readout import Target
from recurra.tasks.task import Task


class TargetedTask(Task):
    targets: list[Target]

    @property
    def fields(self) -> list[Field]:
        return [target.field for target in self.targets]

    @property
    def target_kinds(self) -> dict[str, str]:
        return {field.column: field.kind for field in self.fields}

    def with_threshold(self, threshold: float | None) -> Self:
        """The same model, deciding at another probability."""
        if threshold is None:
            return self
        check_threshold(self.fields, threshold)
        targets = []
        for target in self.targets:
            if target.field.loss == "binary":
                cutoffs = target.field.fit_cutoffs(np.zeros(0), target.metric, threshold)
                parts = {
                    name: replace(getattr(target, name), cutoffs=cutoffs) for name in ("model", "network", "linear")
                }
                target = replace(target, **parts)
            targets.append(target)
        return replace(self, targets=targets)  # type: ignore[type-var]


def output_slices(fields: Sequence[Field]) -> list[slice]:
    """Each target's place among the network's outputs."""
    ends = np.cumsum([field.width for field in fields]).tolist()
    return [slice(end - field.width, end) for field, end in zip(fields, ends, strict=True)]


def by_target(fields: Sequence[Field], outputs: Arrays) -> list[Arrays]:
    return [{name: values[:, place] for name, values in outputs.items()} for place in output_slices(fields)]


def check_threshold(fields: Sequence[Field], threshold: float | None) -> None:
    if threshold is not None and not any(field.loss == "binary" for field in fields):
        raise SettingsError("--threshold needs a target with two classes, or a multi-label one. Leave it out.")


def note_unusable_rows(field: Field, truth: Truth) -> None:
    if missing := int((~truth.present).sum()):
        note(f"{missing:,} rows have no {field.column!r} and are not scored for it.")
    if unseen := int((truth.present & ~truth.known).sum()):
        note(f"{unseen:,} rows have a {field.column!r} that training never saw. They count as wrong.")
