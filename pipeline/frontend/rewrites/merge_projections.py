"""Attention's projections of one tensor become a single product, of which each is a slice."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from slicewright.pipeline.frontend.builder import Builder, Rewrite
from slicewright.pipeline.frontend.rewrites.patterns import readers_of
from slicewright.pipeline.frontend.rewrites.spelling import Spelling
from slicewright.pipeline.ir.graph import Graph, Node

_MOST_MERGED = 3  # more are the keys and values of many layers, which would then all be held at once


@dataclass(frozen=True)
class _Projection:
    product: Node
    weights: np.ndarray
    bias: np.ndarray
    result: str


def merge_projections(graph: Graph) -> Rewrite | None:
    """The rewrite for this graph, which has to look ahead. None if there is nothing to merge."""
    readers = readers_of(graph)
    quantised = {node.outputs[0] for node in graph.nodes if node.op == "DequantizeLinear"}
    by_source = defaultdict(list)
    for node in graph.nodes:
        if (projection := _projection(graph, node, readers)) and node.inputs[0] not in quantised:
            by_source[node.inputs[0]].append(projection)
    groups = {
        group[0].product.outputs: group for group in by_source.values() if 1 < len(group) <= _MOST_MERGED
    }
    replaced = {name for group in groups.values() for x in group for name in (*x.product.outputs, x.result)}

    def rewrite(builder: Builder, node: Node) -> bool:
        if node.op not in ("MatMul", "Add") or node.outputs[0] not in replaced:
            return False
        if node.outputs in groups:
            _merge(Spelling(builder, node), groups[node.outputs])
        return True

    return rewrite if groups else None


def _projection(graph: Graph, node: Node, readers: dict[str, list[Node | None]]) -> _Projection | None:
    """A product with constant weights, and its bias, whose columns are then cut into heads."""

    def only_reader(name: str, op: str) -> Node | None:
        reader = readers[name][0] if len(readers[name]) == 1 else None
        return reader if reader and reader.op == op and reader.outputs[0] in graph.types else None

    weights = graph.constants.get(node.inputs[1]) if node.op == "MatMul" else None
    if weights is None or weights.ndim != 2 or weights.dtype != np.float32 or not weights.size:
        return None
    result, bias = node.outputs[0], np.zeros(weights.shape[1], np.float32)
    if adder := only_reader(result, "Add"):
        given = graph.constants.get(adder.inputs[adder.inputs[0] == result])
        if given is None or given.shape != bias.shape:
            return None
        result, bias = adder.outputs[0], given
    cut = only_reader(result, "Reshape")
    shape = graph.types[cut.outputs[0]].shape if cut and result in graph.types else ()
    into_heads = len(shape) > 2 and shape[-2] * shape[-1] == len(bias)
    return _Projection(node, weights, bias, result) if into_heads else None


def _merge(s: Spelling, group: list[_Projection]) -> None:
    builder, name = s.builder, s.node.name
    weights = builder.new_constant(f"{name}/merged", np.concatenate([x.weights for x in group], axis=1))
    merged, bias = s.main("MatMul", s.input(0), weights), np.concatenate([x.bias for x in group])
    if bias.any():
        merged = s.plus(merged, builder.new_constant(f"{name}/bias", bias))
    for x, bounds in zip(group, pairwise(accumulate((len(x.bias) for x in group), initial=0)), strict=True):
        operands = [s.integers(value) for value in (*bounds, -1)]
        builder.add(f"{x.product.name}/Slice", "Slice", [merged, *operands], x.result)
