"""Makes a caller's inputs arrays of the model's types. The C runtime checks their shapes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.manifest import Variant
from slicewright.pipeline.runtime.errors import InputError

Tensors = dict[str, Any]  # NumPy arrays by ONNX name; a sequence is a list of them
DLPACK_CUDA = 2
MOST_REMEMBERED = 1024  # sets of input shapes, for which what C has said is kept


class OnGpuError(InputError):
    """An input is a tensor in a CUDA device's memory."""


def gpu_of(value: Any) -> int | None:
    """The CUDA device that holds it, by DLPack's protocol."""
    kind, device = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, None)
    return device if kind == DLPACK_CUDA else None


class Signature:
    """A model's inputs in order, each with its dtype. That is None for one which is no tensor."""

    def __init__(self, dtypes: Mapping[str, np.dtype | None]) -> None:
        self._names, self._dtypes = dtypes.keys(), list(dtypes.items())

    @classmethod
    def of_variants(cls, variants: Sequence[Variant]) -> "Signature":
        """Variants differ only in shapes."""
        first = variants[0]
        typed = [name for name in first.inputs if all(name in variant.types for variant in variants)]
        return cls(dict.fromkeys(first.inputs) | {name: np.dtype(first.types[name].dtype) for name in typed})

    def convert(self, inputs: Mapping[str, Any]) -> tuple[Tensors, Hashable]:
        """The inputs as arrays in the model's order, and a key for their shapes. No data is copied."""
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise InputError(
                f"Inputs are a dict of NumPy arrays by name, not a {type(inputs).__name__}. "
                f"The model takes {_quoted(self._names)}."
            )
        if inputs.keys() != self._names:
            raise self._wrong_names(inputs)
        arrays = {}
        shapes: tuple[Hashable, ...] = ()
        for name, dtype in self._dtypes:
            array = inputs[name]
            if dtype is None:  # a sequence, a map or an optional value, which ONNX Runtime checks
                shapes += ((array.dtype, array.shape) if isinstance(array, np.ndarray) else None,)
            else:
                if type(array) is not np.ndarray or array.dtype != dtype:
                    array = _as_array(name, array, dtype)
                shapes += (array.shape,)
            arrays[name] = array
        return arrays, shapes

    def _wrong_names(self, inputs: Mapping[str, Any]) -> InputError:
        unknown = [name for name in inputs if name not in self._names]
        missing = [name for name in self._names if name not in inputs]
        causes = [f"Unknown input {_quoted(unknown)}."] if unknown else []
        causes += [f"Missing input {_quoted(missing)}."] if missing else []
        return InputError(f"{' '.join(causes)} The model takes {_quoted(self._names) or 'no inputs'}.")


def _as_array(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """Converts only what loses nothing: another byte order, or text in another of NumPy's forms."""
    if gpu_of(value) is not None:
        raise OnGpuError(
            f"Input {name!r} is on a GPU. Only `run` takes such tensors, and not with set_clocks."
        )
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"Input {name!r} is not an array: {error}") from error
    same = array.dtype.newbyteorder("=") == dtype or (dtype.kind in "OU" and array.dtype.kind in "OUT")
    if not same:
        raise InputError(
            f"Input {name!r} has dtype {array.dtype}, but the model takes {dtype}. "
            f"Convert it with .astype({dtype.name!r})."
        )
    return array.astype(dtype, copy=False)


def _quoted(names: Iterable[Any]) -> str:
    return ", ".join(map(repr, names))
