"""A table's columns by their part in a forecast, and its series split in time."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.spacing import Clock
from recurra.data.table import Table, listing
from recurra.data.values import as_labels, as_numbers, is_numeric, is_time
from recurra.errors import DataError, SettingsError
from recurra.features.columns import input_kind, unusable
from recurra.features.covariates import Covariates, visible_cycles
from recurra.features.numbers import Number
from recurra.features.panel import Panel, SeriesLayout
from recurra.features.seasons import find_seasons
from recurra.features.series import MOST_STEP_LABELS
from recurra.features.windows import Framing, History
from recurra.notes import note, warn
from recurra.pipeline.ahead import recipe
from recurra.pipeline.run import Run
from recurra.sequences import runs
from recurra.settings import Settings
from recurra.tasks.ahead import AheadTask, Seen, first_origins, read_panel

_TIME_NAME = re.compile(
    r"(?i)(^|[\W_])(date|datetime|timestamp)($|[\W_])|날짜|일자|일시|시점|[연년]월|^(ds|t|time|step|period)$"
)
_PART_OF_A_DATE = re.compile(r"(?i)^(year|quarter|month|week|day|hour|연도|년도|[연년월일]|분기|주차)$")
_SAMPLE_ROWS = 20_000
_HELD_SHARE, _FEWEST_STEPS = 0.15, 8


@dataclass(frozen=True)
class Dataset:
    layout: SeriesLayout
    framings: list[Framing]  # for validation to choose from
    targets: list[Number]
    covariates: Covariates
    training: History
    cuts: np.ndarray  # [series]: training reads the steps before these
    validation: History
    firsts: np.ndarray  # [series]: validation forecasts the steps from these on
    seen: Seen


def prepare(run: Run, data: Any, valid_data: Any) -> Dataset:
    settings, parent = run.settings, run.parent_task(AheadTask)
    if parent:
        layout, table, panel = parent.layout, *read_panel(data, settings, parent.layout, parent.forecaster.covariates)
    else:
        named = [*(settings.target or ()), *(settings.known or ()), settings.group, settings.time_column]
        table = read_table(data, reading_options(settings, tuple(filter(None, named))))
        layout, past, known = _choose_columns(table, settings)
        panel = layout.read(table)
        layout = replace(layout, spacing=panel.spacing)
    _check_lengths(panel, settings.horizon or (parent.forecaster.framing.horizon if parent else 1))
    spacing = f", one {panel.spacing.name}" * (panel.spacing.dated or panel.spacing.step != 1)
    note(f"Series: {len(panel):,}, with {panel.lengths.sum():,} steps in all{spacing}")

    def cuts_for(horizon: int) -> np.ndarray:
        held = np.minimum(np.maximum(horizon, (_HELD_SHARE * panel.lengths).astype(np.int64)), panel.lengths // 3)
        return panel.ends - held * (valid_data is None)

    if parent:
        framings, cuts = [parent.forecaster.framing], cuts_for(parent.forecaster.framing.horizon)
        targets, covariates = parent.forecaster.targets, parent.forecaster.covariates
    else:
        seasons = [settings.season] if settings.season else _find_seasons(panel, cuts_for(1))
        horizon = settings.horizon or recipe.default_horizon(seasons[0], panel.lengths)
        cuts = cuts_for(horizon)
        framings = recipe.framings(settings, horizon, seasons, cuts - panel.starts, len(layout.targets))
        rows = panel.rows[runs(panel.starts, cuts - panel.starts)]
        early = table.take(np.sort(rows[rows >= 0]))
        span = np.ptp(panel.times[np.r_[panel.starts, cuts - 1]])
        timed = panel.spacing.dated and settings.recipe != "plain"
        covariates = Covariates.fit(early, past, known, visible_cycles(panel.spacing.duration, span) if timed else [])
        targets, panel = [Number.fit(early, target) for target in layout.targets], covariates.add_to(panel, table)
    training = History(panel)
    for target, latest in zip(layout.targets, training.latest, strict=True):
        if not (latest[cuts - 1] > panel.starts).any():
            raise DataError(f"{table.source} has too few early values of {target!r} to learn from. Leave it out.")

    validation, firsts = training, cuts
    if valid_data is not None:
        later, firsts = _after(layout, panel, read_panel(valid_data, settings, layout, covariates)[1], framings[-1])
        validation = History(later)
    seen = Seen(layout.identities(panel), panel.times[panel.ends - 1])
    if parent:
        if (firsts < parent.seen.first_new_steps(layout, validation.panel)).any():
            warn("The --init-from model has trained on steps that validate this one, so the score flatters it.")
        seen = Seen(np.r_[parent.seen.identities, seen.identities], np.r_[parent.seen.last_times, seen.last_times])
    return Dataset(layout, framings, targets, covariates, training, cuts, validation, firsts, seen)


def _choose_columns(table: Table, settings: Settings) -> tuple[SeriesLayout, dict[str, str], dict[str, str]]:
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
            note(f"{title}: {', '.join(f'{name} ({kind})' for name, kind in columns.items())}")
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


def _check_lengths(panel: Panel, horizon: int) -> None:
    longest = int(panel.lengths.max())
    if longest < _FEWEST_STEPS:
        raise DataError(
            f"The longest series of {panel.source} has {longest} steps, and a forecast needs {_FEWEST_STEPS}. "
            "Give a table with one row a step, and check --group."
        )
    if longest < 2 * horizon:
        raise SettingsError(
            f"The longest series of {panel.source} has {longest:,} steps, too few for a horizon of {horizon:,}. "
            f"Set --horizon to {longest // 2:,} or less."
        )


def _find_seasons(panel: Panel, cuts: np.ndarray) -> list[int]:
    lengths = cuts - panel.starts
    early = panel.take(runs(panel.starts, lengths), lengths, panel.names)
    spans = History(early).spans(early.offsets[1:])
    return find_seasons(spans.take(np.flatnonzero(spans.lengths)), panel.spacing.cycles)


def _after(layout: SeriesLayout, train: Panel, valid: Panel, framing: Framing) -> tuple[Panel, np.ndarray]:
    """The series of `--valid`, each behind the training series that it continues, and their first steps to score."""
    shift, pieces, new = len(train.times), [], []
    arrays = {
        name: np.concatenate([getattr(train, name), getattr(valid, name)])
        for name in ("times", "rows", "past", "known")
    }
    both = replace(valid, values=np.hstack([train.values, valid.values]), **arrays)
    trained = {key: series for series, key in enumerate(layout.keys(train))}
    alike = set(layout.identities(train).tolist())
    for series, (key, identity) in enumerate(zip(layout.keys(valid), layout.identities(valid).tolist(), strict=True)):
        own, earlier = np.arange(valid.starts[series], valid.ends[series]), np.arange(0)
        if key in trained:
            earlier = np.arange(train.starts[trained[key]], train.ends[trained[key]])
            if layout.time:
                positions = valid.spacing.positions(np.r_[train.times[earlier[-1]], valid.times[own]])
                ahead = np.round(positions[1:] - positions[0])
            else:
                ahead = np.arange(1, len(own) + 1) - len(earlier) * (identity in alike)
            if ahead[-1] > 0 and ahead[0] <= 1 + framing.horizon:
                own = own[ahead > 0]
                earlier = np.r_[earlier, np.full(int(ahead[ahead > 0][0]) - 1, -1)]
            else:
                earlier = np.arange(0)
        pieces.append(np.r_[earlier, own + shift])
        new.append(len(earlier))
    steps = np.concatenate(pieces)
    # Between the two files, a step that neither has is a copy of the one before it, without its values.
    gaps, last_real = steps < 0, np.maximum.accumulate(np.where(steps < 0, 0, np.arange(len(steps))))
    joined = both.take(steps[last_real], np.array([len(piece) for piece in pieces]), valid.names)
    joined.values[:, gaps] = np.nan
    joined.times[:] = joined.spacing.advance(joined.times, np.arange(len(steps)) - last_real)
    if not any(new):
        note(f"{valid.source} does not continue the training series, so its series are taken as other ones.")
    return joined, first_origins(joined, joined.starts + new, framing.lookback, framing.horizon)
