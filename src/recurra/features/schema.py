"""Everything that was fitted to the training rows, and the arrays that it makes of a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from recurra import limits
from recurra.batching import Encoded
from recurra.data.table import Table
from recurra.errors import DataError
from recurra.features.audio import AudioInput
from recurra.features.bag import NgramBag, encode_bags
from recurra.features.labels import Label
from recurra.features.multi_labels import MultiLabel
from recurra.features.numbers import Number
from recurra.features.series import SeriesInput
from recurra.features.sparse import Sparse
from recurra.features.summary import FrameSummary
from recurra.features.text import TextInput
from recurra.sequences import Ragged
from recurra.stored import stored

# A column with one value, or one set of labels, a row.
Field = Label | MultiLabel | Number
Frames = SeriesInput | AudioInput
Texts = Mapping[str, list[str]]


@stored("inputs")
@dataclass(frozen=True)
class Inputs:
    """What the network reads. Arrays are named by place, since a column's name can be any text."""

    text: TextInput | None
    frames: list[Frames]
    fields: list[Field]

    @property
    def text_columns(self) -> list[str]:
        return self.text.columns if self.text else []

    @property
    def kinds(self) -> dict[str, str]:
        kinds = dict.fromkeys(self.text_columns, "text")
        for frames in self.frames:
            columns = frames.channels if isinstance(frames, SeriesInput) else [frames]
            kinds |= {column.column: column.kind for column in columns}
        return kinds | {field.column: field.kind for field in self.fields}

    @property
    def field_width(self) -> int:
        return sum(field.input_width for field in self.fields)

    def encode(self, table: Table, texts: Texts, max_length: int | None = None) -> Encoded:
        """Sequences come whole. With a `max_length`, at which the caller will cut them, none is too long."""
        arrays: dict[str, Ragged] = {f"frames{i}": frames.encode(table) for i, frames in enumerate(self.frames)}
        if self.text:
            arrays |= {f"text{i}": self.text.encode(texts[column]) for i, column in enumerate(self.text.columns)}
        if self.fields:
            arrays |= Sparse.side_by_side([field.entries(table) for field in self.fields]).named("fields")
        encoded = Encoded(arrays)
        if max_length is None and len(encoded) and encoded.longest > limits.SEQUENCE_STEPS:
            raise DataError(
                f"{table.locate(int(encoded.costs.argmax()))} has {encoded.longest:,} steps, and the limit for one "
                f"sequence is {limits.SEQUENCE_STEPS:,}. Split it, or train with --max-length to skip its end."
            )
        return encoded


@stored("linear_inputs")
@dataclass(frozen=True)
class LinearInputs:
    """What the linear model reads: n-grams first, then summaries of frames, then the network's own fields."""

    bags: list[NgramBag]
    summaries: list[FrameSummary]
    field_width: int

    @property
    def ngram_width(self) -> int:
        return sum(bag.width for bag in self.bags)

    @property
    def width(self) -> int:
        return max(1, self.ngram_width + sum(summary.width for summary in self.summaries) + self.field_width)

    def encode(self, texts: Texts, encoded: Encoded) -> Encoded:
        by_column = groupby(self.bags, lambda bag: bag.column)
        blocks = [block for column, bags in by_column for block in encode_bags(list(bags), texts[column])]
        blocks += [summary.encode(encoded.ragged(summary.sequence)) for summary in self.summaries]
        if self.field_width:
            # Fields have unit variance each, while a whole text has length one.
            values = encoded.ragged("fields.values").values * np.float32(0.3)
            blocks.append(Sparse(encoded.ragged("fields.ids"), values, self.field_width))
        return Encoded(Sparse.side_by_side(blocks).named("linear"))
