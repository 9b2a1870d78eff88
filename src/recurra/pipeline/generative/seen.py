"""Which lines and inputs a model has trained on, so that `--init-from` is not scored on them."""

import numpy as np

from recurra.pipeline.run import Run


def seen_by_parent(run: Run) -> np.ndarray:
    """The low half of each hash."""
    return run.parent.task.seen if run.parent else np.zeros(0, np.uint32)  # type: ignore[attr-defined]


def seen_after(run: Run, hashes: np.ndarray) -> np.ndarray:
    return np.union1d(seen_by_parent(run), hashes.astype(np.uint32))
