"""Finds the InstanceNormalization, and the activation after it, that a CPU's Winograd kernel can absorb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer
from slicewright.pipeline.passes.place_tensors import Place
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.moments import measured
from slicewright.schedules.cpu.winograd.normalise import Normalise
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.workloads import Conv, Epilogue, Generic, TensorType


@dataclass(frozen=True)
class FusedNormalisation:
    layers: tuple[Layer, ...]  # the normalisation, and perhaps its activation
    parameters: tuple[str, ...]  # the constant scale and shift
    epsilon: float
    activation: Epilogue
    output: Place

    def kernel(self, conv: WinogradConv) -> Normalise:
        """Its `source` stands in for `conv`. A bias alone is left out: the mean would remove it again."""
        epilogue = conv.conv.epilogue
        if epilogue.operands == ("channel",) and [one.op for one in epilogue.operations] == ["Add"]:
            epilogue = replace(epilogue, operations=())
        changed = replace(conv, conv=replace(conv.conv, output=self.output.view, epilogue=epilogue))
        return Normalise(measured(changed, each_image=True), self.epsilon, self.activation)


def find_normalisation(
    graph: Graph, layers: Sequence[Layer], readers: Mapping[str, int], places: Mapping[str, Place]
) -> FusedNormalisation | None:
    """`layers` are the rest of a unit, from what may be a convolution on."""
    chain = [layers[0]]
    for layer in layers[1:3]:
        made = chain[-1].outputs[0]
        if layer.inputs[:1] != (made,) or readers[made] > 1 or not isinstance(layer.workload, Generic):
            break
        if places[layer.outputs[0]].view.strides[1:2] != (1,):
            break
        chain.append(layer)
    conv, norm, after = (*(layer.workload for layer in chain), None, None)[:3]
    if not isinstance(conv, Conv) or not isinstance(norm, Generic):
        return None
    if [operation.op for operation in norm.operations] != ["InstanceNormalization"]:
        return None
    (operation,) = norm.operations
    parameters = tuple(chain[1].inputs[number] for number in operation.inputs[1:])
    if not all(name in graph.constants for name in parameters):
        return None
    activation, alike = Epilogue(), (TensorType(conv.output),)
    operations = after.operations if isinstance(after, Generic) and after.inputs == alike else ()
    if all(one.op in ELEMENTWISE and one.outputs == alike for one in operations):
        activation = Epilogue((), operations)
    layers = chain[1 : 3 if activation.operations else 2]
    output = places[layers[-1].outputs[0]]
    return FusedNormalisation(tuple(layers), parameters, operation["epsilon"], activation, output)
