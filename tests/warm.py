"""Importing this does the slow part of a first training run, without starting a thread."""

import gc
import signal
from importlib import import_module
from importlib.util import find_spec

from toy_training import classifier

from recurra import nn
from recurra.notes import quietly

with quietly(True):
    classifier(epochs=1, rows=2).run()
    trainer = classifier(epochs=1, rows=2)
    trainer.module.layer = nn.GRU(8, 16, batch_first=True, bidirectional=True)
    trainer.run()
if find_spec("polars"):
    shapes = [f"recurra.pipeline.{shape}" for shape in ("whole", "stepwise", "ahead", "generative")]
    for name in ("pytest", "recurra.cli.printing", "sklearn.linear_model", *shapes):
        import_module(name)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
gc.freeze()
