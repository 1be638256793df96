"""Limits far above what real models need, checked before any time or memory is spent on the excess."""

import math
from collections.abc import Iterable, Mapping, Sequence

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
