"""Makes a composite of a layer that reads 8-bit tensors, and of the elementwise layers that requantise it.

The parts compute the same in float32, for a back end that has no integer kernels.
"""

import heapq
import math
from collections.abc import Set

import numpy as np
import tvm

from slicewright.pipeline.ir.dequantised import BYTES
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.quantisation import QUANTISERS, constant_steps, filter_axis, read_steps
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import make_composites
from slicewright.pipeline.passes.fusing import MOST_NODES
from slicewright.schedules.composites import Quantised
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.sizes import surely
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul, OperandTypes, Pool

_DEEPEST = 2**31 // 255**2  # products whose sum fits in 32 bits whatever their values


def fuse_quantised(module: tvm.IRModule, apart: Set[str] = frozenset()) -> tvm.IRModule:
    """The layers named in `apart` stay as they are."""
    model = read_model(module)
    if not any(layer.ops == ["DequantizeLinear"] for layer in model.layers):
        return module
    return make_composites(module, _Fuser(model, apart).fuse())


class _Fuser:
    def __init__(self, model: ModelView, apart: Set[str]) -> None:
        self._model = model
        self._position = {layer: i for i, layer in enumerate(model.layers)}
        self._taken = {layer for layer in model.layers if layer.name in apart}

    def fuse(self) -> list[tuple[Quantised, list[Layer]]]:
        model, composites = self._model, []
        anchors = {layer: found for layer in model.layers if (found := self._dequantisers(layer))}
        self._taken.update(layer for found in anchors.values() for layer in found)
        for anchor, dequantisers in anchors.items():
            parts = [anchor, *self._tail(anchor)]
            operands = dict.fromkeys(
                x for layer in parts for x in layer.inputs if model.makers.get(x) not in parts
            )
            parts += [layer for name in operands if (layer := self._dequantiser(name, constant=True))]
            self._taken.update(parts)
            parts = sorted({*parts, *dequantisers}, key=self._position.__getitem__)
            factors = [model.types[read_steps(layer).tensor].dtype for layer in dequantisers]
            if not isinstance(anchor.workload, MatMul | Pool):
                factors.append(model.declarations.dequantised[anchor.inputs[1]].steps.dtype.name)
            types = OperandTypes(factors[0], factors[-1], model.types[parts[-1].outputs[0]].dtype)
            composites.append((Quantised(types), parts))
        return composites

    def _dequantisers(self, anchor: Layer) -> list[Layer]:
        """Those of its run-time factors. None if it cannot run on integers."""
        workload = anchor.workload
        if anchor in self._taken:
            return []
        if isinstance(workload, Pool):
            found = [self._dequantiser(anchor.inputs[0], constant=True)]
        elif isinstance(workload, MatMul) and surely(workload.left[-1] <= _DEEPEST):
            found = [self._dequantiser(name) for name in anchor.inputs[:2]]
        elif isinstance(workload, Conv | ConvTranspose | Dense) and self._has_steps(anchor):
            found = [self._dequantiser(anchor.inputs[0])]
        else:
            return []
        return [layer for layer in found if layer] if all(found) else []

    def _has_steps(self, anchor: Layer) -> bool:
        """Whether its weights are 8-bit, with one scale for each filter, and its sums fit in 32 bits."""
        weights, axis = self._model.declarations.dequantised.get(anchor.inputs[1]), filter_axis(anchor)
        if weights is None or not weights.varies_only_along(axis) or not np.isfinite(weights.scale).all():
            return False
        if weights.steps.size <= _DEEPEST * weights.steps.shape[axis]:
            return True
        filters = np.moveaxis(weights.centred(), axis, 0)
        return max(int(np.abs(one.astype(np.int16)).sum()) for one in filters) * 255 < 2**31

    def _dequantiser(self, name: str, constant: bool = False) -> Layer | None:
        """The layer that makes `name` for one reader from bytes and one scale, perhaps a `constant` one."""
        model, layer = self._model, self._model.makers.get(name)
        if layer is None or layer in self._taken or layer.ops != ["DequantizeLinear"]:
            return None
        if constant:
            suits = constant_steps(model, layer) is not None
        else:
            suits = layer.operations[0]["axis"] is None and model.types[layer.inputs[0]].dtype in BYTES
        return (
            layer if suits and model.only_reader(layer) and layer.inputs[0] not in model.constants else None
        )

    def _tail(self, anchor: Layer) -> list[Layer]:
        """The longest run of readers whose last value alone is needed elsewhere. It is 8-bit if any is."""
        model, readers = self._model, self._model.readers
        layers, made, ends = [anchor], {anchor.outputs[0]}, [1]
        waiting = sorted(self._position[reader] for reader in readers[anchor.outputs[0]] if reader)
        while waiting and len(layers) < 2 * MOST_NODES:
            layer = model.layers[heapq.heappop(waiting)]
            if layer in layers:
                continue
            if layer in self._taken or not self._is_elementwise(layer, anchor, made):
                break
            layers.append(layer)
            if all(readers[name].issubset(layers) for name in made):
                ends.append(len(layers))
            made.add(layer.outputs[0])
            for reader in filter(None, readers[layer.outputs[0]]):
                heapq.heappush(waiting, self._position[reader])
        final = (
            n
            for n in ends
            if layers[n - 1].ops == ["QuantizeLinear"] or None in readers[layers[n - 1].outputs[0]]
        )
        return layers[1 : max(final, default=ends[-1])]

    def _is_elementwise(self, layer: Layer, anchor: Layer, made: Set[str]) -> bool:
        model, shape = self._model, self._model.types[anchor.outputs[0]].shape
        if len(layer.ops) != 1 or model.types[layer.outputs[0]].shape != shape:
            return False
        if layer.ops[0] in QUANTISERS:
            return constant_steps(model, layer) is not None
        floats = all(model.types[name].dtype == "float32" for name in (*layer.inputs, *layer.outputs))
        axis = -1 if isinstance(anchor.workload, Dense | MatMul) else -3

        def suits(name: str) -> bool:
            given, constant = model.types[name].shape, model.constants.get(name)
            if constant is None or not np.isfinite(constant).all():
                return given == shape
            by_channel = len(given) >= -axis and given[axis] == math.prod(given) == shape[axis]
            return constant.size == 1 or by_channel or given == shape

        return layer.ops[0] in ELEMENTWISE and floats and all(x in made or suits(x) for x in layer.inputs)
