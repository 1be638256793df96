"""Rewrites a `Generic` as lazy tensors."""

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
from slicewright.schedules.operators.tensors import Input, Tensor
from slicewright.schedules.workloads import Generic

DEFINITIONS = {
    op: definition
    for family in (
        pointwise,
        counting,
        movement,
        indexing,
        resize,
        reductions,
        normalisation,
        windows,
        dynamic_quantisation,
        grid_sample,
    )
    for op, definition in family.DEFINITIONS.items()
}


def expand_generic(generic: Generic) -> list[Tensor]:
    """One tensor for each output."""
    values: list[Tensor] = [Input(t.shape, t.dtype, number) for number, t in enumerate(generic.inputs)]
    for operation in generic.operations:
        made = DEFINITIONS[operation.op](operation, *(values[number] for number in operation.inputs))
        for tensor, declared in zip(
            made if isinstance(made, list) else [made], operation.outputs, strict=False
        ):
            if (tensor.shape, tensor.dtype) != (declared.shape, declared.dtype):
                raise ValueError(f"{operation.op} gives {tensor.dtype}{tensor.shape}, not {declared}")
            values.append(tensor)
    return [values[number] for number in generic.outputs]
