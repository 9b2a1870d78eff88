"""What text and series each bring to a training run."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from recurra.batching import Encoded
from recurra.data.steps import Steps
from recurra.engine import Arrays
from recurra.features.truth import Truth
from recurra.networks.stepwise import StepwiseNetwork
from recurra.pipeline.stepwise.batches import Head
from recurra.pipeline.stepwise.recipe import Choices
from recurra.tasks.task import Task


class Learner(ABC):
    """Inputs and targets, fitted to some training sequences. A refit keeps the choices that were validated."""

    choices: Choices
    heads: list[Head]
    encoded: Encoded  # those sequences
    truths: list[Truth]
    sizes: dict[str, Any]  # the architecture's, which follow from the inputs
    text_input: Any = None  # as the task will have it

    @abstractmethod
    def encode(self, steps: Steps) -> Encoded: ...

    @abstractmethod
    def prime(self, network: StepwiseNetwork) -> None:
        """Set the weights that do not start at random."""

    @abstractmethod
    def judge(self, outputs: Arrays) -> tuple[float, dict[str, float]]:
        """From the outputs for the validation sequences, a score to minimise and figures for the history."""

    @abstractmethod
    def calibrate(self, outputs: Arrays) -> tuple[list[Any], dict[str, Any]]:
        """From the same, the task's targets and their validation reports."""

    @abstractmethod
    def task(self, targets: list[Any], network: StepwiseNetwork) -> Task: ...

    def vary(self, arrays: dict[str, np.ndarray], random: np.random.Generator) -> None:  # noqa: B027
        """Change a training batch at random."""
