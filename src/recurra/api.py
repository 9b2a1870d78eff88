"""`train` and `load`. The heavy modules are imported on use."""

import os
import time
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recurra.notes import note, quietly
from recurra.settings import Settings
from recurra.summary import summarise
from recurra.tasks.presets import PRESETS

if TYPE_CHECKING:
    from recurra.model import Model


def train(task: str, data: Any, *, config: str | Path | None = None, **options: Any) -> "Model":
    """Train a model for `task`, such as `classify`, on `data`, and save it if `out` is given.

    `data` is a path, a glob, a list of those, a pandas or Polars frame, or `(X, y)`; so is the option `valid`.
    The options are the command line's, with `_` for `-`, and may also stand in the TOML file `config`.

    >>> model = train("classify", "reviews.csv", target="label", out="model")  # doctest: +SKIP
    """
    started = time.perf_counter()
    valid = None if isinstance(options.get("valid"), str | os.PathLike) else options.pop("valid", None)
    settings = Settings.parse(options, config)
    model = train_with(task, data, settings, valid=valid, started=started)
    with quietly(settings.quiet):
        note(summarise(model.validation))
    return model


def train_with(task: str, data: Any, settings: Settings, *, valid: Any = None, started: float) -> "Model":
    """`train` for checked settings. The time limit counts from `started`, a `time.perf_counter()`."""
    from recurra import folder, pipeline

    with quietly(settings.quiet):
        parent = None if settings.init_from is None else load(settings.init_from)
        try:
            return pipeline.train(task, data, settings.valid if valid is None else valid, settings, parent, started)
        except folder.AlreadyFinished as finished:
            note(str(finished))
            assert settings.out is not None
            return load(settings.out)


def load(path: str | Path, *, device: str = "cpu") -> "Model":
    """Open a model folder. Nothing in it is executed."""
    from recurra import folder

    path = Path(path).expanduser()
    contents = folder.read(path)

    from recurra.engines.pytorch import TorchEngine
    from recurra.model import Model
    from recurra.stored import unpack
    from recurra.training.devices import choose_device

    chosen = choose_device(device)
    with folder.reading(path, folder.CONFIG):
        shape = PRESETS[contents.config["task"]].shape
        import_module(f"recurra.tasks.{shape}")  # which registers what it stores
        task = unpack(contents.config["model"], contents.features)
        engine = TorchEngine.load(shape, task.architecture, contents.weights, chosen)
        return Model(
            task, engine, {key: value for key, value in contents.config.items() if key != "model"}, contents.history
        )
