"""Turns arrays, and the lists and dicts that stand for sequences and maps, into C's tensors and back."""

import ctypes
from collections.abc import Mapping
from ctypes import addressof, c_char, c_char_p, c_int64
from functools import lru_cache
from struct import Struct
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.binding import CTensor, CView, c_name, failure, runtime
from slicewright.pipeline.runtime.errors import InputError

NONE, STRING, SEQUENCE, MAP = 0, 8, -1, -2
# ONNX's numbers for the types of numbers.
DTYPES = {
    number: np.dtype(code)
    for number, code in enumerate("- f4 u1 i1 u2 i2 i4 i8 - ? f2 f8 u4 u8 c8 c16".split())  # noqa: SIM905
    if code != "-"
}
_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
pack_pointer = Struct("P").pack
_from_buffer: Any = c_char.from_buffer


class CTensors:
    """A C array of tensors, which keeps alive what they point to. A dense array is not copied."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._held: list[Any] = []
        self.described: list[CTensor] = []  # which keep the names and the shapes alive
        packed = b""
        for name, value in values.items():
            if type(value) is np.ndarray and value.dtype in _NUMBERS and value.flags.c_contiguous:
                tensor, head = _head(name, value.dtype, value.shape)
                packed += head + pack_pointer(address_of(value))
            else:
                self._fill(tensor := CTensor(c_name(name)), value, name)
                packed += bytes(tensor)
            self.described.append(tensor)
            self._held.append(value)
        self.array = (CTensor * len(values)).from_buffer_copy(packed)

    def _fill(self, tensor: CTensor, value: Any, name: str) -> None:
        if value is None:
            return
        if isinstance(value, dict | list | tuple):
            tensor.type = MAP if isinstance(value, dict) else SEQUENCE
            items = _keys_and_values(value) if isinstance(value, dict) else value
            data: Any = (CTensor * len(items))()
            for inner, item in zip(data, items, strict=True):
                self._fill(inner, item, name)
            shape, tensor.data = (len(items),), addressof(data)
        else:
            array = np.asarray(value, order="C")
            shape = array.shape
            if array.dtype.kind in "OUST":
                data = (c_char_p * array.size)(*(_encoded(text, name) for text in array.flat))
                tensor.type, tensor.data = STRING, addressof(data)
            elif (number := _NUMBERS.get(array.dtype)) is not None:
                data, tensor.type, tensor.data = array, number, address_of(array)
            else:
                raise InputError(f"Input {name!r} has dtype {array.dtype}, which is not supported.")
        tensor.rank, tensor.shape = len(shape), (c_int64 * len(shape))(*shape)
        self._held.append(data)


@lru_cache(maxsize=1024)
def _head(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> tuple[CTensor, bytes]:
    """Remembered, because filling a struct is slow when a model has just emptied the caches."""
    tensor = CTensor(c_name(name), _NUMBERS[dtype], len(shape), (c_int64 * len(shape))(*shape))
    return tensor, head_of(tensor)


def head_of(tensor: CTensor) -> bytes:
    """All of its struct but the last field, which is the pointer to its data."""
    return bytes(tensor)[: CTensor.data.offset]


def address_of(dense: np.ndarray) -> int:
    try:
        return addressof(_from_buffer(dense))  # takes a third of the time of `.ctypes`
    except (TypeError, ValueError):  # it is read-only or empty
        return dense.ctypes.data


def from_view(view: CView) -> Any:
    """A copy, as new C-ordered arrays."""
    tensor = view.tensor
    if tensor.type == NONE:
        return None
    shape = tensor.shape[: tensor.rank]
    if tensor.type in DTYPES:
        array = np.empty(shape, DTYPES[tensor.type])
        if not runtime().sw_read_view(view, address_of(array)):
            raise failure()
        return array
    if tensor.type == STRING:
        array = np.empty(shape, object)
        texts = ctypes.cast(tensor.data, ctypes.POINTER(c_char_p))[: array.size]
        array.reshape(-1)[:] = [text.decode(errors="surrogateescape") for text in texts]
        return array
    items = [from_view(CView(item)) for item in (CTensor * shape[0]).from_address(tensor.data)]
    return dict(zip(items[0].tolist(), items[1].tolist(), strict=True)) if tensor.type == MAP else items


def _keys_and_values(mapping: dict[Any, Any]) -> list[np.ndarray]:
    values = np.array(list(mapping.values()))
    return [np.array(list(mapping)), values.astype(np.float32) if values.dtype.kind == "f" else values]


def _encoded(text: Any, name: str) -> bytes:
    encoded = text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise InputError(f"Input {name!r} holds text with a zero character, which is not supported.")
    return encoded
