"""Turn your own file into a small, fast recurrent model.

>>> import recurra
>>> model = recurra.train("classify", "reviews.csv", target="label", out="model")  # doctest: +SKIP
>>> recurra.load("model").predict(["생각보다 나쁘지 않았다"])  # doctest: +SKIP
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from recurra.api import export, load, train
from recurra.errors import DataError, ModelError, RecurraError, SettingsError

if TYPE_CHECKING:
    from recurra import analysis, nn
    from recurra.analysis.comparing import compare
    from recurra.analysis.recall import memory_test
    from recurra.estimators import Classifier, Regressor
    from recurra.model import Model
    from recurra.training.own import fit

__all__ = [
    "Classifier",
    "DataError",
    "Model",
    "ModelError",
    "RecurraError",
    "Regressor",
    "SettingsError",
    "analysis",
    "compare",
    "export",
    "fit",
    "load",
    "memory_test",
    "nn",
    "train",
]

# When another program holds a core, OpenMP's usual 8 ms of spinning makes each step many times slower. This is still
# longer than the gaps within a step. It counts if torch is imported later, and yields to the user's own choice.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "60000")

# These import torch or Polars, which `recurra --help` should not wait for.
_ON_USE = {
    "Classifier": "recurra.estimators",
    "Regressor": "recurra.estimators",
    "Model": "recurra.model",
    "compare": "recurra.analysis.comparing",
    "fit": "recurra.training.own",
    "memory_test": "recurra.analysis.recall",
}


def __getattr__(name: str) -> Any:
    if name in ("analysis", "nn"):
        return importlib.import_module(f"recurra.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("recurra")
    if name in _ON_USE:
        return getattr(importlib.import_module(_ON_USE[name]), name)
    raise AttributeError(f"module 'recurra' has no attribute {name!r}")
