"""Fuses elementwise operators into the convolution or product before them, as its epilogue."""

import heapq
import math
from dataclasses import replace
from typing import Literal

import tvm

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import merge_layers
from slicewright.pipeline.passes.fusing import MOST_NODES, renumbered
from slicewright.schedules.cpu_only import VolumeConv
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, Epilogue, MatMul

_Anchor = Conv | ConvTranspose | VolumeConv | Dense | MatMul


def fuse_epilogues(module: tvm.IRModule) -> tvm.IRModule:
    return merge_layers(module, _Fuser(read_model(module)).fuse())


class _Fuser:
    def __init__(self, model: ModelView) -> None:
        self._model = model
        self._position = {layer: i for i, layer in enumerate(model.layers)}
        self._taken: set[Layer] = set()

    def fuse(self) -> dict[Layer, list[Layer]]:
        merged = {}
        for anchor in self._model.layers:
            workload = anchor.workload
            if (
                isinstance(workload, _Anchor)
                and workload.types.output != "int32"
                and (tail := self._tail(anchor))
            ):
                merged[self._merged(anchor, workload, tail)] = [anchor, *tail]
                self._taken.update(tail)
        return merged

    def _merged(self, anchor: Layer, workload: _Anchor, tail: list[Layer]) -> Layer:
        made = [layer.outputs[0] for layer in (anchor, *tail)]
        others = dict.fromkeys(name for layer in tail for name in layer.inputs if name not in made)
        kinds = [kind for name in others if (kind := self._operand_kind(name, anchor)) is not None]
        bias = workload.epilogue  # all that an anchor can have so far
        # With a bias, the anchor's own output is the value after the first operation.
        values = ["", "", *others, *made] if bias.operations else [made[0], *others, *made[1:]]
        epilogue = Epilogue((*bias.operands, *kinds), bias.operations + renumbered(tail, values))
        nodes = tuple(node for layer in (anchor, *tail) for node in layer.nodes)
        inputs = (*anchor.inputs, *others)
        return Layer(anchor.name, nodes, inputs, (made[-1],), replace(workload, epilogue=epilogue))

    def _tail(self, anchor: Layer) -> list[Layer]:
        """The longest run of elementwise readers of which only the last value is needed elsewhere."""
        readers, result = self._model.readers, self._model.types[anchor.outputs[0]]
        layers, made, best = [anchor], {anchor.outputs[0]}, 1
        waiting = sorted(self._position[reader] for reader in readers[anchor.outputs[0]] if reader)
        while waiting and len(layers) < MOST_NODES:
            layer = self._model.layers[heapq.heappop(waiting)]
            if layer in layers:
                continue
            if (
                layer in self._taken
                or [(x.op in ELEMENTWISE, x.outputs) for x in layer.operations] != [(True, (result,))]
                or any(self._operand_kind(name, anchor) is None for name in layer.inputs if name not in made)
            ):
                break
            layers.append(layer)
            if all(readers[name].issubset(layers) for name in made):
                best = len(layers)
            made.add(layer.outputs[0])
            for reader in filter(None, readers[layer.outputs[0]]):
                heapq.heappush(waiting, self._position[reader])
        return layers[1:best]

    def _operand_kind(self, name: str, anchor: Layer) -> float | Literal["channel", "full"] | None:
        tensor, result = self._model.types[name], self._model.types[anchor.outputs[0]]
        if tensor.dtype != result.dtype:
            return None
        if name in self._model.constants:
            if tensor.size == 1 and math.isfinite(number := self._model.constants[name].item()):
                return number
            axis = -1 if isinstance(anchor.workload, Dense | MatMul) else 1 - len(result.shape)
            if len(tensor.shape) >= -axis and tensor.shape[axis] == tensor.size == result.shape[axis]:
                return "channel"
        return "full" if tensor.shape == result.shape else None
