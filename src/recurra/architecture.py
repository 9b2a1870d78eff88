"""The sizes and choices that a network is built from. A model folder stores them."""

from dataclasses import dataclass

from recurra.settings import Cell, Merge, Pooling
from recurra.stored import stored


@stored("frame_layout")
@dataclass(frozen=True)
class FrameLayout:
    """A step of the recurrent layers sees `window` frames, and the next starts `stride` frames later."""

    width: int
    window: int
    stride: int


@stored("architecture")
@dataclass(frozen=True, kw_only=True)
class Architecture:
    cell: Cell
    hidden_size: int
    layers: int
    embedding_size: int
    bidirectional: bool
    merge: Merge
    pooling: Pooling
    max_length: int | None
    dropout: float
    recurrent_dropout: float
    token_dropout: float
    ngram_dropout: float

    texts: int
    table_size: int
    frames: list[FrameLayout]
    field_width: int
    linear_width: int
    output_width: int

    @property
    def name(self) -> str:
        """As in "2 x BiGRU 64"."""
        return f"{f'{self.layers} x ' * (self.layers > 1)}{'Bi' * self.bidirectional}{self.cell.upper()} {self.hidden_size}"
