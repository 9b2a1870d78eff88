"""A trained model as ONNX graphs, which are traced from its network's own code."""

from dataclasses import replace
from pathlib import Path

import torch

from recurra.engines.onnx_runtime import OnnxEngine
from recurra.engines.pytorch import TorchEngine
from recurra.exporting.checking import largest_difference
from recurra.exporting.graphs import describe, finish
from recurra.exporting.requirements import requirements
from recurra.exporting.tracing import trace
from recurra.folder import Contents
from recurra.model import Model
from recurra.notes import note
from recurra.tasks.presets import PRESETS
from recurra.training.devices import own_random_numbers

_CPU = torch.device("cpu")


def exported_contents(model: Model) -> Contents:
    """What the exported folder holds, once it has been checked against the trained network."""
    contents, architecture = model.contents(), model.task.architecture
    # The hashes of the training rows serve only --init-from, and would tell a stranger whether a row was among them.
    features = {name: array[:0] if name == "model.seen" else array for name, array in contents.features.items()}
    # A network of its own: the model's may be on a GPU, or in use by another thread.
    trained = TorchEngine.load(PRESETS[model.record["task"]].shape, architecture, contents.weights, _CPU)
    streams = hasattr(trained.network, "step") and not getattr(architecture, "bidirectional", False)
    note(f"Tracing {architecture.name}.")
    with own_random_numbers(_CPU), torch.no_grad():
        torch.manual_seed(0)
        graphs = trace(trained.network, streams=streams)
        contents = replace(
            contents,
            features=features,
            graphs={name: finish(graph, contents.weights) for name, graph in graphs.items()},
            config=contents.config | {"graphs": {name: describe(graph) for name, graph in graphs.items()}},
            requirements=requirements(model),
        )
        difference = largest_difference(trained, OnnxEngine(contents, Path()), streams=streams)
    note(f"At sizes that tracing never saw, the graphs differ from the trained network by at most {difference:.1e}.")
    return contents
