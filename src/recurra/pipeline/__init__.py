"""A training run from end to end: read, split, fit, save."""

from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from typing import Any

from recurra import folder
from recurra.errors import SettingsError
from recurra.model import Model
from recurra.notes import note, warn
from recurra.pipeline.pretrained import Pretrained
from recurra.pipeline.run import Run, Trial
from recurra.settings import Settings
from recurra.tasks.presets import find_preset
from recurra.training.clock import Deadline, moment, now
from recurra.training.devices import choose_device, using_threads
from recurra.training.interruption import Interruption, deferred_signals
from recurra.training.ranks import joined, ranks

# Paths say nothing about a model, and may say something about its owner.
_PRIVATE_OPTIONS = (
    "out",
    "valid",
    "media_dir",
    "init_from",
    "tokenizer",
    "vectors",
    "image_encoder",
    "target_file",
    "valid_target_file",
)


def train(
    task: str,
    data: Any,
    valid: Any,
    settings: Settings,
    parent: Model | None,
    started: float,
    trial: Trial | None = None,
) -> Model:
    """`started` is the `time.perf_counter()` from which the time limit counts."""
    preset, interruption = find_preset(task), Interruption()
    if settings.resume and settings.out is None:
        raise SettingsError("--resume needs --out, the folder of the interrupted run.")
    if valid is not None and settings.refit:
        settings.refuse(["refit"], "with --valid, since every training row is used already")
    with ExitStack() as stack:
        stack.enter_context(using_threads(settings.threads))
        stack.enter_context(deferred_signals(interruption))
        device, writer = stack.enter_context(joined(choose_device(settings.device))), None
        started = moment(started)
        if settings.out is not None:
            claim = folder.claim(settings.out, overwrite=bool(settings.overwrite), resume=bool(settings.resume))
            writer = folder.Onlooker(settings.out) if ranks().own else stack.enter_context(claim)
        deadline = Deadline() if settings.time_limit is None else Deadline(started + settings.time_limit)
        run = Run(settings, preset, parent, device, deadline, writer, interruption, trial=trial)
        if parent and parent.record["task"] == "language" and preset.shape in ("whole", "stepwise"):
            run = replace(run, parent=None, pretrained=Pretrained.of(parent, settings))
        trained = import_module(f"recurra.pipeline.{preset.shape}").train(run, data, valid)
        record = {
            "recurra": version("recurra"),
            "task": task,
            "options": {name: value for name, value in settings.given().items() if name not in _PRIVATE_OPTIONS},
            "training": trained.facts | {"device": device.type, "seconds": round(now() - started, 2)},
            "validation": trained.validation,
        }
        model = Model(trained.task, trained.engine, record, trained.state.history)
        interrupted = run.interruption.signal_number is not None
        if writer:
            writer.save(model.contents(), finished=not interrupted)
            if interrupted:
                warn(f"Interrupted. The best model so far is in {writer.path}; --resume continues the run.")
            else:
                note(f"Saved the model in {writer.path} after {now() - started:.1f} s.")
    run.interruption.pass_on()
    return model
