"""Training for the one-to-many shape."""

from typing import Any

from recurra.pipeline.generative.conditional import ConditionalJob
from recurra.pipeline.generative.fitting import train_job
from recurra.pipeline.generative.language import LanguageJob
from recurra.pipeline.generative.recipe import FIXED_BY_A_PARENT
from recurra.pipeline.run import Run, Trained


def train(run: Run, data: Any, valid_data: Any) -> Trained:
    run.check_parent(FIXED_BY_A_PARENT)
    job = LanguageJob if run.preset.name == "language" else ConditionalJob
    return train_job(run, job(run, data, valid_data))
