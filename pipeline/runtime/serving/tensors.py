"""Tensors as the protocol spells them: a datatype and a shape, with JSON values or little-endian bytes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.inputs import InputError

DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}

_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "u": {int}, "i": {int}, "f": {int, float}, "O": {str}}
_LENGTH_BYTES = 4  # before each element of a BYTES tensor


def from_json(name: str, datatype: str, shape: Sequence[int], data: Any) -> np.ndarray:
    """`data` is flat, or nested as `shape` says. No value is cut or wrapped to fit the datatype."""
    dtype, values = DTYPES[datatype], np.array(data, object)
    if values.ndim > 1 and values.shape != tuple(shape):
        raise InputError(
            f"The data of {name!r} are nested as {list(values.shape)}, but its shape is {shape}."
        )
    values = values.reshape(-1)
    for wrong in set(map(type, values)) - _JSON_TYPES[dtype.kind]:
        if wrong is list:
            raise InputError(f"The data of {name!r} have rows of different lengths.")
        value = next(value for value in values if type(value) is wrong)
        raise InputError(f"The data of {name!r} hold {value!r:.40}, which is not {datatype}.")
    _check_count(name, shape, len(values))
    try:
        with np.errstate(over="raise"):
            return values.astype(dtype).reshape(shape)
    except ArithmeticError:
        raise InputError(f"The data of {name!r} hold a value outside the range of {datatype}.") from None


def from_binary(name: str, datatype: str, shape: Sequence[int], data: memoryview) -> np.ndarray:
    """Numbers are not copied."""
    dtype = DTYPES[datatype]
    if datatype == "BYTES":
        texts = _split_texts(name, data)
        _check_count(name, shape, len(texts))
        return np.array(texts, object).reshape(shape)
    if len(data) != (size := math.prod(shape) * dtype.itemsize):
        raise InputError(f"{name!r} has {len(data)} bytes, but {datatype} of shape {shape} takes {size}.")
    values = np.frombuffer(data, np.uint8) != 0 if datatype == "BOOL" else np.frombuffer(data, dtype)
    return values.reshape(shape)


def to_binary(array: np.ndarray) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    texts = (text.encode() for text in array.flat)
    return b"".join(len(text).to_bytes(_LENGTH_BYTES, "little") + text for text in texts)


def _check_count(name: str, shape: Sequence[int], count: int) -> None:
    if count != math.prod(shape):
        raise InputError(f"{name!r} has {count} values, but its shape {shape} takes {math.prod(shape)}.")


def _split_texts(name: str, data: memoryview) -> list[str]:
    texts, end = [], 0
    while end < len(data):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise InputError(f"An element of {name!r} is longer than the bytes that are left.")
        try:
            texts.append(str(data[start:end], "utf-8"))
        except UnicodeDecodeError:
            raise InputError(f"An element of {name!r} is not UTF-8 text, as ONNX requires.") from None
    return texts
