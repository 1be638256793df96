"""Decides whether a node runs natively, and puts it in canonical form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slicewright.schedules.operators import (
    counting,
    dynamic_quantisation,
    grid_sample,
    indexing,
    movement,
    normalisation,
    pointwise,
    reductions,
    resize,
    windows,
)
from slicewright.schedules.operators.expand import expand_generic
from slicewright.schedules.operators.rule import STORABLE, Call, NotNative, require
from slicewright.schedules.sizes import Undecided, is_open
from slicewright.schedules.workloads import Generic, Operation, TensorType

_MOST_OPERANDS = 256  # each has a loop nest of its own, so this bounds the time to compile
_INJECTIVE = {**pointwise.MATCHERS, **movement.MATCHERS, **indexing.MATCHERS, **resize.MATCHERS}
MATCHERS = {
    **_INJECTIVE,
    **counting.MATCHERS,
    **grid_sample.MATCHERS,
    **reductions.MATCHERS,
    **normalisation.MATCHERS,
    **windows.MATCHERS,
    **dynamic_quantisation.MATCHERS,
}

# Operators, by their ONNX or canonical names, that read a fixed few elements for each one they write.
INJECTIVE = frozenset(_INJECTIVE)


def match(
    op: str,
    attributes: Mapping[str, Any],
    opset: int,
    inputs: Sequence[TensorType | None],
    constants: Sequence[np.ndarray | None],
    outputs: Sequence[TensorType],
) -> Operation | None:
    """The node as an operation whose `inputs` are positions among the node's, or None if it is not native.

    `inputs` holds None only for an omitted input, and `constants` for any whose value is not known. An open
    constant is an array of sizes.
    """
    if op not in MATCHERS or not outputs or not all(map(_is_plain, outputs)):
        return None
    if max(len(inputs), len(outputs)) > _MOST_OPERANDS:
        return None
    call = Call(op, attributes, opset, inputs, constants, outputs)
    try:
        operation = MATCHERS[op](call)
        operands = tuple(map(call.type, operation.inputs))
        require(all(map(_is_plain, operands)))
        if is_open((operands, operation)):
            # A definition that cannot take these sizes says so now, while ONNX Runtime can still step in.
            expand_generic(Generic(operands, (replace(operation, inputs=tuple(range(len(operands)))),), ()))
    except (NotNative, Undecided, ValueError):
        return None
    return operation


def _is_plain(tensor: TensorType) -> bool:
    return tensor.dtype in STORABLE and tensor.size != 0
