"""`train`, `load` and `export`. The heavy modules are imported on use."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recurra.errors import RecurraError, SettingsError, import_extra, within_memory
from recurra.notes import note, quietly
from recurra.settings import Settings
from recurra.summary import summarise
from recurra.tasks.presets import PRESETS

if TYPE_CHECKING:
    from recurra.engine import Engine
    from recurra.folder import Contents
    from recurra.model import Model


def train(task: str, data: Any, *, config: str | Path | None = None, **options: Any) -> "Model":
    """Train a model for `task`, such as `classify`, on `data`, and save it if `out` is given.

    `data` is a path, a glob, a list of those, a pandas or Polars frame, or `(X, y)`; so is the option `valid`.
    The options are the command line's, with `_` for `-`, and may also stand in the TOML file `config`.

    >>> model = train("classify", "reviews.csv", target="label", out="model")  # doctest: +SKIP
    """
    started = time.perf_counter()
    settings, valid = Settings.parse_training(options, config)
    model = train_with(task, data, valid, settings, started)
    with quietly(settings.quiet):
        note(summarise(model.validation))
    return model


def train_with(task: str, data: Any, valid: Any, settings: Settings, started: float) -> "Model":
    """`train` for checked settings. The time limit counts from `started`, a `time.perf_counter()`."""
    _require_torch("Training")
    from recurra import folder, pipeline
    from recurra.engine import require_trained

    with quietly(settings.quiet), within_memory():
        parent = None if settings.init_from is None else load(settings.init_from)
        if parent is not None:
            require_trained(parent.engine, f"--init-from {settings.init_from}")
        try:
            return pipeline.train(task, data, valid, settings, parent, started)
        except folder.AlreadyFinished as finished:
            note(str(finished))
            assert settings.out is not None
            return load(settings.out)


def load(path: str | Path, *, device: str = "cpu") -> "Model":
    """Open a model folder or an export. Nothing in it is executed."""
    from recurra import folder

    path = Path(path).expanduser()
    contents = folder.read(path)

    from recurra.model import Model
    from recurra.tasks.loading import load_task
    from recurra.tasks.record import check_history

    with folder.reading(path, folder.HISTORY):
        check_history(contents.history)
    make_engine = _engine_maker(path, contents, device)
    with folder.reading(path, folder.CONFIG):
        task, shape = load_task(contents), PRESETS[contents.config["task"]].shape
        record = {key: value for key, value in contents.config.items() if key not in ("model", "graphs")}
        return Model(task, make_engine(shape, task.architecture), record, contents.history)


def export(model: "Model | str | Path", out: str | Path, *, overwrite: bool = False) -> "Model":
    """Write a model, or the one in a folder, as ONNX graphs with all else that prediction needs. Returns the export.

    >>> export("model", "shipped").predict(["생각보다 나쁘지 않았다"])  # doctest: +SKIP
    """
    from recurra import folder
    from recurra.engine import require_trained

    model, out = load(model) if isinstance(model, str | os.PathLike) else model, Path(out).expanduser()
    require_trained(model.engine, "Exporting")
    with folder.claim(out, overwrite=overwrite, export=True) as writer:
        import_extra("onnxscript", "export", "Exporting")
        from recurra.exporting import exported_contents

        writer.save(exported_contents(model))
    return load(out)


def _engine_maker(path: Path, contents: "Contents", device: str) -> Callable[[str, Any], "Engine"]:
    """From a shape and its architecture to the engine. What is wrong with the machine is said now."""
    if contents.graphs:
        from recurra.engines.onnx_runtime import OnnxEngine

        if device not in ("cpu", "auto"):
            raise SettingsError(f"{path} is an export, which runs on the CPU. Leave out --device {device}.")
        return lambda shape, architecture: OnnxEngine(contents, path)
    _require_torch(f"{path} is a trained model, not an export. Running it")
    from recurra.engines.pytorch import TorchEngine
    from recurra.training.devices import choose_device

    return partial(TorchEngine.load, weights=contents.weights, device=choose_device(device))


def _require_torch(purpose: str) -> None:
    """An install that is only meant to run exports has none."""
    if find_spec("torch") is None:
        raise RecurraError(f"{purpose} needs PyTorch, which is not installed. In Recurra's folder, run: pip install .")
