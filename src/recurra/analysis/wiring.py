"""The summary of a trained model, with its inputs and outputs named as the user knows them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from recurra.analysis.structure import Summary, leading_to, summarise
from recurra.analysis.tracing import Node, trace_graph
from recurra.engine import network_of
from recurra.model import Model
from recurra.tasks.ahead import AheadTask
from recurra.tasks.generative import LanguageTask
from recurra.tasks.stepwise.series import SeriesTagger
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.task import Task
from recurra.tasks.whole import WholeTask
from recurra.training.devices import own_random_numbers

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
        inputs = {"tokens": columns, "spellings": "letters", "pieces": "pieces", "context": "pieces"}
        return inputs, {"network": targets}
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
    inputs = {"source": columns, "image": columns, "teacher": f"{targets} so far"}
    return inputs, {"log_probs": f"next token of {targets}"}
