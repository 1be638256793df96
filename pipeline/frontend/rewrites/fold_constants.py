"""Nodes whose results are known at compile time: weights being prepared, and arithmetic on fixed shapes."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.evaluate import evaluate, is_plain
from slicewright.pipeline.frontend.protos import subgraphs
from slicewright.pipeline.frontend.read import TensorReader
from slicewright.pipeline.ir.graph import Node

RANDOM = frozenset(
    (
        "Bernoulli",
        "Dropout",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    )
)

# A few bytes of a file can ask for a huge constant. Past these sizes it is computed at run time.
_LARGEST_GROWTH = 64 * 2**20
_TOTAL_GROWTH = 256 * 2**20


def fold_constants(builder: Builder, node: Node) -> bool:
    results = _results(builder, node)
    if results is None:
        return False
    for name, array in zip(filter(None, node.outputs), results, strict=True):
        builder.define(name, array)
    return True


def _results(builder: Builder, node: Node) -> list[np.ndarray] | None:
    graph = builder.graph
    if node.op == "Constant":
        return [_literal(node)]
    if node.op in RANDOM or any(name and name not in graph.constants for name in node.inputs):
        return None
    if any(subgraphs(node.proto)):
        return None
    if node.op in ("Div", "Mod"):
        _refuse_overflow(builder.operand(node, 0), builder.operand(node, 1))
    # Views, so that weights are not copied.
    if node.op == "Transpose":
        return [builder.operand(node, 0).transpose(node.attributes.get("perm"))]
    if node.op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze") and node.outputs[0] in graph.types:
        return [builder.operand(node, 0).reshape(graph.types[node.outputs[0]].shape)]
    return evaluate(graph, node) if _worth_folding(builder, node) else None


def _refuse_overflow(dividend: np.ndarray, divisor: np.ndarray) -> None:
    """Dividing the lowest integer by -1 traps, which would end the process inside ONNX Runtime."""
    if dividend.dtype.kind == "i" and np.any((dividend == np.iinfo(dividend.dtype).min) & (divisor == -1)):
        raise OverflowError("it divides the lowest integer by -1")


def _worth_folding(builder: Builder, node: Node) -> bool:
    types = builder.graph.types
    outputs = list(filter(None, node.outputs))
    if not all((dtype := builder.dtype(name)) and is_plain(dtype) for name in outputs):
        return False
    if any(name not in types for name in outputs):
        return node.op in ("NonZero", "Compress", "Unique", "Range") and _is_short(builder, node)
    if node.op in ("Cast", "DequantizeLinear"):
        return True
    read = sum(types[name].nbytes for name in set(node.inputs) if name)
    growth = max(0, sum(types[name].nbytes for name in outputs) - read)
    if growth > _LARGEST_GROWTH or (growth > 1024 and builder.grown_bytes + growth > _TOTAL_GROWTH):
        return False
    builder.grown_bytes += growth
    return True


def _is_short(builder: Builder, node: Node) -> bool:
    if node.op != "Range":
        return builder.operand(node, 0).nbytes <= _LARGEST_GROWTH // 8
    start, limit, step = (float(builder.operand(node, position).item()) for position in range(3))
    return abs(limit - start) <= abs(step) * _LARGEST_GROWTH / 8


def _literal(node: Node) -> np.ndarray:
    ((kind, value),) = node.attributes.items()
    if kind == "sparse_value":
        return TensorReader(None).dense(value)
    if kind == "value":
        return value
    return np.array(value, {"float": np.float32, "int": np.int64, "string": object}[kind[6:].rstrip("s")])
