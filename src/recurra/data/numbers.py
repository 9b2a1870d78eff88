"""Numbers as people save them: 1,234.5 and 1.234,5, 12%, ₩3,000 and (45)."""

import polars as pl

from recurra.data.cells import FIRST_LOOK, Cells, flatten, trimmed
from recurra.data.table import Origin, Table
from recurra.data.text import each_value, series_text

_CURRENCY = r"(?:US\$|R\$|[$€£¥₩₹\\]|원|KRW|USD|EUR|GBP|JPY|CHF)"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
# Digits with the first mark as the decimal one, and the second, a space or an apostrophe between thousands.
_NUMBER = r"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{1} '’]\d{{3}})+)(?:[{0}]\d*)?|[{0}]\d+)" + _EXPONENT + "$"
_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"
_STRAY_SHARE = 0.05
_FEW_CODES = 20  # so few distinct numbers beside a word may well be categories


def as_numbers(table: Table, col: str) -> pl.Series:
    """Float64, or List(Float64) for a list column, with null where a value is missing."""
    cells = Cells(table, col)
    numbers = cells.values.cast(pl.Float64).fill_nan(None) if _is_typed(cells.values) else _parse(cells)
    cells.refuse(numbers.is_infinite(), "is not a finite number. Correct it, or leave the cell empty.")
    return each_value(table.frame[col], lambda _: numbers)


def is_numeric(table: Table, col: str) -> bool:
    """Whether the column holds numbers. A few stray words among many figures are mistakes, for `as_numbers` to name."""
    values = flatten(table.frame[col]).drop_nulls()
    if _is_typed(values):
        return values.dtype != pl.Boolean and values.cast(pl.Float64).fill_nan(None).count() > 0
    if values.dtype != pl.String or _readings(values.head(FIRST_LOOK))["wrong"].sum() > FIRST_LOOK / 2:
        return False
    plain = _plain(values)
    readings = _readings(values.filter(plain.is_null()))
    numbers = pl.concat([plain.fill_nan(None), readings["point"].fill_null(readings["comma"])]).drop_nulls()
    strays = readings["wrong"].sum()
    if strays:
        return strays <= _STRAY_SHARE * len(numbers) and numbers.n_unique() > _FEW_CODES
    return len(numbers) > 0


def _plain(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().cast(pl.Float64, strict=False)


def _is_typed(values: pl.Series) -> bool:
    return values.dtype.is_numeric() or values.dtype == pl.Boolean


def _readings(values: pl.Series) -> pl.DataFrame:
    """Each value read with a decimal point and with a decimal comma; null where it cannot be read that way."""
    text = pl.col("text")
    bare = (
        text.str.replace(r"^[−–]", "-")
        .str.replace(r"^\((.*)\)$", "-$1")
        .str.replace(r"^(.*\d)-$", "-$1")
        .str.replace(rf"^([-+]?) ?{_CURRENCY} ?| ?(?:{_CURRENCY}|%)$", "$1")
    )

    def read(decimal: str, thousands: str) -> pl.Expr:
        digits = pl.col("bare").str.replace_all(f"[{thousands} '’]", "").str.replace(decimal, ".", literal=True)
        digits = pl.when(text.str.ends_with("%")).then(digits + "e-2").otherwise(digits)
        fits = pl.col("bare").str.contains(_NUMBER.format(decimal, thousands))
        return pl.when(fits).then(digits.cast(pl.Float64, strict=False))

    point, comma = pl.col("point"), pl.col("comma")
    return (
        pl.DataFrame({"text": trimmed(values)})
        .with_columns(bare=bare)
        .with_columns(point=read(".", ","), comma=read(",", "."))
        .with_columns(
            wrong=text.is_not_null() & point.is_null() & comma.is_null(),
            ambiguous=(point != comma).fill_null(False),
            mark=pl.when(point.is_null() & comma.is_not_null())
            .then(pl.lit(","))
            .when(comma.is_null() & point.is_not_null())
            .then(pl.lit(".")),
        )
    )


def _parse(cells: Cells) -> pl.Series:
    values = series_text(cells.values)
    plain = _plain(values)
    doubtful = cells.by_origin(values.str.contains(_THOUSANDS))
    if not trimmed(values.filter(plain.is_null())).count() and all(
        _uses_points(cells, origin) for origin, _ in doubtful
    ):
        return plain.fill_nan(None)
    readings = _readings(values)
    cells.refuse(readings["wrong"], "is not a number. Correct it, or leave the cell empty.")
    numbers = readings["point"].fill_null(readings["comma"])
    for origin, indices in cells.by_origin(readings["ambiguous"]):
        own = readings[indices]
        mark = _decimal_mark(cells, origin, own)
        problem = (
            "is ambiguous, because its mark may be a decimal one or may separate thousands. "
            "Save the column with a decimal point and no thousands separators, in a comma-separated or xlsx file."
        )
        if mark is None or (own["mark"] != mark).any():
            cells.refuse(own["ambiguous"], problem, indices)
        if mark == ",":
            numbers.scatter(indices, own["comma"])
    return numbers


def _uses_points(cells: Cells, origin: Origin) -> bool:
    """Whether nothing in a file suggests that a point separates thousands."""
    return origin.separator != ";" and not series_text(cells.sample(origin)).str.contains(r",|\.\d+\.").any()


def _decimal_mark(cells: Cells, origin: Origin, own: pl.DataFrame) -> str | None:
    """How to read 1,234 or 1.234: as the column's first values show, or else as the rest of the file suggests."""
    marks = set(_readings(cells.sample(origin))["mark"].drop_nulls())
    if not marks:
        sample = pl.DataFrame() if origin.sample is None else origin.sample
        columns = sample.head(FIRST_LOOK).select(pl.selectors.string())
        others = [readings for column in columns if not (readings := _readings(column))["wrong"].any()]
        marks = {mark for readings in others for mark in readings["mark"].drop_nulls()}
        # Spreadsheets separate fields with semicolons where the comma is the decimal mark.
        if origin.separator != ";":
            has_commas = own.filter("ambiguous")["bare"].str.contains(",").any()
            return None if marks == {","} and has_commas else "."
    return marks.pop() if len(marks) == 1 else None
