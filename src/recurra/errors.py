"""Errors that a user can mend. The command line prints their message and exits with status 2."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class RecurraError(Exception):
    """The message names the place, the cause and the way out."""


class DataError(RecurraError, ValueError):
    """A data file or frame cannot be read, written or learned from."""


class SettingsError(RecurraError, ValueError):
    """An option is unknown, out of range or does not apply."""


class ModelError(RecurraError):
    """A model folder is missing, damaged or must not be replaced."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RecurraError(
            f"{purpose} needs the {module} package. In Recurra's folder, run: pip install '.[{extra}]'"
        ) from error


@contextmanager
def within_memory() -> Iterator[None]:
    """What is within the limits may still be too much for this machine. torch says so with a RuntimeError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("allocate memory|out of memory|bad_alloc", str(error)):
            raise
        raise out_of_memory() from error


def out_of_memory() -> RecurraError:
    return RecurraError(
        "This needs more memory than is free. Lower the sizes that you set, such as --hidden-size or --batch-size, "
        "or give fewer or shorter rows."
    )
