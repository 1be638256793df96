"""Runs an ONNX model on whichever of its cached bundles takes the request, and compiles one if none does."""

import threading
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.model_cache import CachedModel
from slicewright.pipeline.runtime.errors import InputError
from slicewright.pipeline.runtime.inputs import MOST_REMEMBERED, Signature, Tensors
from slicewright.pipeline.runtime.model import Model, bundle_of
from slicewright.pipeline.runtime.tensor_info import TensorInfo, declared_info
from slicewright.schedules.sizes import LARGEST

_FIRST = "first"
_LARGEST_SETTING = 16  # elements; a larger input is data, on whose values no shape depends


class OnDemand:
    """A model of fixed sizes is compiled at once. One with open sizes waits to see the first request's."""

    def __init__(self, cached: CachedModel) -> None:
        self._cached = cached
        self._inputs = {value.name: declared_info(value) for value in cached.declared.inputs}
        self._signature = Signature({name: info.dtype for name, info in self._inputs.items()})
        self._models: dict[str, Model] = {}  # by label
        self._chosen: dict[Hashable, Model] = {}  # by the inputs' shapes
        self._lock = threading.Lock()
        self.fixed = None if _has_open_sizes(self._inputs) else cached.obtain(_FIRST)
        if first := self.fixed or cached.find(_FIRST):
            self._models[_FIRST] = first

    def run(self, inputs: Mapping[str, Any]) -> Tensors:
        if self.fixed:
            return self.fixed.run(inputs)
        arrays, shapes = self._signature.convert(inputs)
        if (model := self._chosen.get(shapes)) is None:
            self._check_shapes(arrays)
            with self._lock:
                if len(self._chosen) >= MOST_REMEMBERED:
                    self._chosen.clear()
                model = self._chosen[shapes] = self._choose(arrays)
        return model.run(arrays)

    def _check_shapes(self, arrays: Tensors) -> None:
        """Nothing is compiled for a request that the file itself rules out."""
        for name, info in self._inputs.items():
            if info.shape is not None:
                shape = np.shape(arrays[name])
                pairs = zip(shape, info.shape, strict=False)
                if len(shape) != len(info.shape) or any(isinstance(b, int) and a != b for a, b in pairs):
                    raise InputError(
                        f"Input {name!r} has the shape {shape}, but the model takes {info.shape}."
                    )

    def _choose(self, arrays: Tensors) -> Model:
        """The first bundle takes every size, unless the compiler has fixed them for speed."""
        first = self._obtain(_FIRST, arrays, {})
        if (refusal := _refusal(first, arrays)) is None:
            return first
        shapes = {name: arrays[name].shape for name, info in self._inputs.items() if info.dtype is not None}
        if not _has_open_sizes(first.inputs):
            ranges = {name: _ranges(self._inputs[name], len(shape)) for name, shape in shapes.items()}
            with suppress(ModelError):
                model = self._obtain(f"ranges {ranges}", arrays, ranges)
                if _refusal(model, arrays) is None:
                    return model
        # Sizes that differ where an open bundle takes them for equal, or a new rank, may still be valid.
        try:
            return self._obtain(f"shapes {shapes}", arrays, shapes)
        except ModelError as error:
            raise (refusal if _has_open_sizes(first.inputs) else InputError(str(error))) from None

    def _obtain(self, label: str, arrays: Tensors, shapes: Mapping[str, Any]) -> Model:
        if label not in self._models:
            self._models[label] = self._cached.obtain(
                label, lambda: {"input_shapes": shapes, "sample_inputs": _as_sample(arrays)}
            )
        return self._models[label]


def _has_open_sizes(inputs: Mapping[str, TensorInfo]) -> bool:
    shapes = (info.shape for info in inputs.values() if info.dtype is not None)
    return any(shape is None or not all(isinstance(size, int) for size in shape) for shape in shapes)


def _ranges(info: TensorInfo, rank: int) -> list[int | tuple[int, int]]:
    return [size if isinstance(size, int) else (0, LARGEST) for size in info.shape or [None] * rank]


def _refusal(model: Model, arrays: Tensors) -> InputError | None:
    try:
        bundle_of(model).check_inputs(arrays)
    except InputError as error:
        return error
    return None


def _as_sample(arrays: Tensors) -> Tensors:
    """A first request is often a warm-up on zeros or on unset memory, on which a wrong kernel would pass."""
    random = np.random.default_rng(0)
    sample = dict(arrays)
    for name, array in arrays.items():
        is_data = isinstance(array, np.ndarray) and array.dtype.kind in "fu" and array.size > _LARGEST_SETTING
        if (
            is_data
            and array.dtype.kind == "f"
            and not (np.isfinite(array).all() and array.min() < array.max())
        ):
            sample[name] = random.uniform(0, 1, array.shape).astype(array.dtype)
        elif (
            is_data and array.dtype == np.uint8 and array.ndim > 2 and array.min() == array.max()
        ):  # an image
            sample[name] = random.integers(0, 256, array.shape, np.uint8)
    return sample
