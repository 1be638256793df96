"""Runs a request whose tensors are on a CUDA device, and leaves its outputs there."""

from collections.abc import Mapping, Sequence
from ctypes import c_int64
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.binding import CTensor, Handle, c_name, failure, runtime
from slicewright.pipeline.runtime.cuda.dlpack import DEFAULT_STREAM, Borrowed, GpuArray
from slicewright.pipeline.runtime.errors import InputError
from slicewright.pipeline.runtime.inputs import Tensors, gpu_of
from slicewright.pipeline.runtime.tensors import DTYPES, address_of

_NUMBERS = {dtype.name: number for number, dtype in DTYPES.items()}


def run_on_gpu(
    model: Handle, output_names: Sequence[str], inputs: Mapping[str, Any], out: Mapping[str, Any] | None
) -> Tensors:
    """Some of `inputs` and `out` may be NumPy arrays."""
    outputs, held = dict(out or {}), list[object]()
    device, *others = {gpu_of(value) for value in (*inputs.values(), *outputs.values())} - {None}
    if others or device is None:
        raise InputError("The tensors of one request must be on the same GPU.")
    given = _described(inputs, held)
    shapes = Handle(
        runtime().slicewright_output_shapes(model.address, given, len(given)), runtime().slicewright_release
    )
    for index, name in enumerate(output_names):
        tensor = runtime().slicewright_output_at(shapes.address, index).contents
        shape = tuple(tensor.shape[: max(tensor.rank, 0)])
        if tensor.type not in DTYPES or tensor.rank < 0 or -1 in shape:
            raise InputError(
                f"The shape of output {name!r} depends on data, so the inputs must be NumPy arrays."
            )
        if name not in outputs:
            outputs[name] = GpuArray(shape, DTYPES[tensor.type], device)
        elif gpu_of(buffer := outputs[name]) is None and not (
            isinstance(buffer, np.ndarray) and buffer.flags.carray
        ):
            raise InputError(
                f"`out[{name!r}]` must be a tensor on the GPU, or a writable C-contiguous array."
            )
    wanted = _described(outputs, held)
    if runtime().slicewright_infer_on_gpu(
        model.address, device, DEFAULT_STREAM, given, len(given), wanted, len(wanted)
    ):
        raise failure()
    return {name: outputs[name] for name in output_names}


def _described(values: Mapping[str, Any], held: list[object]) -> Any:
    """As C's tensors. `held` gets what they point to."""
    tensors = []
    for name, value in values.items():
        if isinstance(value, GpuArray):
            dtype, address = value.dtype.name, value.address
        elif gpu_of(value) is not None:
            value = Borrowed(name, value)
            dtype, address = value.dtype, value.address
        else:
            value = np.asarray(value, order="C")
            dtype, address = str(value.dtype), address_of(value)
        if dtype not in _NUMBERS:
            raise InputError(
                f"Tensor {name!r} has dtype {dtype}, which is not supported beside tensors on a GPU."
            )
        rank = len(value.shape)
        tensors.append(CTensor(c_name(name), _NUMBERS[dtype], rank, (c_int64 * rank)(*value.shape), address))
        held += [value, tensors[-1]]
    return (CTensor * len(tensors))(*tensors)
