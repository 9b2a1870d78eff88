"""What every shape's recipe decides, and how options and an earlier model overrule it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from recurra.settings import Settings
from recurra.training.optimizer import Pace
from recurra.training.state import State

SIZES = ("cell", "hidden_size", "layers", "embedding_size")


@dataclass(frozen=True, kw_only=True)
class CommonChoices:
    """Here and in subclasses, the defaults are the plain recipe's."""

    cell: Any = "lstm"
    hidden_size: int = 128
    layers: int = 1
    embedding_size: int = 128
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    epochs: int = 5
    patience: int = 0
    batch_size: int = 64
    learning_rate: float = 1e-3
    clip: float = 0.0
    weight_decay: float = 0.0
    refit: bool = False
    precision: str | None = None  # None leaves it to `Run.regimen`

    def obeying(self, settings: Settings) -> Self:
        """Fields that are named like an option take that option's value."""
        return replace(self, **{name: value for name, value in settings.given().items() if hasattr(self, name)})

    def inheriting(self, architecture: Any, names: Iterable[str]) -> Self:
        """With these sizes of an `--init-from` model, whose weights are moved gently."""
        inherited = {name: getattr(architecture, name) for name in names}
        return replace(self, **inherited, learning_rate=self.learning_rate / 3)

    def for_refit(self, validated: State) -> Self:
        return replace(self, epochs=validated.best_epoch, patience=0)

    def fields_of(self, architecture: Any) -> dict[str, Any]:
        """Those that an architecture's class has too."""
        return {name: value for name, value in vars(self).items() if name in architecture.__dataclass_fields__}


@dataclass(frozen=True, kw_only=True)
class ReaderChoices(CommonChoices):
    """Of the shapes that read tokens or frames, and answer with labels or numbers."""

    bidirectional: bool = False
    merge: Any = "concat"
    token_dropout: float = 0.0
    ngram_dropout: float = 0.0
    embedding_std: float = 1.0
    embedding_rate: float = 1.0  # times the learning rate
    embedding_decay: float = 0.0
    embedding_epsilon: float = 1e-8
    adversarial: float = 0.0  # the push on each input, as a share of its norm
    blend: bool = False

    @property
    def embedding_pace(self) -> Pace:
        return Pace(self.embedding_rate, self.embedding_decay, self.embedding_epsilon)
