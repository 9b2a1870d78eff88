"""The training data as series, split in time, and what is fitted to its earlier part."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.errors import DataError, SettingsError
from recurra.features.covariates import Covariates, visible_cycles
from recurra.features.numbers import Number
from recurra.features.panel import Panel, SeriesLayout
from recurra.features.seasons import find_seasons
from recurra.features.series import with_numbers
from recurra.features.windows import Framing, History
from recurra.notes import note, warn
from recurra.pipeline.ahead import recipe
from recurra.pipeline.ahead.columns import choose_columns
from recurra.pipeline.run import Run
from recurra.sequences import runs
from recurra.tasks.ahead import AheadTask, Seen, first_origins, read_panel

_HELD_SHARE, _FEWEST_STEPS = 0.15, 8


@dataclass(frozen=True)
class Dataset:
    layout: SeriesLayout
    framing: Framing
    targets: list[Number]
    covariates: Covariates
    training: History
    cuts: np.ndarray  # [series]: training reads the steps before these
    validation: History
    firsts: np.ndarray  # [series]: validation forecasts the steps from these on
    seen: Seen
    validated: Seen | None  # the steps of --valid


def prepare(run: Run, data: Any, valid_data: Any) -> Dataset:
    settings, parent = run.settings, run.parent_task(AheadTask)
    if parent:
        layout, table, panel = parent.layout, *read_panel(data, settings, parent.layout, parent.forecaster.covariates)
    else:
        named = [*(settings.target or ()), *(settings.known or ()), settings.group, settings.time_column]
        table = read_table(data, reading_options(settings, tuple(filter(None, named))))
        layout, past, known = choose_columns(table, settings)
        table = with_numbers(table, past | known | dict.fromkeys(layout.targets, "number"))
        panel = layout.read(table)
        layout = replace(layout, spacing=panel.spacing)
    _check_lengths(panel, settings.horizon or (parent.forecaster.framing.horizon if parent else 1))
    spacing = f", one {panel.spacing.name}" * (panel.spacing.dated or panel.spacing.step != 1)
    note(f"Series: {len(panel):,}, with {panel.lengths.sum():,} steps in all{spacing}")

    def cuts_for(horizon: int) -> np.ndarray:
        held = np.minimum(np.maximum(horizon, (_HELD_SHARE * panel.lengths).astype(np.int64)), panel.lengths // 3)
        return panel.ends - held * (valid_data is None)

    if parent:
        framing, cuts = parent.forecaster.framing, cuts_for(parent.forecaster.framing.horizon)
        targets, covariates = parent.forecaster.targets, parent.forecaster.covariates
    else:
        seasons = [settings.season] if settings.season else _find_seasons(panel, cuts_for(1))
        horizon = settings.horizon or recipe.default_horizon(seasons[0], panel.lengths)
        cuts = cuts_for(horizon)
        framing = recipe.framing(settings, horizon, seasons, cuts - panel.starts, len(layout.targets))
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

    validation, firsts, validated = training, cuts, None
    if valid_data is not None:
        later, firsts = _after(layout, panel, read_panel(valid_data, settings, layout, covariates)[1], framing)
        validation, validated = History(later), Seen.of(layout, later)
    seen = Seen.of(layout, panel)
    if parent:
        if (firsts < parent.seen.first_new_steps(layout, validation.panel)).any():
            warn("The --init-from model has trained on steps that validate this one, so the score flatters it.")
        seen = Seen(np.r_[parent.seen.identities, seen.identities], np.r_[parent.seen.last_times, seen.last_times])
    return Dataset(layout, framing, targets, covariates, training, cuts, validation, firsts, seen, validated)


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
    return find_seasons([span for span in History(panel).spans(cuts) if len(span)], panel.spacing.cycles)


def _after(layout: SeriesLayout, train: Panel, valid: Panel, framing: Framing) -> tuple[Panel, np.ndarray]:
    """The series of `--valid`, each behind the training series that it continues, and their first steps to score."""
    shift, pieces, new, repeated = len(train.times), [], [], 0
    arrays: dict[str, Any] = {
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
                repeated += _repeats(train, earlier, valid, own)
                earlier = np.arange(0)
        pieces.append(np.r_[earlier, own + shift])
        new.append(len(earlier))
    steps = np.concatenate(pieces)
    # Between the two files, a step that neither has is a copy of the one before it, without its values.
    gaps, last_real = steps < 0, np.maximum.accumulate(np.where(steps < 0, 0, np.arange(len(steps))))
    joined = both.take(steps[last_real], np.array([len(piece) for piece in pieces]), valid.names)
    joined.values[:, gaps] = np.nan
    joined.times[:] = joined.spacing.advance(joined.times, np.arange(len(steps)) - last_real)
    if repeated:
        warn(f"{repeated:,} of {len(valid):,} validation series are also in training, which flatters the score.")
    elif not any(new):
        note(f"{valid.source} does not continue the training series, so its series are taken as other ones.")
    return joined, first_origins(joined, joined.starts + new, framing.lookback, framing.horizon)


def _repeats(train: Panel, earlier: np.ndarray, valid: Panel, own: np.ndarray) -> bool:
    """Whether two series have times in common, and the same values at them."""
    times, theirs, ours = np.intersect1d(train.times[earlier], valid.times[own], return_indices=True)
    trained, held = train.values[:, earlier[theirs]], valid.values[:, own[ours]]
    return len(times) > 0 and np.allclose(trained, held, rtol=1e-9, atol=0, equal_nan=True)
