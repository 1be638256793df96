"""Runs a whole request in one call of the C runtime, with as little Python around it as can be."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.binding import CTensor, CView, Handle, failure, runtime
from slicewright.pipeline.runtime.errors import InputError
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.tensors import (
    DTYPES,
    CTensors,
    address_of,
    from_view,
    head_of,
    pack_pointer,
)

Buffers = Mapping[str, np.ndarray] | None  # the caller's, for some of the outputs
Call = Callable[[Tensors, Buffers], Tensors]


def copy_into(out: Buffers, outputs: Tensors) -> Tensors:
    """For outputs whose shapes were not known beforehand."""
    if out:
        _check_buffers(
            out, {name: (x.shape, x.dtype) for name, x in outputs.items() if isinstance(x, np.ndarray)}
        )
        for name, array in out.items():
            array[...] = outputs[name]
    return outputs | dict(out or {})


def _check_buffers(
    out: Mapping[str, np.ndarray], wanted: Mapping[str, tuple[tuple[int, ...], np.dtype]]
) -> None:
    for name, array in out.items():
        if name not in wanted:
            raise InputError(
                f"`out` has {name!r}, but the model's arrays are {', '.join(map(repr, wanted))}."
            )
        usable = isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable
        if not usable or (array.shape, array.dtype) != wanted[name]:
            raise InputError(
                f"`out[{name!r}]` must be a writable C-contiguous array of shape {wanted[name][0]} and "
                f"dtype {wanted[name][1]}."
            )


def infer(model: Handle, output_names: list[str], inputs: Tensors) -> Tensors:
    """For any inputs and outputs."""
    outputs = _call(runtime().slicewright_infer, model, inputs)
    return {name: from_view(CView(_output(outputs, index))) for index, name in enumerate(output_names)}


def prepare_call(model: Handle, output_names: list[str], inputs: Tensors) -> Call:
    """A function for inputs of the same types and shapes as these, which must be in the model's order."""
    shapes = _call(runtime().slicewright_output_shapes, model, inputs)
    outputs = [_output(shapes, index) for index in range(len(output_names))]
    given = CTensors(inputs)
    arrays = all(isinstance(value, np.ndarray) for value in inputs.values())
    if arrays and all(tensor.type in DTYPES and tensor.rank >= 0 for tensor in (*given.array, *outputs)):
        return _IntoArrays(model, given, shapes, dict(zip(output_names, outputs, strict=True))).run
    return lambda inputs, out: copy_into(out, infer(model, output_names, inputs))


class _IntoArrays:
    """Arrays of numbers whose shapes are known beforehand: C writes straight into those that are returned."""

    def __init__(self, model: Handle, inputs: CTensors, shapes: Handle, outputs: dict[str, CTensor]) -> None:
        self._held = model, inputs.described, shapes  # the heads point to names and shapes in these
        self._model, self._infer = model.address, runtime().slicewright_infer_into
        self._inputs = [head_of(tensor) for tensor in inputs.array]
        self._outputs = [
            (name, tuple(tensor.shape[: tensor.rank]), DTYPES[tensor.type], head_of(tensor))
            for name, tensor in outputs.items()
        ]

    def run(self, inputs: Tensors, out: Buffers) -> Tensors:
        given = wanted = b""
        copies, outputs = [], {}
        for head, array in zip(self._inputs, inputs.values(), strict=False):
            if not array.flags.c_contiguous:
                copies.append(array := np.ascontiguousarray(array))
            given += head + pack_pointer(address_of(array))
        if out:
            _check_buffers(out, {name: (shape, dtype) for name, shape, dtype, _ in self._outputs})
        for name, shape, dtype, head in self._outputs:
            outputs[name] = array = out[name] if out and name in out else np.empty(shape, dtype)
            wanted += head + pack_pointer(address_of(array))
        if self._infer(self._model, given, len(inputs), wanted, len(outputs)):
            raise failure()
        return outputs


def _call(function: Any, model: Handle, inputs: Tensors) -> Handle:
    tensors = CTensors(inputs)
    return Handle(function(model.address, tensors.array, len(inputs)), runtime().slicewright_release)


def _output(outputs: Handle, index: int) -> CTensor:
    return runtime().slicewright_output_at(outputs.address, index).contents
