"""Fuses runs of cheap operators into one generic layer each, so that no tensor is stored between them."""

from collections.abc import Iterable

import tvm

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import merge_layers
from slicewright.pipeline.passes.fusing import MOST_NODES, renumbered
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.operators.match import INJECTIVE
from slicewright.schedules.sizes import magnitude
from slicewright.schedules.workloads import Generic

_TAKES_PROLOGUE = ("Softmax", "LayerNormalization")


def fuse_chains(module: tvm.IRModule) -> tvm.IRModule:
    model = read_model(module)
    return merge_layers(module, merged_chains(model, model.layers))


def merged_chains(model: ModelView, layers: Iterable[Layer]) -> dict[Layer, list[Layer]]:
    """The new layers that runs among `layers` make, each with those that it replaces."""
    chains: dict[str, list[Layer]] = {}  # by the tensor that each ends in
    for layer in layers:
        if layer.operations:
            chain = [layer]
            for name in layer.inputs:
                before = chains.get(name)
                if before and len(chain) + len(before) <= MOST_NODES and _joins(model, before, layer):
                    chain = chains.pop(name) + chain
            chains[layer.outputs[0]] = chain
    return {_merged(model, chain): chain for chain in chains.values() if len(chain) > 1}


def _joins(model: ModelView, chain: list[Layer], reader: Layer) -> bool:
    (last,), (operation,) = chain[-1].operations, reader.operations
    if last.op not in INJECTIVE or model.only_reader(chain[-1]) is not reader:
        return False
    if "Concat" in (last.op, operation.op):
        # A concat alone costs nothing on a CPU. One that is reshuffled has to be copied anyway.
        return operation.op in ("Reshape", "Transpose")
    if magnitude(operation.outputs[0].size) > magnitude(last.outputs[0].size):
        return False  # each value would be computed many times
    if operation.op in _TAKES_PROLOGUE:
        elementwise = all(op in ELEMENTWISE for layer in chain for op in layer.ops)
        return elementwise and chain[-1].outputs[0] == reader.inputs[0]
    return operation.op in INJECTIVE


def _merged(model: ModelView, chain: list[Layer]) -> Layer:
    made = [name for layer in chain for name in layer.outputs]
    inputs = tuple(dict.fromkeys(name for layer in chain for name in layer.inputs if name not in made))
    values, last = [*inputs, *made], chain[-1]
    workload = Generic(
        tuple(model.types[name] for name in inputs),
        renumbered(chain, values),
        tuple(map(values.index, last.outputs)),
    )
    nodes = tuple(node for layer in chain for node in layer.nodes)
    return Layer(last.name, nodes, inputs, last.outputs, workload)
