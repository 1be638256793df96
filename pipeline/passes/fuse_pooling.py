"""Makes a composite of a convolution and its 2x2 maximum, which Winograd can take from its registers."""

from collections.abc import Set

import tvm

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.ir.rewrite import make_composites
from slicewright.schedules.composites import PooledConv
from slicewright.schedules.workloads import Conv, Pool, Window

_HALVING = Window((2, 2), (2, 2))


def fuse_pooling(module: tvm.IRModule, apart: Set[str] = frozenset()) -> tvm.IRModule:
    """The layers named in `apart` stay as they are."""
    model = read_model(module)
    pairs = [
        (conv, pool)
        for conv in model.layers
        if isinstance(conv.workload, Conv) and (pool := model.only_reader(conv)) and _halves(pool)
    ]
    return make_composites(
        module, [(PooledConv(), pair) for pair in pairs if apart.isdisjoint(layer.name for layer in pair)]
    )


def _halves(layer: Layer) -> bool:
    pool = layer.workload
    if not isinstance(pool, Pool):
        return False
    halved = tuple(extent // 2 for extent in pool.input[2:])
    return (pool.mode, pool.window, pool.output[2:]) == ("max", _HALVING, halved)
