"""Notes for the user. They go to standard error through the `recurra` logger."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _StandardError(logging.Handler):
    # Looked up at each note, because progress bars and notebooks replace `sys.stderr`.
    def emit(self, record: logging.LogRecord) -> None:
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
