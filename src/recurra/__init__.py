"""Turn your own file into a small, fast recurrent model.

>>> import recurra
>>> model = recurra.train("classify", "reviews.csv", target="label", out="model")  # doctest: +SKIP
>>> recurra.load("model").predict(["생각보다 나쁘지 않았다"])  # doctest: +SKIP
"""

import importlib
from typing import TYPE_CHECKING, Any

from recurra.api import load, train
from recurra.errors import DataError, ModelError, RecurraError, SettingsError

if TYPE_CHECKING:
    from recurra import nn
    from recurra.model import Model
    from recurra.training.own import fit

__all__ = ["DataError", "Model", "ModelError", "RecurraError", "SettingsError", "fit", "load", "nn", "train"]

# These import torch or Polars, which `recurra --help` should not wait for.
_ON_USE = {"Model": "recurra.model", "fit": "recurra.training.own"}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("recurra.nn")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("recurra")
    if name in _ON_USE:
        return getattr(importlib.import_module(_ON_USE[name]), name)
    raise AttributeError(f"module 'recurra' has no attribute {name!r}")
