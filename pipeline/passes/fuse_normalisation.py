"""Makes a composite of a convolution, its InstanceNormalization and the activation after that.

A Winograd kernel can measure each channel's mean and variance while it writes the channel.
"""

from collections.abc import Set

import tvm

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import make_composites
from slicewright.schedules.composites import NormalisedConv
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.workloads import Conv, Epilogue


def fuse_normalisation(module: tvm.IRModule, apart: Set[str] = frozenset()) -> tvm.IRModule:
    """The layers named in `apart` stay as they are."""
    model = read_model(module)
    found = filter(None, (_match(model, layer) for layer in model.layers))
    return make_composites(
        module, [(workload, parts) for workload, parts in found if apart.isdisjoint(x.name for x in parts)]
    )


def _match(model: ModelView, conv: Layer) -> tuple[NormalisedConv, list[Layer]] | None:
    norm = model.only_reader(conv) if isinstance(conv.workload, Conv) else None
    if norm is None or norm.ops != ["InstanceNormalization"]:
        return None
    (operation,) = norm.operations
    source, scale, shift = operation.inputs
    if norm.inputs[source] != conv.outputs[0]:
        return None
    after = model.only_reader(norm)
    operations = after.operations if after and after.inputs == norm.outputs else ()
    if not all(x.op in ELEMENTWISE and x.outputs == operation.outputs for x in operations):
        operations = ()
    parts = [conv, norm, after] if after and operations else [conv, norm]
    return NormalisedConv(operation["epsilon"], (scale, shift), Epilogue((), operations)), parts
