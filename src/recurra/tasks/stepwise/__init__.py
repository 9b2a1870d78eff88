"""The many-to-many shape: a prediction for each token of a sentence, or for each row of a series."""

from recurra.tasks.stepwise.series import SeriesTagger
from recurra.tasks.stepwise.text import TextTagger

__all__ = ["SeriesTagger", "TextTagger"]
