"""Parquet files."""

import io
from collections.abc import Iterator

import polars as pl

from recurra.data.cells import flatten
from recurra.data.files import File, check_unpacked_size
from recurra.data.table import BATCH_ROWS, Origin, Table
from recurra.errors import DataError

_LEAST_VALUE_BYTES = 4


def read_parquet(file: File) -> Iterator[Table]:
    origin, done, size = Origin(file.name), 0, 0
    try:
        packed_size = file.stream.seek(0, io.SEEK_END)
        file.stream.seek(0)
        file.stream.flush()
        scan = pl.scan_parquet(file.stream)
        cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())  # as the footer states them
        check_unpacked_size(file.name, _LEAST_VALUE_BYTES * cells, packed_size)
        for frame in scan.collect_batches(chunk_size=BATCH_ROWS):
            size += sum(map(_size, frame))
            check_unpacked_size(file.name, size, packed_size)
            frame = frame.select(pl.exclude(r"^__index_level_\d+__$"))  # pandas' row numbers
            yield Table.at(frame, origin, done + 1)
            done += len(frame)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"{file.name} cannot be read as Parquet: {error}. Save or copy it again.") from error


def _size(column: pl.Series) -> int:
    values = flatten(column)
    if values.dtype == pl.String:  # `estimated_size` counts a repeated text once
        return int(values.str.len_bytes().cast(pl.Int64).sum())
    return int(values.estimated_size()) if column.dtype.is_nested() or values.dtype == pl.Binary else 0
