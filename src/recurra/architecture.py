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
        return stack_name(self.cell, self.hidden_size, self.layers, self.bidirectional)


@stored("ahead_architecture")
@dataclass(frozen=True, kw_only=True)
class AheadArchitecture:
    """A step of the recurrent layers is a `segment` of the history's steps, or a `future_segment` of the horizon's."""

    cell: Cell
    hidden_size: int
    layers: int
    embedding_size: int
    dropout: float
    recurrent_dropout: float

    segment: int
    future_segment: int
    past_width: int
    future_width: int
    echoes: int  # how many earlier seasons the forecast can copy from
    horizon: int
    targets: int

    @property
    def name(self) -> str:
        return stack_name(self.cell, self.hidden_size, self.layers, False)


@stored("text_encoder")
@dataclass(frozen=True)
class TextEncoderLayout:
    ngrams: int  # rows of the n-grams' own table
    slots: int  # ids a step
    bidirectional: bool
    merge: Merge


@stored("image_encoder")
@dataclass(frozen=True)
class ImageEncoderLayout:
    """With no `blocks`, a small encoder that is trained. Otherwise a frozen ResNet with this many in each stage."""

    side: int
    blocks: list[int]
    bottleneck: bool


@stored("decoder_architecture")
@dataclass(frozen=True, kw_only=True)
class DecoderArchitecture:
    cell: Cell
    hidden_size: int
    layers: int
    embedding_size: int
    attention: bool
    dropout: float
    recurrent_dropout: float
    token_dropout: float

    vocabulary: int
    encoder: TextEncoderLayout | ImageEncoderLayout | None

    @property
    def name(self) -> str:
        """As in "2 x BiGRU 256 encoder, 2 x GRU 256 decoder with attention"."""
        decoder = stack_name(self.cell, self.hidden_size, self.layers, False)
        if self.encoder is None:
            return decoder
        if isinstance(self.encoder, TextEncoderLayout):
            encoder = stack_name(self.cell, self.hidden_size, self.layers, self.encoder.bidirectional)
        else:
            encoder = "frozen ResNet" if self.encoder.blocks else "convolutional"
        return f"{encoder} encoder, {decoder} decoder{' with attention' * self.attention}"


def stack_name(cell: Cell, hidden_size: int, layers: int, bidirectional: bool) -> str:
    layer = f"{'Bi' * bidirectional}{cell.upper()} {hidden_size}"
    return layer if layers == 1 else f"{layers} x {layer}"
