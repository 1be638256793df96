"""Checks a caller's inputs against what a model was compiled for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.manifest import Variant
from slicewright.targets.errors import SlicewrightError

Tensors = dict[str, Any]  # NumPy arrays by ONNX name; a sequence is a list of them


class InputError(SlicewrightError, ValueError):
    """An input with a wrong name, shape or dtype."""


class IndexOutOfRange(InputError, IndexError):
    """An input whose values index past the end of a tensor."""


class Signature:
    """The inputs of each variant of a model. Variants differ only in shapes."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        first = variants[0]
        self._names = dict.fromkeys(first.inputs).keys()
        typed = [name for name in first.inputs if all(name in variant.types for variant in variants)]
        self._dtypes = {name: np.dtype(first.types[name].dtype) for name in typed}
        self._variants = {
            tuple(variant.types[name].shape for name in typed): index
            for index, variant in enumerate(variants)
        }

    def match(self, inputs: Mapping[str, Any]) -> tuple[int, Tensors]:
        """The number of the variant that takes `inputs`, and those as arrays. No data is copied."""
        if not isinstance(inputs, Mapping):
            raise InputError(
                f"Inputs are a dict of NumPy arrays by name, not a {type(inputs).__name__}. "
                f"The model takes {_quoted(self._names)}."
            )
        if inputs.keys() != self._names:
            raise self._wrong_names(inputs)
        arrays = dict(inputs)
        shapes = []
        for name, dtype in self._dtypes.items():
            array = arrays[name]
            if type(array) is not np.ndarray or array.dtype != dtype:
                array = arrays[name] = _as_array(name, array, dtype)
            shapes.append(array.shape)
        index = self._variants.get(tuple(shapes))
        if index is None:
            raise self._wrong_shapes(shapes)
        return index, arrays

    def _wrong_names(self, inputs: Mapping[str, Any]) -> InputError:
        unknown = [name for name in inputs if name not in self._names]
        missing = [name for name in self._names if name not in inputs]
        causes = [f"Unknown input {_quoted(unknown)}."] if unknown else []
        causes += [f"Missing input {_quoted(missing)}."] if missing else []
        return InputError(f"{' '.join(causes)} The model takes {_quoted(self._names) or 'no inputs'}.")

    def _wrong_shapes(self, shapes: Sequence[tuple[int, ...]]) -> InputError:
        def spell(shapes: Sequence[tuple[int, ...]]) -> str:
            return ", ".join(f"{name!r} {shape}" for name, shape in zip(self._dtypes, shapes, strict=True))

        return InputError(
            f"Wrong input shape: got {spell(shapes)}, but the bundle was compiled for "
            f"{' or '.join(map(spell, self._variants))}. "
            "Pass one of those, or compile again with --input-shape."
        )


def _as_array(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """Converts only what loses nothing: another byte order, or text in another of NumPy's forms."""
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
