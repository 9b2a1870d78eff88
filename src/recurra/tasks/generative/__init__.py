"""The one-to-many shape: a language model, or a text written for another text or for an image."""

from recurra.tasks.generative.conditional import ConditionalTask
from recurra.tasks.generative.language import LanguageTask

__all__ = ["ConditionalTask", "LanguageTask"]
