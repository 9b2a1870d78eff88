"""Each column's part in a forecast: time, group, target, past-only or known ahead."""

import re

import numpy as np
import polars as pl

from recurra.data.spacing import Clock
from recurra.data.table import Table, listing
from recurra.data.values import as_labels, as_numbers, is_numeric, is_time
from recurra.errors import DataError, SettingsError
from recurra.features.columns import input_kind, unusable
from recurra.features.panel import SeriesLayout
from recurra.features.series import MOST_STEP_LABELS
from recurra.notes import note
from recurra.settings import Settings

_TIME_NAME = re.compile(
    r"(?i)(^|[\W_])(date|datetime|timestamp)($|[\W_])|날짜|일자|일시|시점|[연년]월|^(ds|t|time|step|period)$"
)
_PART_OF_A_DATE = re.compile(r"(?i)^(year|quarter|month|week|day|hour|연도|년도|[연년월일]|분기|주차)$")
_SAMPLE_ROWS, _MOST_LISTED = 20_000, 20


def choose_columns(table: Table, settings: Settings) -> tuple[SeriesLayout, dict[str, str], dict[str, str]]:
    """The layout, and the kinds of the past-only and of the known inputs."""
    sample = table.take(np.sort(np.random.default_rng(0).permutation(len(table))[:_SAMPLE_ROWS]))
    parts: dict[str, list[str]] = {}
    for option in ("group", "time_column", "target", "known", "ignore", "input"):
        given, flag = getattr(settings, option) or [], f"--{option.replace('_', '-')}"
        names = list(dict.fromkeys(table.column(name, flag) for name in ([given] if isinstance(given, str) else given)))
        for other in parts.keys() - ({"target", "known"} if option == "input" else set()):
            if both := set(names) & set(parts[other]):
                raise SettingsError(f"{listing(both)} is given as {flag} and --{other.replace('_', '-')}. Choose one.")
        parts[option] = names
    asked = {table.column(name, "--kind"): kind for name, kind in settings.kinds().items()}
    free = [name for name in table.frame.columns if not any(name in names for names in parts.values())]
    group = next(iter(parts["group"]), None)
    time = next(iter(parts["time_column"]), None) or _find_time(table, sample, group, free)
    free = [name for name in free if name != time]
    targets = parts["target"] or _default_targets(sample, free, asked)
    for name in (group, time, *targets, *parts["known"], *parts["input"]):
        if name and table.frame[name].dtype.is_nested():
            raise DataError(f"{table.source}: {name!r} holds lists, but `forecast` needs a table with one row a step.")

    named, kinds = [*parts["known"], *parts["input"]], {}
    for name in [*named, *(name for name in free if name not in targets and not parts["input"])]:
        kind = asked.get(name) or ("list" if table.frame[name].dtype.is_nested() else input_kind(sample, name))
        if name not in asked and kind == "text" and as_labels(sample, name).n_unique() <= MOST_STEP_LABELS:
            kind = "label" if name in named else kind
        reason = None if kind in ("number", "label") else "a forecast reads only numbers and labels"
        if name in (*named, *asked):
            if reason:
                raise SettingsError(f"{name!r} is {kind}, but {reason}. Leave it out, or set --kind {name}=label.")
        elif reason := unusable(sample, name, kind) or reason:
            note(f"Left out {name!r}: {reason}.")
            continue
        kinds[name] = kind
    if unused := [name for name, kind in asked.items() if kind != ("number" if name in targets else kinds.get(name))]:
        raise SettingsError(f"--kind names {listing(unused)}, which is no input; a target is a number. Leave it out.")
    known = {name: kinds.pop(name) for name in parts["known"]}
    for title, columns in ("Targets", dict.fromkeys(targets, "number")), ("Past-only", kinds), ("Known ahead", known):
        if columns:
            more = f" and {len(columns) - _MOST_LISTED:,} more" * (len(columns) > _MOST_LISTED)
            note(
                f"{title}: {', '.join(f'{name} ({kind})' for name, kind in list(columns.items())[:_MOST_LISTED])}{more}"
            )
    note(f"Time: {time}" if time else "Time: the rows' own order, as no column of times was found (--time-column)")
    return SeriesLayout(group, time, targets), kinds, known


def _find_time(table: Table, sample: Table, group: str | None, names: list[str]) -> str | None:
    """The column of dates that varies most, or else one that is named for a time and can stand for it."""
    names = [name for name in names if not table.frame[name].dtype.is_nested() and sample.frame[name].n_unique() > 1]
    if dates := [name for name in names if is_time(sample, name)]:
        return max(dates, key=lambda name: sample.frame[name].n_unique())
    series = table.frame[group] if group else pl.Series(table.origin_numbers)
    for name in names:
        whole, part = _TIME_NAME.search(name), _PART_OF_A_DATE.search(name)
        if (whole or part) and not is_numeric(sample, name):
            # Dates with a mistake among them, which reading them will name.
            if is_time(sample.take([0]), name) or is_time(sample.take([len(sample) - 1]), name):
                return name
        elif whole or part:
            times = as_numbers(table, name).to_numpy()
            in_order = max(np.mean(np.diff(times) >= 0), np.mean(np.diff(times) <= 0)) >= 0.9
            distinct = not pl.DataFrame({"series": series, "time": times}).is_duplicated().any()
            even = np.unique(np.diff(np.unique(times)).round(9)).size <= 3
            if (in_order and (whole or distinct)) or (distinct and even) or Clock.of(table, name).dated:
                return name
    return None


def _default_targets(sample: Table, names: list[str], asked: dict[str, str]) -> list[str]:
    if (label := sample.find("label")) in names:
        return [label]
    flat = [
        name for name in names if not sample.frame[name].dtype.is_nested() and asked.get(name, "number") == "number"
    ]
    numbers = [name for name in flat if is_numeric(sample, name)]
    targets = [
        name for name in numbers if not (unusable(sample, name, "number") or _PART_OF_A_DATE.search(name))
    ] or numbers
    if not targets:
        raise DataError(
            f"{sample.source} has no column of numbers to forecast. Its columns: {listing(sample.frame.columns)}. "
            "Give a table with one row a step, and name the column with --target."
        )
    return targets
