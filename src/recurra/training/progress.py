"""The progress bar, and a line for each epoch."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from recurra.notes import is_first_rank, logger, note

# Epochs of a small data set pass too quickly to deserve a line each.
_SECONDS_BETWEEN_LINES = 1.0


class Display:
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task, self._last_line = bar, bar.add_task("", status=""), -_SECONDS_BETWEEN_LINES

    def show(self, epoch: int, step: int, end: int, loss: float, speed: str, seconds_left: float) -> None:
        minutes, seconds = divmod(round(seconds_left), 60)
        status = f"loss {loss:.4f}  {speed}  {minutes}:{seconds:02} left"
        self._bar.update(
            self._task, description=f"epoch {epoch}", completed=step, total=end, status=status, refresh=True
        )

    def finish_epoch(self, record: dict[str, Any], speed: str, *, last: bool) -> None:
        if last or record["seconds"] - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = record["seconds"]
            scores = [f"{name} {value:.4f}" for name, value in record.items() if name.startswith(("loss", "valid"))]
            note("  ".join([f"epoch {record['epoch']:>3}", *scores, speed, f"{record['seconds']:.1f} s"]))


@contextmanager
def display() -> Iterator[Display]:
    """The bar shows on a terminal only, and is drawn from the training loop: a drawing thread would take a core."""
    hidden = not (logger.isEnabledFor(logging.INFO) and sys.stderr.isatty() and is_first_rank())
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[status]}")
    console = Console(stderr=True)
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=hidden) as bar:
        yield Display(bar)
