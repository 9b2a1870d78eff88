"""From a traced graph to the file that ships: simplified, with plain names, and without its weights."""

import json
from typing import Any

import onnx_ir as ir
import safetensors.numpy
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript.optimizer import optimize_ir

from recurra.engine import Arrays
from recurra.engines.onnx_runtime import WEIGHT
from recurra.folder import WEIGHTS

_HEADER_SIZE_BYTES = 8  # a safetensors file starts with the size of its JSON header


def finish(model: ir.Model, weights: Arrays) -> bytes:
    graph = model.graph
    optimize_ir(model)
    used = [value for value in graph.inputs if value.uses()]
    graph.inputs.clear()
    stored = _places(weights)
    for value in used:
        if value.name in stored:
            _read_from_file(graph, value, stored[value.name])
        else:
            graph.inputs.append(value)
    _name_axes(graph)
    # The exporter's notes hold stack traces, with the paths of the machine that ran it.
    ClearMetadataAndDocStringPass()(model)
    return ir.to_proto(model).SerializeToString()


def describe(model: ir.Model) -> dict[str, Any]:
    """What the engine must know of a finished graph: its weights, and the inputs that each output depends on."""
    graph = model.graph
    sources: dict[ir.Value | None, set[Any]] = {value: {value.name} for value in graph.inputs}
    for node in graph:
        sources |= dict.fromkeys(node.outputs, set().union(*(sources.get(value, ()) for value in node.inputs)))
    return {
        "weights": [name.removeprefix(WEIGHT) for name in graph.initializers if name.startswith(WEIGHT)],
        "outputs": {value.name: sorted(sources[value]) for value in graph.outputs},
    }


def _places(weights: Arrays) -> dict[str, ir.ExternalTensor]:
    """Each weight where the folder's safetensors file has it, so that any ONNX runtime can find it there."""
    content = safetensors.numpy.save(dict(weights))
    start = _HEADER_SIZE_BYTES + int.from_bytes(content[:_HEADER_SIZE_BYTES], "little")
    header = json.loads(content[_HEADER_SIZE_BYTES:start])
    return {
        WEIGHT + name: ir.ExternalTensor(
            WEIGHTS,
            start + header[name]["data_offsets"][0],
            array.nbytes,
            ir.DataType.from_numpy(array.dtype),
            shape=ir.Shape(array.shape),
            name=WEIGHT + name,
        )
        for name, array in weights.items()
    }


def _read_from_file(graph: ir.Graph, weight: ir.Value, tensor: ir.ExternalTensor) -> None:
    if tensor.dtype != weight.dtype:
        # Of a float16 table that is only looked up, just the rows in use are widened: half the memory, and no wait.
        lookups = all(node.op_type == "Gather" for node, _ in weight.uses())
        for narrow in [node.outputs[0] for node, _ in weight.uses()] if lookups else [weight]:
            uses, widen = list(narrow.uses()), ir.node("Cast", [narrow], {"to": ir.DataType.FLOAT})
            widen.outputs[0].name = f"float.{narrow.name}"
            for node, index in uses:
                node.replace_input_with(index, widen.outputs[0])
            graph.append(widen)
        graph.sort()
    weight.const_value, weight.type = tensor, ir.TensorType(tensor.dtype)
    graph.register_initializer(weight)


def _name_axes(graph: ir.Graph) -> None:
    """The first axis is `batch`, and any other free one is named by its place. The rest is left to inference."""
    for node in graph:
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = value.type = None
            value.metadata_props.clear()
    for value in (*graph.inputs, *graph.outputs):
        assert value.shape is not None
        sizes = [size if isinstance(size, int) else f"{value.name}_{axis}" for axis, size in enumerate(value.shape)]
        value.shape = ir.Shape(["batch", *sizes[1:]])
        value.metadata_props.clear()
