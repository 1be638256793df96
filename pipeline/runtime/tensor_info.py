"""The shape and type of a model's input or output."""

from dataclasses import dataclass

import numpy as np

from slicewright.pipeline.bundle.model_record import ValueRecord
from slicewright.pipeline.runtime.binding import CTensor
from slicewright.pipeline.runtime.tensors import DTYPES, STRING

_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}  # the rest are NumPy's
_DTYPES = {
    f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name)})": dtype
    for dtype in (*DTYPES.values(), np.dtype(object))
}


@dataclass(frozen=True)
class TensorInfo:
    """An open size is its name in the model, or None. The shape is None if only a run tells the rank."""

    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype | None  # None for what is no tensor, such as a sequence


def declared_info(declared: ValueRecord) -> TensorInfo:
    return TensorInfo(None if declared.shape is None else tuple(declared.shape), _DTYPES.get(declared.type))


def compiled_info(tensor: CTensor, declared: ValueRecord | None) -> TensorInfo:
    """What the C runtime knows, completed from the model's file. A bundle of version 1 has none of that."""
    known = declared_info(declared) if declared else TensorInfo(None, None)
    dtype = np.dtype(object) if tensor.type == STRING else DTYPES.get(tensor.type, known.dtype)
    if tensor.rank < 0:
        return TensorInfo(known.shape, dtype)
    sizes = tensor.shape[: tensor.rank]
    names = known.shape if known.shape is not None and len(known.shape) == len(sizes) else [None] * len(sizes)
    pairs = zip(sizes, names, strict=True)
    return TensorInfo(
        tuple(n if n >= 0 else name if isinstance(name, str) else None for n, name in pairs), dtype
    )


def onnx_type(dtype: np.dtype | None) -> str:
    return next((name for name, known in _DTYPES.items() if dtype is not None and known == dtype), "")
