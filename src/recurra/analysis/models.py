"""The gradients and states of a trained model: what each task's layers and steps mean."""

from dataclasses import replace
from functools import partial

import numpy as np

from recurra.analysis.flow import Curve, Gradients, curves_of, judge
from recurra.analysis.states import LayerStates, States, states_of
from recurra.analysis.watching import Call, recurrent_calls
from recurra.batching import Encoded, sorted_batches
from recurra.engine import network_of
from recurra.engines.pytorch import to_tensors
from recurra.errors import DataError
from recurra.explanation.examples import Example
from recurra.model import Model
from recurra.notes import note
from recurra.tasks.ahead import AheadTask
from recurra.tasks.generative import ConditionalTask
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.task import Task
from recurra.tasks.whole import WholeTask

SAMPLE_ROWS = 128
MOST_STATES = 5000
_SAMPLE_STEPS = 32_768


def gradients_of(model: Model, sample: Encoded) -> Gradients:
    if not len(sample):
        raise DataError("The data has no rows, so there is no gradient to follow.")
    sample = sample.cut(_SAMPLE_STEPS)[0]
    rows = np.sort(sorted_batches(sample.costs, np.arange(len(sample)), SAMPLE_ROWS, 2 * _SAMPLE_STEPS)[0])
    calls, task = _calls(model, sample, rows), model.task
    curves = [curve for call in calls for curve in curves_of(call, every_step_used=_uses_every_step(task, call.path))]
    training = [{name: epoch[name] for name in ("epoch", "gradient_norm", "clipped")} for epoch in model.history]
    return replace(judge(curves, partial(_advice, task)), step=_step_name(task), training=training)


def states_for(model: Model, example: Example) -> States:
    encoded, cut = example.encoded.cut(
        min(MOST_STATES, getattr(model.task.architecture, "max_length", None) or MOST_STATES)
    )
    if cut:
        note(f"The input has {example.encoded.longest:,} steps. The first {encoded.longest:,} are traced.")
    layers: list[LayerStates] = []
    for call in _calls(model, encoded, np.arange(1)):
        names = next((steps for path, steps in example.steps.items() if f"{call.path}.".startswith(f"{path}.")), None)
        layers += states_of(call, names)
    if not layers:
        raise DataError("The input is empty, so it has no step to look at. Give another.")
    return States(layers)


def _calls(model: Model, encoded: Encoded, rows: np.ndarray) -> list[Call]:
    """Less those of a tagger's helpers, whose steps are letters or pieces of its tokens."""
    network = network_of(model.engine, "Tracing the steps")
    batch = to_tensors(encoded.batch(rows), next(network.parameters()).device)
    return [
        call for call in recurrent_calls(network, [batch], {}) if not call.path.startswith(("speller.", "context."))
    ]


def _uses_every_step(task: Task, path: str) -> bool:
    """Or else only the layer's last state, which must then hold the whole sequence."""
    if isinstance(task, WholeTask):
        return task.architecture.pooling != "last"
    if isinstance(task, ConditionalTask) and path.startswith("encoder"):
        return task.architecture.attention
    return not (isinstance(task, AheadTask) and path == "recurrent")


def _advice(task: Task, curve: Curve) -> str:
    if curve.verdict == "exploding":
        return "Train with --clip 1 and a lower --learning-rate" + ", or with --cell gru" * (curve.cell == "rnn") + "."
    ways = ["--cell gru or --cell lstm, whose gates let a gradient pass"] * (curve.cell == "rnn")
    every_step = _uses_every_step(task, curve.layer.partition("[")[0])
    if not every_step and isinstance(task, WholeTask):
        ways.append("--pooling max or --pooling attention, which give every step a short way to the output")
    elif not every_step and isinstance(task, ConditionalTask):
        ways.append("--attention, which lets the decoder look at every step")
    elif task.text_input is not None and task.text_input.tokenizer.unit == "character":
        ways.append("--tokens subword, which makes sequences shorter")
    ways = ways or ["more --epochs or more data, since gates learn to stay open only where that helps"]
    harmless = "Every step also has its own way to the output, so this limits only patterns that span more steps. "
    return f"{harmless * every_step}If the task needs steps that far back, try {'; or '.join(ways)}."


def _step_name(task: Task) -> str:
    if isinstance(task, AheadTask) and task.architecture.segment > 1:
        return f"segment of {task.architecture.segment} rows"
    if isinstance(task, TextTagger):
        return "token"
    if isinstance(task, WholeTask) and task.architecture.frames:
        stride = task.architecture.frames[0].stride
        return "step" if task.inputs.text else f"run of {stride} frames" if stride > 1 else "frame"
    return "row" if task.text_input is None else task.text_input.tokenizer.unit
