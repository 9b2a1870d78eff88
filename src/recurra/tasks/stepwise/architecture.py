"""The sizes and choices that a stepwise network is built from."""

from dataclasses import dataclass, field

from recurra.settings import Cell, Merge
from recurra.stored import stored


@stored("context_sizes")
@dataclass(frozen=True, kw_only=True)
class ContextSizes:
    """Those of the language model that a tagger started from."""

    tokens: int
    cell: Cell
    hidden_size: int
    layers: int
    embedding_size: int


@stored("stepwise_architecture")
@dataclass(frozen=True, kw_only=True)
class StepwiseArchitecture:
    cell: Cell
    hidden_size: int
    layers: int
    embedding_size: int
    bidirectional: bool
    merge: Merge
    dropout: float
    recurrent_dropout: float
    token_dropout: float  # of a series, the share of a frame's values
    ngram_dropout: float
    table_dropout: float
    speller_size: int
    output_width: int

    # A network reads either frames or tokens.
    frame_width: int = 0
    table_size: int = 0
    letters: int = 0
    vector_count: int = 0
    vector_width: int = 0
    context: ContextSizes | None = None
    slots: list[int] = field(default_factory=list)  # ids a step in `tokens`, `spellings`, `pieces` and `context`

    @property
    def name(self) -> str:
        """As in "2 x BiGRU 64"."""
        layer = f"{'Bi' * self.bidirectional}{self.cell.upper()} {self.hidden_size}"
        return layer if self.layers == 1 else f"{self.layers} x {layer}"
