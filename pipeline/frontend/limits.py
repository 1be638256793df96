"""Limits far above what real models need, checked before any time or memory is spent on the excess."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import onnx

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.frontend.protos import FunctionKey, function_key, subgraphs

MAX_NODES = 100_000  # with subgraphs, and with local functions inlined
MAX_NESTING = 24  # subgraphs and function calls inside each other
MAX_RANK = 32
MAX_TENSOR_BYTES = 8 * 2**30


def check_tensor(name: str, shape: Sequence[int], item_bytes: int) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"Tensor {name!r} has {len(shape)} axes, past the limit of {MAX_RANK}.")
    if any(extent < 0 for extent in shape):
        raise ModelError(
            f"Tensor {name!r} would have the shape {tuple(shape)}. Check that the input is large enough."
        )
    if math.prod(extent or 1 for extent in shape) * item_bytes > MAX_TENSOR_BYTES:
        raise ModelError(
            f"Tensor {name!r} of shape {tuple(shape)} is past the limit of {MAX_TENSOR_BYTES >> 30} GiB "
            "for one tensor. Use a smaller input shape, or split the tensor."
        )


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(
            f"The model is past the limit of {MAX_NODES:,} nodes, counting subgraphs and inlined functions. "
            "Split it, or export long loops without unrolling them."
        )


def check_encoded(model: memoryview) -> None:
    """Count the main graph's nodes in the file itself: parsed, they take many times its size in memory."""
    graphs = _messages(model, onnx.ModelProto.GRAPH_FIELD_NUMBER)
    nodes = (node for graph in graphs for node in _messages(graph, onnx.GraphProto.NODE_FIELD_NUMBER))
    check_node_count(sum(1 for _ in islice(nodes, MAX_NODES + 1)))


def _messages(message: memoryview, field: int) -> Iterator[memoryview]:
    """The encoded messages in a field. What is not well formed is left to the parser."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = 0
        for count, byte in enumerate(message[position : position + 10]):
            position += 1
            value |= (byte & 127) << 7 * count
            if byte < 128:
                break
        return value

    while position < len(message):
        (number, kind), size = divmod(varint(), 8), varint()
        if number == 0 or kind not in (0, 2):  # a model and a graph hold only integers and strings of bytes
            return
        if kind == 2:
            if number == field:
                yield message[position : position + size]
            position += size


def check_structure(graph: onnx.GraphProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
    """Walk the model as if its functions were inlined. The walk ends at the first limit that it passes."""
    count = 0

    def walk(nodes: Iterable[onnx.NodeProto], depth: int) -> None:
        nonlocal count
        if depth > MAX_NESTING:
            raise ModelError(
                f"The model's subgraphs and functions are nested past the limit of {MAX_NESTING} levels, "
                "or a function calls itself. Flatten the model."
            )
        for node in nodes:
            count += 1
            check_node_count(count)
            if function_key(node) in functions:
                walk(functions[function_key(node)].node, depth + 1)
            for subgraph in subgraphs(node):
                walk(subgraph.node, depth + 1)

    check_node_count(len(graph.node))
    walk(graph.node, 0)
