"""Whether an ONNX file is plain arithmetic. An export runs without the `onnx` package, so fields go by number."""

from google.protobuf.empty_pb2 import Empty  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from google.protobuf.unknown_fields import UnknownFieldSet  # type: ignore[import-untyped]

# Field numbers of ModelProto, GraphProto, NodeProto and AttributeProto.
_GRAPH, _FUNCTIONS = 7, 25
_NODES, _SPARSE_WEIGHTS = 1, 15
_OPERATOR, _ATTRIBUTES, _DOMAIN = 4, 5, 7
_INNER_GRAPHS_OR_SPARSE = (6, 11, 22, 23)


def vet(model: bytes) -> None:
    """Raises a ValueError for what could run for ever, load a library, or grow as it is opened."""
    if any(_fields(model, _FUNCTIONS)):
        raise ValueError("it defines functions, which no export does")
    for graph in _fields(model, _GRAPH):
        if any(_fields(graph, _SPARSE_WEIGHTS)):
            raise ValueError("it has sparse weights, which no export does")
        for node in _fields(graph, _NODES):
            nested = any(any(_fields(part, *_INNER_GRAPHS_OR_SPARSE)) for part in _fields(node, _ATTRIBUTES))
            if nested or set(_fields(node, _DOMAIN)) - {b"", b"ai.onnx"}:
                name = b".".join([*filter(None, _fields(node, _DOMAIN)), *_fields(node, _OPERATOR)])
                raise ValueError(f"it uses the operator {name.decode()!r}, which no export does")


def _fields(message: bytes, *numbers: int) -> list[bytes]:
    """The strings and inner messages that have one of these field numbers."""
    try:
        fields = UnknownFieldSet(Empty.FromString(message))
    except DecodeError as error:
        raise ValueError("it is not an ONNX file") from error
    return [field.data for field in fields if field.field_number in numbers and isinstance(field.data, bytes)]
