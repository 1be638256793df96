"""Puts one layer on 8-bit tensors in the place of each quantised composite.

The CPU's layout and rules then treat it as they do a float32 one. Its inputs are the factors, the zero point
of each run-time factor, and the epilogue's operands. Weights come less their zero points.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from slicewright.pipeline.backends.cpu.integer.requantise import Factor, Requantiser
from slicewright.pipeline.ir.dequantised import Dequantised
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.quantisation import constant_steps, filter_axis, read_steps
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.composites import Quantised
from slicewright.schedules.cpu.integer.ranges import find_ranges
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul, Pool, TensorType

_Product = Conv | ConvTranspose | Dense | MatMul


def with_integer_layers(model: ModelView) -> ModelView:
    writer = _Writer(model)
    layers = {layer: writer.write(layer) for layer in model.layers}
    return replace(
        model,
        types=writer.types,
        layers=list(layers.values()),
        units=[
            replace(x, outer_layers=tuple(layers[layer] for layer in x.outer_layers)) for x in model.units
        ],
        declarations=replace(model.declarations, constants=writer.constants),
    )


class _Writer:
    def __init__(self, model: ModelView) -> None:
        self._model = model
        self.types, self.constants = dict(model.types), dict(model.constants)

    def write(self, layer: Layer) -> Layer:
        workload, self._names = layer.workload, (f"{layer.outputs[0]}/integer/{n}" for n in count())
        if isinstance(workload, Quantised):
            return self._composite(layer, workload)
        if isinstance(workload, _Product) and workload.types.output == "int32":
            return self._sums(layer, workload)
        return layer

    def _store(self, array: np.ndarray) -> str:
        """Its name follows from its layer's, and so is the same for every set of shapes."""
        name = next(self._names)
        while name in self.types:
            name += "'"
        self.constants[name], self.types[name] = array, TensorType(array.shape, array.dtype.name)
        return name

    def _zero_point(self, tensor: str, given: str) -> str:
        return given or self._store(np.zeros((), self.types[tensor].dtype))

    def _sums(self, layer: Layer, workload: _Product) -> Layer:
        """ConvInteger or MatMulInteger."""
        left, right, left_zero, right_zero = (*layer.nodes[0].inputs, "", "")[:4]
        left_zero = self._zero_point(left, left_zero)
        if isinstance(workload, MatMul):
            return replace(layer, inputs=(left, right, left_zero, self._zero_point(right, right_zero)))
        steps = self.constants[right]
        shape = [-1 if axis == filter_axis(layer) else 1 for axis in range(steps.ndim)]
        zero = self.constants[self._zero_point(right, right_zero)].reshape(shape).astype(np.int16)
        return self._with_weights(replace(layer, inputs=(left, left_zero)), Dequantised(steps, zero, zero))

    def _with_weights(self, layer: Layer, weights: Dequantised) -> Layer:
        (source, zero, *operands), centred, workload = layer.inputs, weights.centred(), layer.workload
        assert isinstance(workload, _Product)
        ranges = find_ranges(np.moveaxis(centred, filter_axis(layer), 0), self.constants.get(zero))
        types = replace(workload.types, right=centred.dtype.name, ranges=ranges)
        inputs = (source, self._store(centred), zero, *operands)
        return replace(layer, inputs=inputs, workload=replace(workload, types=types))

    def _composite(self, layer: Layer, composite: Quantised) -> Layer:
        model, anchor = self._model, next(part for part in layer.parts if not part.operations)
        workload = anchor.workload
        assert isinstance(workload, _Product | Pool)
        makers = {part.outputs[0]: part for part in layer.parts}
        sources = [makers[name] for name in anchor.inputs[: 2 if isinstance(workload, MatMul) else 1]]
        others = [part for part in layer.parts if part is not anchor and part not in sources]
        factors = [read_steps(source) for source in sources]
        layer = replace(layer, name=anchor.name, parts=(), inputs=tuple(x.tensor for x in factors))
        if isinstance(workload, Pool) and workload.mode == "max" and self._keeps_steps(sources[0], others):
            return replace(layer, workload=replace(workload, dtype=composite.types.left))

        weights = (
            None if isinstance(workload, MatMul | Pool) else model.declarations.dequantised[anchor.inputs[1]]
        )
        scale: Factor = 1.0 if weights is None else weights.scale.astype(np.float64).squeeze()
        for name in (x.scale for x in factors if x.scale in model.constants):
            scale = scale * model.constants[name].item()
        scaled_by = [x.scale for x in factors if x.scale not in model.constants]
        requantiser = Requantiser(model, self._store, -1 if isinstance(workload, Dense | MatMul) else -3)
        epilogue, operands = requantiser.write(anchor, scale, scaled_by, others)
        inputs = (*layer.inputs, *(self._zero_point(x.tensor, x.zero) for x in factors), *operands)
        if isinstance(workload, Pool):
            pool = replace(workload, dtype=composite.types.left, epilogue=epilogue, centred=True)
            return replace(layer, inputs=inputs, workload=pool)
        layer = replace(
            layer, inputs=inputs, workload=replace(workload, epilogue=epilogue, types=composite.types)
        )
        return self._with_weights(layer, weights) if weights else layer

    def _keeps_steps(self, source: Layer, others: list[Layer]) -> bool:
        """Whether all that follows is to quantise as the source was."""
        if [layer.ops for layer in others] != [["QuantizeLinear"]]:
            return False
        same_type = self.types[source.inputs[0]].dtype == self.types[others[0].outputs[0]].dtype
        return same_type and constant_steps(self._model, source) == constant_steps(self._model, others[0])
