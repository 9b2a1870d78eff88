"""The sizes and choices that a network is built from. A model folder stores them."""

from dataclasses import dataclass
from typing import Any

from recurra import limits
from recurra.errors import SettingsError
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

    def __post_init__(self) -> None:
        stacks, directions = self.texts + len(self.frames), 1 + self.bidirectional
        if stacks > limits.SEQUENCE_COLUMNS:
            raise SettingsError(
                f"{stacks:,} columns hold text or sound, and the limit is {limits.SEQUENCE_COLUMNS}. "
                "Choose some with --input."
            )
        steps = (self.max_length or 1) if self.pooling == "flatten" else 1
        head = stacks * steps * directions * self.hidden_size * self.output_width
        check_weights(self, stacks * directions, self.table_size * self.embedding_size + head, self.bidirectional)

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

    def __post_init__(self) -> None:
        check_weights(self, 2, (self.past_width + self.future_width) * self.embedding_size)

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

    def __post_init__(self) -> None:
        stacks = 2 + self.encoder.bidirectional if isinstance(self.encoder, TextEncoderLayout) else 1
        check_weights(self, stacks, self.vocabulary * self.embedding_size)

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


def check_weights(sizes: Any, stacks: int, others: int, bidirectional: bool = False) -> None:
    """Refuse a network before it is built, by its `stacks` of one direction and the `others` of its large weights."""
    gates, hidden = {"rnn": 1, "gru": 3, "lstm": 4}[sizes.cell], sizes.hidden_size
    inputs = sizes.embedding_size + (sizes.layers - 1) * (1 + bidirectional) * hidden
    if (count := stacks * gates * hidden * (inputs + sizes.layers * hidden) + others) > limits.WEIGHTS:
        raise SettingsError(
            f"The network would have {count // 10**6:,} million weights, and the limit is {limits.WEIGHTS // 10**6} "
            "million. Lower --hidden-size, --layers or --embedding-size."
        )
