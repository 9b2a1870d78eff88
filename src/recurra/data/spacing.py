"""The time column of a series, and the distance between its steps.

A time is a float64: a date's microseconds since 1970, or the number itself where the column counts steps or years.
"""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal, Self

import numpy as np
import polars as pl

from recurra.data.cells import FIRST_LOOK, trimmed
from recurra.data.table import Table
from recurra.data.values import as_numbers, as_times, is_numeric
from recurra.sequences import distinct
from recurra.stored import stored

SECOND = 1e6
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
MONTH = YEAR / 12
MONDAY = 4 * DAY  # the first of 1970
_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "millisecond": 1e3}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# 202403, 2024.3, 20240301, 20240301143000, and seconds or milliseconds since 1970.
_DATE_DIGITS = r"^(?:(?:19|20)\d\d(?:\.(?:0?[1-9]|1[0-2])|(?:0[1-9]|1[0-2])(?:\d\d(?:\d{6})?)?)|1\d{9}|1\d{12})$"
_EXCEL_DAYS = r"^[2-6]\d{4}(?:\.\d+)?$"
_DATE_NAME = re.compile(r"(?i)date|timestamp|날짜|일자|일시")


@dataclass(frozen=True)
class Clock:
    """How a column's times are written. Dates with a zone are held as its last row's wall clock shows them."""

    dated: bool
    zone: str | None = None
    offset: float = 0.0
    whole_days: bool = False

    @classmethod
    def of(cls, table: Table, column: str) -> Self:
        values = table.frame[column].drop_nulls()
        if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone and len(values):
            return cls(True, values.dtype.time_zone, values[-1].utcoffset() / timedelta(microseconds=1))
        first = replace(table, frame=values.head(FIRST_LOOK).to_frame())
        text = trimmed(values.gather_every(len(values) // FIRST_LOOK + 1)).drop_nulls()
        if is_numeric(first, column):
            excel = _DATE_NAME.search(column) and text.str.contains(_EXCEL_DAYS).all()
            return cls(bool(excel or text.str.contains(_DATE_DIGITS).all()))
        zone = re.search(r"(?i):\d\d(?:\.\d+)? ?(?:z|utc|gmt|(kst)|([-+]\d\d)(?::?(\d\d))?)$", "".join(text.tail(1)))
        if not zone:
            return cls(True)
        hours, minutes = 9 if zone[1] else int(zone[2] or 0), int(zone[3] or 0)
        name = f"Etc/GMT{-hours:+}" if hours and not minutes else "UTC"
        return cls(True, name, hours * HOUR + np.copysign(minutes, hours) * MINUTE)

    def read(self, table: Table, column: str) -> np.ndarray:
        """NaN where the cell is empty."""
        if not self.dated:
            return as_numbers(table, column).to_numpy()
        return as_times(table, column).cast(pl.Int64).cast(pl.Float64).to_numpy() + self.offset

    def write(self, times: np.ndarray) -> pl.Series:
        if not self.dated:
            return pl.Series(times.round(10) if (times % 1).any() else times.astype(np.int64))
        moments = pl.Series((times - self.offset).round().astype(np.int64)).cast(pl.Datetime("us"))
        if self.zone:
            return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
        return moments.cast(pl.Date) if self.whole_days else moments

    def spell(self, time: float) -> str:
        if not self.dated:
            return f"{time:.12g}"
        return str(datetime(1970, 1, 1) + timedelta(microseconds=time)).removesuffix(" 00:00:00")


@stored("spacing")
@dataclass(frozen=True)
class Spacing:
    unit: Literal["number", "microsecond", "month"] = "number"
    step: float = 1.0
    month_ends: bool = False
    # Which of a week's steps exist, from Monday on, if some never do: weekends, or nights.
    open_slots: np.ndarray | None = None

    @classmethod
    def fit(cls, times: np.ndarray, follows: np.ndarray, *, dated: bool) -> "Spacing":
        """`follows` marks each time but the first that is in the series of the one before it."""
        distances = np.diff(times)[follows]
        if not len(distances):
            return cls("microsecond", DAY) if dated else cls()
        # Gaps only lengthen a distance, so the step is among the shorter ones.
        short = np.quantile(distances, 0.25, method="lower")
        distances = distances[np.abs(distances - short) <= short / 2]
        step = float(np.quantile(distances, 0.5, method="lower"))
        if not dated:
            return cls("number", float(f"{step:.10g}"))
        regular, months = np.mean(distances == step) >= 0.9, round(step / MONTH)
        if months and abs(step - months * MONTH) <= 3 * DAY:
            days = _split_months(times + HOUR)[1] // DAY + 1
            if not regular or not np.ptp(days):
                return cls("month", months, month_ends=bool(days.min() >= 26 and days.max() > 28))
        for unit in () if regular else _UNITS.values():
            if abs(round(step / unit) * unit - step) <= 0.02 * step:
                step = round(step / unit) * unit
                break
        return cls("microsecond", step, open_slots=_open_slots(times, step))

    @property
    def dated(self) -> bool:
        return self.unit != "number"

    @property
    def duration(self) -> float:
        """Of a step between dates, in microseconds."""
        return self.step * (MONTH if self.unit == "month" else 1)

    @property
    def name(self) -> str:
        """As in "every 15 minutes"."""
        if not self.dated:
            return f"every {self.step:g}"
        unit = next((name for name, size in _UNITS.items() if self.step % size == 0), "microsecond")
        count, unit = (self.step, "month") if self.unit == "month" else (self.step / _UNITS.get(unit, 1), unit)
        every = f"every {unit}" if count == 1 else f"every {count:g} {unit}s"
        if self.open_slots is None:
            return every
        if self.step != DAY:
            return f"{every} ({self.open_slots.sum():,} of a week's {len(self.open_slots):,})"
        return f"{every} but {' and '.join(np.array(_WEEKDAYS)[~self.open_slots])}"

    @property
    def cycles(self) -> list[int]:
        """The steps in a day, a week and a year, for those that hold several."""
        if not self.dated:
            return []
        steps = np.array([DAY, WEEK, YEAR]) / self.duration
        if self.open_slots is not None:
            open_days = len(np.unique(np.flatnonzero(self.open_slots) * self.step // DAY))
            steps = self.open_slots.sum() * np.array([1 / open_days, 1, YEAR / WEEK])
        return [round(count) for count in steps if count >= 1.9]

    def positions(self, times: np.ndarray) -> np.ndarray:
        """Times on a scale where a step is 1. NaN for one in a slot that does not exist."""
        if self.unit == "month":
            months, within = _split_months(times)
            return (months + within / MONTH) / self.step
        if self.open_slots is None:
            return times / self.step
        weeks, slots = np.divmod(_slots(times, self.step), len(self.open_slots))
        ranks = np.where(self.open_slots, self.open_slots.cumsum() - 1, np.nan)
        return weeks * self.open_slots.sum() + ranks[slots]

    def advance(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The times so many steps later, or earlier."""
        if self.unit == "month":
            months, within = _split_months(times)
            days, clock = np.divmod(within, DAY)
            months = months + steps * int(self.step)
            first = _month_starts(months)
            last = _month_starts(months + 1) - DAY
            days = np.where(self.month_ends & (days >= 25), 31, days)
            return np.where(steps == 0, times, np.minimum(first + days * DAY, last) + clock)
        if self.open_slots is None:
            return times + steps * self.step
        weeks, ranks = np.divmod(self.positions(times).astype(np.int64) + steps, self.open_slots.sum())
        slots = weeks * len(self.open_slots) + np.flatnonzero(self.open_slots)[ranks]
        return times + (slots - _slots(times, self.step)) * self.step


def _month_starts(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[us]").astype(np.float64)


def _split_months(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole months since 1970, and the microseconds that are left."""
    months = times.astype(np.int64).astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
    return months, times - _month_starts(months)


def _slots(times: np.ndarray, step: float) -> np.ndarray:
    # A reading that comes a little early still belongs to its slot.
    return np.floor((times - MONDAY) / step + 0.05).astype(np.int64)


def _open_slots(times: np.ndarray, step: float) -> np.ndarray | None:
    """A slot is closed if week after week has no row in it, while the others are nearly full."""
    if not MINUTE <= step <= DAY or DAY % step:
        return None
    slots, size = distinct(_slots(times, step)), int(WEEK / step)
    seen = np.bincount(slots % size, minlength=size)
    weeks = (slots[-1] - np.arange(size)) // size - (slots[0] - 1 - np.arange(size)) // size
    is_open = seen > 0.1 * weeks
    closed_often = weeks.min() >= (1 if step == DAY and len(slots) >= 10 else 2) and np.mean(~is_open) >= 1 / 8
    return is_open if closed_often and is_open.any() and seen[is_open].sum() >= 0.8 * weeks[is_open].sum() else None
