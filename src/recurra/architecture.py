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
        if not self.texts and not self.frames:
            return f"a hidden layer of {2 * self.hidden_size}, with no sequence to read"
        layer = f"{'Bi' * self.bidirectional}{self.cell.upper()} {self.hidden_size}"
        return layer if self.layers == 1 else f"{self.layers} x {layer}"
