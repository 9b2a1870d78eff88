"""Parquet files."""

import io
from collections.abc import Iterator
from typing import IO, Any

import polars as pl

from recurra.data.files import File, check_unpacked_size
from recurra.data.table import BATCH_ROWS, Origin, Table
from recurra.data.varints import read_varint
from recurra.errors import DataError

# Field numbers of the format's FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROW_GROUPS, _COLUMNS, _METADATA, _VALUES, _UNCOMPRESSED_BYTES = 4, 1, 3, 5, 6
_TAIL = 8  # the footer's size, and PAR1


def read_parquet(file: File) -> Iterator[Table]:
    origin, done, size = Origin(file.name), 0, 0
    try:
        packed_size = file.stream.seek(0, io.SEEK_END)
        check_unpacked_size(file.name, _stated_size(file.stream), packed_size)
        file.stream.seek(0)
        file.stream.flush()
        for frame in pl.scan_parquet(file.stream).collect_batches(chunk_size=BATCH_ROWS):
            # A text that repeats is stored once, which the footer does not tell.
            size += sum(int(text.str.len_bytes().cast(pl.Int64).sum()) for text in frame if text.dtype == pl.String)
            check_unpacked_size(file.name, size, packed_size)
            frame = frame.select(pl.exclude(r"^__index_level_\d+__$"))  # pandas' row numbers
            yield Table.at(frame, origin, done + 1)
            done += len(frame)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"{file.name} cannot be read as Parquet: {error}. Save or copy it again.") from error


def _stated_size(stream: IO[bytes]) -> int:
    """The bytes that the values take unpacked, at least. Polars does not tell, and aborts when memory runs out."""
    try:
        stream.seek(-_TAIL, io.SEEK_END)
        stream.seek(-_TAIL - int.from_bytes(stream.read(4), "little"), io.SEEK_END)
        groups = _struct(io.BytesIO(stream.read()))[_ROW_GROUPS]
        chunks = [chunk[_METADATA] for group in groups for chunk in group[_COLUMNS]]
        return sum(max(chunk[_UNCOMPRESSED_BYTES], 4 * chunk[_VALUES]) for chunk in chunks)
    except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise OSError("it is damaged or cut short") from error


def _struct(stream: IO[bytes]) -> dict[int, Any]:
    """By field number, from Thrift's compact protocol."""
    fields, number = {}, 0
    while head := stream.read(1)[0]:
        number = number + (head >> 4) if head >> 4 else read_varint(stream) >> 1
        fields[number] = None if head & 15 in (1, 2) else _value(stream, head & 15)  # the head holds a boolean
    return fields


def _value(stream: IO[bytes], kind: int) -> Any:
    if kind in (4, 5, 6):  # an integer, whose lowest bit is its sign
        return read_varint(stream) >> 1
    if kind in (9, 10):  # a list
        head = stream.read(1)[0]
        return [_value(stream, head & 15) for _ in range(head >> 4 if head >> 4 < 15 else read_varint(stream))]
    if kind == 12:
        return _struct(stream)
    return stream.read(read_varint(stream)) if kind == 8 else stream.read({1: 1, 2: 1, 3: 1, 7: 8}[kind])[0]
