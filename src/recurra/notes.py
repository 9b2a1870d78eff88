"""Notes for the user. They go to standard error through the `recurra` logger."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def is_first_rank() -> bool:
    """Of the processes that `torchrun` starts, only the first speaks."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


class _StandardError(logging.Handler):
    # Looked up at each note, because progress bars and notebooks replace `sys.stderr`.
    def emit(self, record: logging.LogRecord) -> None:
        if is_first_rank():
            print(record.getMessage(), file=sys.stderr, flush=True)


logger = logging.getLogger("recurra")
logger.addHandler(_StandardError())
logger.setLevel(logging.INFO)
logger.propagate = False


def note(text: str) -> None:
    """Say what Recurra decided or is doing."""
    logger.info(text)


def warn(text: str) -> None:
    """Say something that is shown even in a quiet run."""
    logger.warning(text)


@contextmanager
def quietly(quiet: bool | None) -> Iterator[None]:
    level = logger.level
    logger.setLevel(max(level, logging.WARNING) if quiet else level)
    try:
        yield
    finally:
        logger.setLevel(level)
