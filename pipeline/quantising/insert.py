"""Writes a float32 model in QDQ form.

Only what a quantised layer reads is rounded, once, so activations and sums between two such layers keep
their precision. Around convolutions, the light operators read and write 8 bits as well.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from slicewright.pipeline.frontend.protos import Names, copy_node, defined_names

Ranges = Mapping[str, tuple[float, float]]
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_SELECTING = ("MaxPool", "Resize", "Split", "Slice", "Concat")  # their inputs and outputs share one scale
LIGHT = (*_SELECTING, "Add", "AveragePool", "GlobalAveragePool")


def quantisable(model: onnx.ModelProto, ranges: Ranges) -> list[str]:
    """The nodes that multiply a calibrated tensor by finite float32 weights."""
    weights = {x.name: x for x in model.graph.initializer if x.data_type == onnx.TensorProto.FLOAT}

    def suits(node: onnx.NodeProto) -> bool:
        if (
            node.op_type not in PRODUCTS
            or node.domain
            or node.input[0] not in ranges
            or node.input[1] not in weights
        ):
            return False
        array = numpy_helper.to_array(weights[node.input[1]])
        ranks = (3, 4) if node.op_type.startswith("Conv") else (2,)
        return array.ndim in ranks and array.size > 0 and bool(np.isfinite(array).all())

    return [node.name for node in model.graph.node if suits(node)]


def quantised(model: onnx.ModelProto, ranges: Ranges, layers: Collection[str]) -> onnx.ModelProto:
    """A copy in which the nodes named in `layers` multiply in 8 bits."""
    copy = deepcopy(model)
    _Writer(copy.graph, ranges, layers).write()
    return copy


def _data(node: onnx.NodeProto) -> list[str]:
    return list(node.input if node.op_type in ("Concat", "Add") else node.input[:1])


class _Writer:
    def __init__(self, graph: onnx.GraphProto, ranges: Ranges, layers: Collection[str]) -> None:
        self._graph, self._ranges, self._layers = graph, ranges, layers
        self._names, self._nodes = Names(defined_names(graph)), list[onnx.NodeProto]()
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._alike: dict[str, set[str]] = defaultdict(set)  # by tensor: the others that share its scale
        self._rounded: dict[str, str] = {}

    def write(self) -> None:
        graph, images = self._graph, self._images()
        for node in map(copy_node, graph.node):
            if node.name in self._layers:
                node.input[:2] = [self._round(node.input[0]), self._round_weights(node)]
            elif node.op_type in LIGHT:
                node.input[:] = [self._round(name) if name in images else name for name in node.input]
            self._nodes.append(node)
        del graph.node[:]
        graph.node.extend(self._nodes)

    def _images(self) -> set[str]:
        """What quantised convolutions read, and the tensors that light operators select those values from."""
        nodes = self._graph.node
        images = {x.input[0] for x in nodes if x.name in self._layers and x.op_type.startswith("Conv")}
        for node in reversed(nodes):
            tensors = [*_data(node), *node.output]
            if (
                node.op_type in _SELECTING
                and images.intersection(node.output)
                and self._ranges.keys() >= set(tensors)
            ):
                images.update(tensors)
                alike = set(tensors).union(*(self._alike[name] for name in tensors))
                self._alike.update(dict.fromkeys(alike, alike))
        return images

    def _add(self, op: str, source: str, *inputs: str | np.ndarray, **attributes: int) -> str:
        """A node that is named after `source`. An array among its inputs becomes a constant."""
        operands = [x if isinstance(x, str) else self._names.fresh(f"{source}/operand") for x in inputs]
        for name, given in zip(operands, inputs, strict=True):
            if not isinstance(given, str):
                self._graph.initializer.append(numpy_helper.from_array(given, name))
        output = self._names.fresh(f"{source}/{op}")
        self._nodes.append(helper.make_node(op, operands, [output], output, None, None, None, **attributes))
        return output

    def _round(self, name: str) -> str:
        if name not in self._rounded:
            lows, highs = zip(*(self._ranges[one] for one in self._alike[name] | {name}), strict=True)
            scale = np.array((max(highs) - min(lows)) / 255 or 1, np.float32)
            zero = np.array(round(-min(lows) / scale.item()), np.uint8)
            steps = self._add("QuantizeLinear", name, name, scale, zero)
            self._rounded[name] = self._add("DequantizeLinear", name, steps, scale, zero)
        return self._rounded[name]

    def _round_weights(self, node: onnx.NodeProto) -> str:
        """Symmetric, with a scale for each output channel."""
        transposed = any(x.name == "transB" and x.i for x in node.attribute)
        weights = numpy_helper.to_array(self._weights[node.input[1]])
        axis = 0 if node.op_type == "Conv" or transposed else 1
        peaks = np.abs(weights).max(axis=tuple(a for a in range(weights.ndim) if a != axis), keepdims=True)
        scales = np.where(peaks > 1e-30, peaks / 127, 1).astype(np.float32)
        steps = np.rint(weights / scales).astype(np.int8)
        return self._add("DequantizeLinear", node.input[1], steps, scales.ravel(), axis=axis)
