"""Dates and times as people write them: 2024-03-01, 2024.3.1, 2024년 3월 1일 오후 2:30, 1 Mar 2024, 03/25/2024."""

import polars as pl

from recurra.data.cells import FIRST_LOOK, Cells, flatten, trimmed
from recurra.data.table import Table
from recurra.data.text import each_value

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? | ?\([월화수목금토일]\)| [월화수목금토일]요일"
_CLOCK = (
    r"(?:(?:t|,? |_)(?P<before>오전|오후|am|pm)? ?(?P<hour>\d{1,2})"
    r"(?:(?::|시 ?)(?P<minute>\d{1,2})(?:(?::|분 ?)(?P<second>\d{1,2}(?:[.,]\d+)?)초?|분)?|시)"
    r" ?(?P<after>am|pm)? ?(?P<zone>z|utc|gmt|kst|[-+]\d\d(?::?\d\d)?)?)?"
)
_YEAR, _MONTH, _DAY = r"(?P<year>[12]\d{3})", r"(?P<month>\d{1,2})", r"(?P<day>\d{1,2})"
_SHORT_YEAR = r"(?P<year>[12]\d{3}|\d\d)"
_DATES = (
    rf"{_YEAR}[-./] ?{_MONTH}[-./] ?{_DAY}\.?",
    rf"{_SHORT_YEAR} ?[년年] ?{_MONTH} ?[월月](?: ?{_DAY} ?[일日])?",
    rf"(?P<first>\d{{1,2}})[-./] ?(?P<other>\d{{1,2}})[-./] ?{_YEAR}",
    rf"{_DAY}(?:st|nd|rd|th|\.)?[- /]?{_MONTH_NAME}[- /,]*{_SHORT_YEAR}",
    rf"{_MONTH_NAME}[- ](?:{_DAY}(?:st|nd|rd|th)?,?[- ])?{_YEAR}",
    rf"{_YEAR}[-./] ?{_MONTH}\.?",
    rf"{_MONTH}[-/]{_YEAR}",
    rf"{_YEAR}(?:[- ]?q|년 ?)(?P<quarter>[1-4])(?:분기)?",
    r"(?P<year>(?:19|20)\d\d)(?:년|(?P<month>\d\d)(?P<day>\d\d)?)?",
    r"(?P<first>\d{1,2})[-./] ?(?P<other>\d{1,2})[-./] ?(?P<last>\d{1,2})",
)
_ISO = r"^[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(?:\.\d{1,6})?$"
_PARTS = ("year", "month", "day", "name", "quarter", "first", "other", "last")
_CLOCK_PARTS = ("before", "hour", "minute", "second", "after", "zone")
_ORDERS = ("day_first", "month_first", "year_first")
_EXCEL_DAY_OF_1970 = 25_569


def as_times(table: Table, col: str) -> pl.Series:
    """Datetime in microseconds, or lists of them, with null where missing. A time with a zone is given in UTC."""
    cells = Cells(table, col)
    times = cells.values
    if times.dtype == pl.Datetime:
        times = times.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif times.dtype != pl.Date:
        times = _parse(cells)
    return each_value(table.frame[col], lambda _: times.cast(pl.Datetime("us")))


def is_time(table: Table, col: str) -> bool:
    """Whether the column has values, and each is a date. Of plain numbers, only those like 20240301 count."""
    values = flatten(table.frame[col]).drop_nulls()
    if values.dtype != pl.String and not values.dtype.is_integer():
        return values.dtype in (pl.Date, pl.Datetime)
    text = trimmed(values.head(FIRST_LOOK)).drop_nulls()
    # 1.2.3 is more often a version than a date.
    if text.str.contains(r"^(?:\d{1,7}|\d{9,13}|\d+\.\d+|\d\.\d+\.\d{1,2})$").all():
        return False
    return not _readings(text)["wrong"].any() and not _readings(values.unique())["wrong"].any()


def _parse(cells: Cells) -> pl.Series:
    if cells.values.dtype.is_float():
        problem = "is ambiguous: as a number it may be January or October. Write it like 2024-10."
        cells.refuse(trimmed(cells.values).str.contains(r"^\d{4}\.1$"), problem)
    readings = _readings(cells.values)
    cells.refuse(readings["wrong"], "is not a date. Write it like 2024-03-01 or 2024-03-01 14:30.")
    times = readings["day_first"].clone()
    for origin, indices in cells.by_origin(readings["open"]):
        own = readings[indices]
        known = pl.concat([_readings(cells.sample(origin)), own]).filter("open")
        orders = [order for order in _ORDERS if not known[order].has_nulls()]
        if not orders:
            best = min(_ORDERS, key=lambda order: known[order].null_count())
            problem = "has its day and month in another order than the other dates. Write them all like 2024-03-01."
            cells.refuse(own["open"] & own[best].is_null(), problem, indices)
            orders = [best]
        for order in orders[1:]:
            problem = "is ambiguous: no date in the column shows which number is the day. Write it like 2024-03-01."
            cells.refuse(own[order] != own[orders[0]], problem, indices)
        times.scatter(indices, own[orders[0]])
    return times


def _readings(values: pl.Series) -> pl.DataFrame:
    """Each value as a time in each order of day, month and year. `open` marks those where the order matters."""
    if values.dtype == pl.String and values.str.contains(_ISO).all():  # long sensor logs: ten times faster
        times = values.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
        if times.count() == values.count():
            return pl.DataFrame(dict.fromkeys(_ORDERS, times)).with_columns(open=False, wrong=False)
    text = trimmed(values).str.to_lowercase().str.replace_all(r"\s+", " ").str.replace(_WEEKDAY, "")
    parts = _split(text.str.replace(r"^(\d{8})t?(\d\d)(\d\d)(\d\d)(z?)$", "$1 $2:$3:$4$5"))

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False)

    def day(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        year = pl.when(year < 69).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
        return pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))

    named = pl.col("name").str.head(3).replace_strict(_MONTHS, range(1, 13), default=None, return_dtype=pl.Int64)
    month = pl.coalesce(number("month"), named, number("quarter") * 3 - 2, 1)
    first, other, year = number("first"), number("other"), pl.coalesce(number("year"), number("last"))
    is_open = first.is_not_null()
    fixed = day(year, month, number("day").fill_null(1)).fill_null(pl.lit(_counted(text)))
    # A year has two digits or four, so 3/1/24 is never year first and 24.3.1 never year last.
    year_last = pl.col("last").is_null() | (pl.col("last").str.len_chars() == 2)
    days = (
        pl.when(year_last).then(day(year, other, first)),
        pl.when(year_last).then(day(year, first, other)),
        pl.when(pl.col("first").str.len_chars() == 2).then(day(first, other, number("last"))),
    )
    return (
        parts.with_columns(fixed=fixed, clock=_clock())
        .select(
            *(
                (pl.when(is_open).then(date).otherwise("fixed") + pl.col("clock")).alias(order)
                for order, date in zip(_ORDERS, days, strict=True)
            ),
            open=is_open,
        )
        .with_columns(wrong=pl.lit(text.is_not_null()) & pl.all_horizontal(pl.col(_ORDERS).is_null()))
    )


def _counted(text: pl.Series) -> pl.Series:
    """Excel's days since 1900, and seconds or milliseconds since 1970. Their numbers of digits tell them apart."""
    cell = pl.first()
    count = cell.cast(pl.Float64, strict=False)
    milliseconds = (
        pl.when(cell.str.contains(r"^[1-6]\d{4}(\.\d+)?$"))
        .then(((count - _EXCEL_DAY_OF_1970) * 86_400).round() * 1000)
        .when(cell.str.contains(r"^1\d{9}(\.\d+)?$"))
        .then(count * 1000)
        .when(cell.str.contains(r"^1\d{12}$"))
        .then(count)
    )
    return text.to_frame().select((milliseconds * 1000).round().cast(pl.Int64).cast(pl.Datetime("us"))).to_series()


def _split(text: pl.Series) -> pl.DataFrame:
    """The named parts of each value, by the first pattern that fits it."""
    waiting = text.alias("text").to_frame().with_row_index("index")
    found = [pl.DataFrame(schema={"index": pl.get_index_type(), **dict.fromkeys(_PARTS + _CLOCK_PARTS, pl.String)})]
    for date in _DATES:
        pattern = f"^{date}{_CLOCK}$"
        fits = waiting["text"].str.contains(pattern).fill_null(False)
        found.append(waiting.filter(fits).select("index", pl.col("text").str.extract_groups(pattern).struct.unnest()))
        waiting = waiting.filter(~fits)
        if not waiting["text"].count():
            break
    return pl.concat([*found, waiting.select("index")], how="diagonal").sort("index")


def _clock() -> pl.Expr:
    """The time since midnight, less the zone's offset; null if no clock shows it."""
    hour, minute = (pl.col(name).cast(pl.Int64, strict=False).fill_null(0) for name in ("hour", "minute"))
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    half = pl.coalesce("before", "after")
    hours = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + half.is_in(["pm", "오후"]).cast(pl.Int64) * 12)
    zone = pl.col("zone").replace("kst", "+09").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64, strict=False)
    offset = (zone.sign() * (zone.abs() // 100 * 60 + zone.abs() % 100)).fill_null(0)
    elapsed = pl.duration(hours=hours, minutes=minute - offset, microseconds=(second * 1e6).round().cast(pl.Int64))
    return pl.when((hour <= 24) & (minute < 60) & (second < 61)).then(elapsed)
