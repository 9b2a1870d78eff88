"""From a table to series on a grid, with no network."""

import logging
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from recurra.data.reading import read_table
from recurra.errors import DataError
from recurra.features.panel import SeriesLayout
from recurra.features.seasons import find_seasons
from recurra.features.windows import Framing, History, Windows
from recurra.notes import logger
from recurra.scoring.forecasts import Errors


@pytest.fixture
def notes(caplog):
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, "recurra"):
        yield caplog
    logger.removeHandler(caplog.handler)


def read(times, values=None, name="t"):
    table = read_table({name: times, "y": np.arange(len(times)) if values is None else values})
    return SeriesLayout(None, name, ["y"]).read(table)


def next_times(panel, count=2):
    return panel.clock.write(panel.times_at(np.zeros(count, int), panel.ends + np.arange(count))).to_list()


def days(first, count, step=1):
    return [first + timedelta(days=step * index) for index in range(count)]


WEEKDAYS = [day for day in days(date(2024, 1, 1), 19) if day.weekday() < 5]
OFFICE_HOURS = [datetime(day.year, day.month, day.day, hour) for day in WEEKDAYS for hour in range(9, 17)]


@pytest.mark.parametrize(
    ("times", "name", "expected"),
    [
        (["2024-02-26", "2024-02-27", "2024-02-28"], "every day", [date(2024, 2, 29), date(2024, 3, 1)]),
        (["2024.3.1", "2024.3.8", "2024.3.15"], "every week", [date(2024, 3, 22), date(2024, 3, 29)]),
        (["2024년 3월 1일", "2024년 4월 1일"], "every month", [date(2024, 5, 1), date(2024, 6, 1)]),
        (["2024.8", "2024.9", "2024.10", "2024.11"], "every month", [date(2024, 12, 1), date(2025, 1, 1)]),
        ([202411, 202412, 202501], "every month", [date(2025, 2, 1), date(2025, 3, 1)]),
        ([20240130, 20240131, 20240201], "every day", [date(2024, 2, 2), date(2024, 2, 3)]),
        (["2023-12-31", "2024-01-31", "2024-02-29"], "every month", [date(2024, 3, 31), date(2024, 4, 30)]),
        (["2023Q3", "2023Q4", "2024Q1"], "every 3 months", [date(2024, 4, 1), date(2024, 7, 1)]),
        (days(date(2024, 1, 1), 4, 28), "every 4 weeks", [date(2024, 4, 22), date(2024, 5, 20)]),
        ([2021, 2022, 2023], "every 1", [2024, 2025]),
        ([0.1, 0.2, 0.3], "every 0.1", [0.4, 0.5]),
        (WEEKDAYS, "every day but Saturday and Sunday", [date(2024, 1, 22), date(2024, 1, 23)]),
        (OFFICE_HOURS, "every hour (40 of a week's 168)", [datetime(2024, 1, 22, 9), datetime(2024, 1, 22, 10)]),
    ],
)
def test_the_spacing_is_read_and_continued(times, name, expected):
    panel = read(times)
    assert (panel.spacing.name, next_times(panel), len(panel.times)) == (name, expected, len(times))


def test_excel_days_are_dates_in_a_column_named_for_them():
    assert next_times(read([45351, 45352], name="날짜"), 1) == [date(2024, 3, 2)]
    assert next_times(read([45351, 45352], name="step"), 1) == [45353]


def test_a_zone_is_kept():
    panel = read([f"2024-0{month}-01T00:00:00+09:00" for month in (1, 2, 3)])
    assert next_times(panel, 1)[0].isoformat() == "2024-04-01T00:00:00+09:00"


def test_an_ambiguous_day_and_month_is_refused_by_name():
    with pytest.raises(DataError, match=r"column 't': '01/02/2024' is ambiguous"):
        read(["01/02/2024", "01/03/2024", "01/04/2024"])


def test_steps_of_59_to_61_seconds_leave_no_gap():
    seconds = np.random.default_rng(0).integers(59, 62, 3000).cumsum().tolist()
    panel = read([datetime(2024, 1, 1) + timedelta(seconds=second) for second in seconds])
    assert (panel.spacing.name, len(panel.times)) == ("every minute", 3000)


def test_gaps_are_filled_and_said(notes):
    panel = read([day for day in days(date(2024, 1, 1), 40) if day.day not in (20, 21)], [1, 2, None, *range(4, 39)])
    filled = History(panel).filled[0]
    assert filled[:4].tolist() == [1, 2, 3, 4] and np.allclose(filled[18:22], [19, 19 + 1 / 3, 19 + 2 / 3, 20])
    assert "2 of 40 steps have no row, first 2024-01-20" in notes.text
    assert "1 rows have no 'y', first row 3" in notes.text


def test_rows_out_of_order_are_sorted(notes):
    assert read([3, 1, 2], [30, 10, 20]).values.tolist() == [[10, 20, 30]]
    assert "put in order" in notes.text


def test_a_repeated_time_is_named():
    with pytest.raises(DataError, match=r"row 3 repeats the time 2024-01-02 of row 2"):
        read(["2024-01-01", "2024-01-02", "2024-01-02"])


def test_a_mistyped_year_is_refused_before_it_fills_memory():
    with pytest.raises(DataError, match=r"row 4 is .* steps after row 3"):
        read(["2024-01-01 00:00", "2024-01-01 00:01", "2024-01-01 00:02", "2204-01-01 00:03"])


@pytest.mark.parametrize("step", [timedelta(hours=1), timedelta(weeks=1)])
def test_another_spacing_than_the_trained_one_is_refused(step):
    layout = SeriesLayout(None, "t", ["y"], read(days(date(2024, 1, 1), 9)).spacing)
    with pytest.raises(DataError, match="every day"):
        layout.read(read_table({"t": [datetime(2024, 1, 1) + index * step for index in range(9)], "y": range(9)}))


@pytest.mark.parametrize(("start", "series"), [(date(2024, 1, 6), 1), (date(2024, 1, 3), 2)])
def test_files_are_one_series_only_if_they_follow_one_another(tmp_path, start, series):
    for name, first in ("a.csv", date(2024, 1, 1)), ("b.csv", start):
        pl.DataFrame({"t": days(first, 5), "y": range(5)}).write_csv(tmp_path / name)
    assert len(SeriesLayout(None, "t", ["y"]).read(read_table(str(tmp_path / "*.csv")))) == series


def test_a_gap_at_the_origin_shows_nothing_of_what_follows():
    def history(later):
        panel = read(range(6), [1, 2, 3, None, None, later])
        cut = Windows(History(panel), Framing(4, 1, 1, [False]), 0, np.array([5]), panel.ends).cut(np.array([0]))
        return cut.scaling.undo(cut.history)[0]

    assert np.allclose(history(1000), [2, 3, 3, 3]) and np.array_equal(history(1000), history(-5))


STEPS, NOISE = np.arange(900), np.random.default_rng(0).normal(size=900)


@pytest.mark.parametrize(
    ("values", "calendar", "expected"),
    [
        (np.sin(STEPS * 2 * np.pi / 37) + 0.3 * NOISE, [], [37]),
        (np.sin(STEPS * 2 * np.pi / 24) + (STEPS % 168 < 48) + 0.1 * NOISE, [24, 168], [24, 168]),
        (STEPS + 5.0 * (STEPS % 7 == 0) + NOISE, [7, 365], [7]),
        (np.sin(STEPS * 2 * np.pi / 90), [7], [90]),
        (NOISE.cumsum(), [7, 365], [1]),
        (STEPS * 1.0, [12], [1]),
        (np.ones(50), [12], [1]),
    ],
)
def test_the_season_is_read_from_the_values(values, calendar, expected):
    assert find_seasons([values], calendar) == expected


def test_scores_are_those_of_their_definitions():
    errors, bands = Errors(np.array([2.0]), 3), np.array([[[9, 11], [0, 40]]] * 3)[None, None]
    errors.add(np.array([[[10, 30, np.nan]]]), np.array([[[10.0, 10, 10]]]), np.array([[[5.0]]]), bands)
    assert errors.scores(0) == pytest.approx(
        {"mae": 10, "mse": 200, "rmse": 200**0.5, "smape": 50, "mase": 2, "mae_standardised": 5, "mse_standardised": 50}
        | {"coverage80": 0.5, "coverage95": 1, "width80": 2, "width95": 40}
    )
