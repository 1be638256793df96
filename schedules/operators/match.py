"""Decides whether a node runs natively, and puts it in canonical form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slicewright.schedules.operators import (
    indexing,
    movement,
    normalisation,
    pointwise,
    reductions,
    resize,
    windows,
)
from slicewright.schedules.operators.rule import STORABLE, Call, NotNative
from slicewright.schedules.workloads import Operation, TensorType

_MOST_OPERANDS = 256  # each has a loop nest of its own, so this bounds the time to compile
_INJECTIVE = {**pointwise.MATCHERS, **movement.MATCHERS, **indexing.MATCHERS, **resize.MATCHERS}
MATCHERS = {**_INJECTIVE, **reductions.MATCHERS, **normalisation.MATCHERS, **windows.MATCHERS}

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

    `inputs` holds None only for an omitted input, and `constants` for any whose value is not known.
    """
    if op not in MATCHERS or not outputs or not all(map(_is_plain, outputs)):
        return None
    if max(len(inputs), len(outputs)) > _MOST_OPERANDS:
        return None
    call = Call(op, attributes, opset, inputs, constants, outputs)
    try:
        operation = MATCHERS[op](call)
        return operation if all(_is_plain(call.type(position)) for position in operation.inputs) else None
    except NotNative:
        return None


def _is_plain(tensor: TensorType) -> bool:
    return tensor.dtype in STORABLE and tensor.size > 0
