"""The sizes and choices that a stepwise network is built from."""

from dataclasses import dataclass, field

from recurra.architecture import check_weights, stack_name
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

    def __post_init__(self) -> None:
        tables = self.table_size * self.embedding_size + self.vector_count * self.vector_width
        check_weights(self, 1 + self.bidirectional, tables, self.bidirectional)

    @property
    def name(self) -> str:
        return stack_name(self.cell, self.hidden_size, self.layers, self.bidirectional)
