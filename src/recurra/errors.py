"""Errors that a user can mend. The command line prints their message and exits with status 2."""

import importlib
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
