"""The summary, gradients and states of a trained model: what each task's layers and steps mean."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.analysis.flow import Curve, Gradients, curves_of, judge
from recurra.analysis.states import LayerStates, States, states_of
from recurra.analysis.structure import Summary, leading_to, summarise
from recurra.analysis.tracing import Node, trace_graph
from recurra.analysis.watching import Call, recurrent_calls
from recurra.batching import Encoded, sorted_batches
from recurra.data.files import STANDARD_INPUT
from recurra.engine import network_of
from recurra.engines.pytorch import to_tensors
from recurra.errors import DataError, SettingsError
from recurra.explanation.examples import Example
from recurra.model import Model
from recurra.notes import note
from recurra.tasks.ahead import AheadTask
from recurra.tasks.generative import ConditionalTask, LanguageTask
from recurra.tasks.stepwise.series import SeriesTagger
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.task import Task
from recurra.tasks.whole import WholeTask
from recurra.training.devices import own_random_numbers

SAMPLE_ROWS = 128
MOST_STATES = 5000
_SAMPLE_STEPS = 32_768
# Two sizes of made-up batch. An axis that differs between them is free, and is named by what it follows.
_ROWS, _STEPS = (2, 3), (40, 56)


def summary_of(model: Model) -> Summary:
    network, task = network_of(model.engine, "A summary of the layers"), model.task
    first, second, third = (
        _graph(network, task, *size) for size in zip(_ROWS + _ROWS[:1], _STEPS[:1] * 2 + _STEPS[1:], strict=True)
    )
    found = summarise(f"{model.record['task']}: {task.architecture.name}", network, first)
    names = {(False, False): None, (True, False): "batch", (False, True): "steps", (True, True): "batch x steps"}
    layers = []
    for entry, more_rows, more_steps in zip(found.layers, second, third, strict=True):
        sizes = zip(entry.shape, more_rows.shape, more_steps.shape, strict=True)
        shape = [names[size != a, size != b] or size for size, a, b in sizes]
        if entry.role == "input" and shape[-1] == "steps":
            shape[-1] = "ids" if len(shape) > 2 else "values"
        layers.append(replace(entry, shape=shape))
    return replace(found, layers=layers)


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


def refuse_standard_input(data: Any, reader: str) -> None:
    names = data if isinstance(data, list) else [data]
    if any(isinstance(name, str | Path) and Path(name) == STANDARD_INPUT for name in names):
        raise SettingsError(f"{reader} reads its data several times, so standard input will not do. Give a file.")


def _calls(model: Model, encoded: Encoded, rows: np.ndarray) -> list[Call]:
    """Less those of a tagger's helpers, whose steps are letters or pieces of its tokens."""
    network = network_of(model.engine, "Tracing the steps")
    batch = to_tensors(encoded.batch(rows), next(network.parameters()).device)
    return [
        call for call in recurrent_calls(network, [batch], {}) if not call.path.startswith(("speller.", "context."))
    ]


def _graph(network: Any, task: Task, rows: int, steps: int) -> list[Node]:
    with own_random_numbers(torch.device("cpu")):
        made_up: dict[str, Tensor] = network.example_batch(rows, steps)
    device, (inputs, outputs) = next(network.parameters()).device, _ends(task)
    batch = {name: tensor.to(device) for name, tensor in made_up.items() if name != "h"}
    shown = {name: batch[name] for name in inputs if name in batch}
    nodes = trace_graph(network, [batch], {}, shown, lambda path: path == "encoder.backbone")
    nodes = leading_to(nodes, lambda node: node.role == "output" and node.name in outputs)
    names = {"input": inputs, "output": outputs, "join": {"baddbmm": "attention", "bmm": "weighted sum"}}
    nodes = [replace(node, name=names.get(node.role, {}).get(node.name, node.name)) for node in nodes]
    if "linear" in outputs:  # the two outputs are blended outside of the network
        *nodes, own, linear = nodes
        nodes += [
            Node("join", "blend", "join", own.sources + linear.sources, own.shape),
            replace(own, sources=[len(nodes)]),
        ]
    return nodes


def _ends(task: Task) -> tuple[dict[str, str], dict[str, str]]:
    """What the network's inputs and outputs are to the user."""
    columns, targets = ", ".join(task.input_kinds), ", ".join(task.target_kinds)
    if isinstance(task, WholeTask | SeriesTagger):
        blends = any("linear" in target.model.sources for target in task.targets)
        outputs = dict.fromkeys(["network", *["linear"] * blends], targets)
        if isinstance(task, SeriesTagger):
            return {"frames": columns}, outputs
        inputs = {f"text{place}": column for place, column in enumerate(task.inputs.text_columns)}
        inputs |= {f"frames{place}": ", ".join(frames.columns) for place, frames in enumerate(task.inputs.frames)}
        inputs["fields.values"] = ", ".join(field.column for field in task.inputs.fields)
        return inputs | {"linear.values": "n-grams" if task.inputs.text else "summaries"}, outputs
    if isinstance(task, TextTagger):
        return {"tokens": columns, "spellings": "letters", "pieces": "pieces", "context": "pieces"}, {
            "network": targets
        }
    if isinstance(task, AheadTask):
        inputs = {
            "past": "history",
            "future": "the horizon's inputs",
            "base": "base forecast",
            "echoes": "earlier seasons",
        }
        return inputs | {"target": "which target"}, {"forecast": targets, "margins": "bands"}
    if isinstance(task, LanguageTask):
        return {"teacher": f"{columns} so far"}, {"log_probs": "next token"}
    return {"source": columns, "image": columns, "teacher": f"{targets} so far"}, {
        "log_probs": f"next token of {targets}"
    }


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
