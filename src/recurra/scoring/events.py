"""A flag's predictions as an operator counts them: events that were caught, and alarms that were false."""

import numpy as np

from recurra.scoring.metrics import Scores
from recurra.sequences import runs


def event_scores(flags: np.ndarray, alarms: np.ndarray, firsts: np.ndarray, ahead: int) -> Scores:
    """An event is a run of `flags`, and an alarm a run of `alarms`; `firsts` flags each sequence's first step.

    The flags are already moved `ahead` steps earlier. Then only an alarm before an event really starts catches it.
    """
    starts, ends = _runs_of(flags, firsts)
    sequence_ends = np.append(np.flatnonzero(firsts), len(flags))
    limits = sequence_ends[np.searchsorted(sequence_ends, starts, side="right")]
    deadlines = np.minimum(starts + ahead, limits) if ahead else ends
    wanted = np.zeros(len(flags), bool)
    wanted[runs(starts, np.maximum(ends, deadlines) - starts)] = True
    return {
        "events": len(starts),
        "events_caught": int(_any_within(alarms, starts, deadlines).sum()),
        "false_alarms": int((~_any_within(wanted, *_runs_of(alarms, firsts))).sum()),
    }


def _runs_of(flags: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    continues = flags & np.roll(flags, 1) & ~firsts
    return np.flatnonzero(flags & ~continues), np.flatnonzero(flags & ~np.roll(continues, -1)) + 1


def _any_within(flags: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    counts = np.concatenate([[0], np.cumsum(flags)])
    return counts[ends] > counts[starts]
