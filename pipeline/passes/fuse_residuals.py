"""Makes a composite of a residual sum that no product could take, and the layer norm that reads it."""

from collections.abc import Set

import tvm

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import make_composites
from slicewright.schedules.composites import NormalisedSum

_NORMS = (["LayerNormalization"], ["RMSNormalization"])


def fuse_residuals(module: tvm.IRModule, apart: Set[str] = frozenset()) -> tvm.IRModule:
    """The layers named in `apart` stay as they are."""
    model = read_model(module)
    position = {layer: number for number, layer in enumerate(model.layers)}
    pairs = []
    for adder in (layer for layer in model.layers if layer.ops[-1:] == ["Add"]):
        # The composite stands where the norm did, so nothing may need the sum before that.
        readers = filter(None, model.readers[adder.outputs[0]])
        norm = min(readers, key=position.__getitem__, default=None)
        if norm and _normalises(model, norm, adder) and apart.isdisjoint((adder.name, norm.name)):
            pairs.append((adder, norm))
    return make_composites(module, [(NormalisedSum(), pair) for pair in pairs])


def _normalises(model: ModelView, norm: Layer, adder: Layer) -> bool:
    if norm.ops not in _NORMS or len(norm.outputs) > 1:
        return False
    return norm.inputs[0] == adder.outputs[0] and all(name in model.constants for name in norm.inputs[1:])
