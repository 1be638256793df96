"""Finds what each ONNX node computes, in the terms that kernels are written in."""

import math

import numpy as np

from slicewright.pipeline.frontend.describe_cpu_only import describe_cpu_only, describe_suppression
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.schedules.cpu_only import CpuOnly
from slicewright.schedules.operators.match import match
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Dense,
    MatMul,
    OperandTypes,
    Operation,
    Pool,
    Window,
)

Heavy = Conv | ConvTranspose | Dense | MatMul | Pool
_MOST_PHASES = 4096  # of a transposed convolution; each is a kernel call


def describe_node(graph: Graph, node: Node) -> Heavy | CpuOnly | Operation | None:
    """A workload with a kernel of its own, an operation for the generic kernels, or None if not native."""
    if any(name and name not in graph.types for name in (*node.inputs, *node.outputs)):
        return None
    if node.op == "NonMaxSuppression":
        return describe_suppression(graph, node)
    if not graph.sizes.unchecked.isdisjoint(node.outputs):
        return None
    outputs = [name for name in node.outputs if name]
    if tuple(outputs) != node.outputs[: len(outputs)]:
        return describe_cpu_only(graph, node)
    if node.op in ("ConvInteger", "MatMulInteger"):
        return _integer_sums(graph, node)
    if workload := _heavy(graph, node, outputs) or describe_cpu_only(graph, node):
        return workload
    return match(
        node.op,
        node.attributes,
        graph.opsets[""],
        [graph.types.get(name) for name in node.inputs],
        [graph.constants.get(name, graph.open_constants.get(name)) for name in node.inputs],
        [graph.types[name] for name in outputs],
    )


def _heavy(graph: Graph, node: Node, outputs: list[str]) -> Heavy | None:
    types = [graph.types[name] for name in (*node.inputs, *outputs) if name]
    if len(outputs) != 1 or len(types) < 2 or any(t.dtype != "float32" or t.size == 0 for t in types):
        return None
    source, result = types[0].shape, types[-1].shape
    constants = [graph.constants.get(name) for name in node.inputs[1:] if name]
    if node.op == "MatMul":
        right = types[1].shape
        if len(right) == 2 and constants[0] is not None:
            return Dense(source, result)
        return MatMul(source, right, result) if min(len(source), len(right)) >= 2 else None
    if len(source) != 4 or node.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    if node.op in ("Conv", "ConvTranspose"):
        return _convolution(node, source, result, constants)
    if node.op in ("GlobalAveragePool", "GlobalMaxPool"):
        return Pool(source, result, Window((source[2], source[3])), "max" if "Max" in node.op else "mean")
    if node.op == "MaxPool":
        return Pool(source, result, _window(node, node.attributes["kernel_shape"]), "max")
    if node.op == "AveragePool":
        window = _window(node, node.attributes["kernel_shape"])
        return Pool(
            source, result, window, "padded_mean" if node.attributes.get("count_include_pad") else "mean"
        )
    return None


def _integer_sums(graph: Graph, node: Node) -> Heavy | None:
    left, right, left_zero, right_zero = (*node.inputs, "", "")[:4]
    first, second, result = (graph.types[name] for name in (left, right, node.outputs[0]))
    types, weights = OperandTypes(first.dtype, second.dtype, result.dtype), graph.constants.get(right)
    zeros = [graph.types[name].shape if name else () for name in (left_zero, right_zero)]
    if 0 in (first.size, second.size) or zeros[0] not in ((), (1,)) or len(zeros[1]) > 1:
        return None
    if weights is not None and (not right_zero or right_zero in graph.constants):
        if node.op == "MatMulInteger" and weights.ndim == 2:
            return Dense(first.shape, result.shape, types=types)
        if node.op == "ConvInteger" and weights.ndim == 4 and node.attributes["auto_pad"] == "NOTSET":
            window = _window(node, weights.shape[2:])
            return Conv(first.shape, result.shape, window, node.attributes["group"], types=types)
    if (
        node.op == "MatMulInteger"
        and min(len(first.shape), len(second.shape)) >= 2
        and zeros[1] in ((), (1,))
    ):
        return MatMul(first.shape, second.shape, result.shape, types=types)
    return None


def _convolution(
    node: Node, source: tuple[int, ...], result: tuple[int, ...], constants: list[np.ndarray | None]
) -> Conv | ConvTranspose | None:
    filters = constants[0]
    if filters is None or any(constant is None for constant in constants):
        return None
    window, groups = _window(node, filters.shape[2:]), node.attributes.get("group", 1)
    if node.op == "Conv":
        return Conv(source, result, window, groups)
    if groups > 1 or node.attributes.get("output_shape") or math.prod(window.strides) > _MOST_PHASES:
        return None
    return ConvTranspose(source, result, window)


def _window(node: Node, size: tuple[int, ...]) -> Window:
    get = node.attributes.get
    return Window(
        (size[0], size[1]), get("strides") or (1, 1), get("dilations") or (1, 1), get("pads") or (0,) * 4
    )
