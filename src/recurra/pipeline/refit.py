"""A second training on all rows, for data too small to leave its validation rows unlearned."""

from recurra.notes import note
from recurra.pipeline.run import Run
from recurra.training.clock import Deadline
from recurra.training.state import State

_SHARE_BEFORE_REFIT, _LEAST_SHARE_OF_STEPS = 0.46, 0.8


def plan_refit(run: Run, wanted: bool, preparation: float) -> tuple[bool, Deadline]:
    """Whether to refit, and the first training's deadline. `preparation` is the seconds that each needs beforehand."""
    deadline = run.training_deadline
    # By default a second training is only worth it when the first is not left short of time.
    refit = wanted and bool(run.settings.refit or deadline.left > 8 * preparation)
    return refit, deadline.earlier(preparation).share(_SHARE_BEFORE_REFIT) if refit else deadline


def starts_refit(run: Run, first: State, rows: int) -> bool:
    if not first.best_epoch or run.interruption.signal_number is not None:
        return False
    note(f"Training again on all {rows:,} rows, for {first.best_epoch} epochs.")
    return True


def is_sound(first: State, second: State) -> bool:
    """Nothing validates the second network, so it must have run as planned, and nearly as long as the first."""
    enough = _LEAST_SHARE_OF_STEPS * first.history[first.best_epoch - 1]["step"]
    if second.finished and second.best_epoch == second.epoch and second.step >= enough:
        return True
    note("The second training did not run its course, so the validated model is kept.")
    return False
