"""The shapes of a model's inputs, with a symbol for each size that stays open."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.ir.open_sizes import OpenSizes, Source
from slicewright.schedules.sizes import LARGEST, Symbol, new_symbol
from slicewright.schedules.workloads import Promise, Shape

Declared = list[int | str]  # an open extent is its symbol, or "?"


def run_time_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """An input that has an initializer is a weight: old exporters had to list them all."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in weights]


def has_open_shape(value: onnx.ValueInfoProto) -> bool:
    declared = _declared(value.type) if value.type.HasField("tensor_type") else []
    return declared is None or any(isinstance(extent, str) for extent in declared)


def shape_inputs(
    inputs: Sequence[onnx.ValueInfoProto], promised: Mapping[str, Promise], sampled: Mapping[str, Shape]
) -> tuple[dict[str, Shape], OpenSizes]:
    """The shape of each input that is a tensor. What is said of a named size holds in every input."""
    tensors = {value.name: _declared(value.type) for value in inputs if value.type.HasField("tensor_type")}
    for name in promised:
        if name not in tensors:
            raise ModelError(
                f"--input-shape names {name!r}, which is not an input of the model. "
                f"Its inputs are: {', '.join(map(repr, tensors)) or 'none'}."
            )
        _check(name, tensors[name], promised[name])
    symbols, shapes = _Symbols(), {}
    for name in sorted(tensors, key=lambda name: name not in promised):
        declared, promise, sample = tensors[name], promised.get(name), sampled.get(name)
        if declared is None:
            if promise is None and sample is None:
                raise ModelError(
                    f"Input {name!r} is of unknown rank. Give a number or a range for each of its sizes: "
                    f"--input-shape {shlex.quote(f'{name}=SIZE,LOW:HIGH,...')}"
                )
            declared = ["?"] * len(promise or sample or ())
        sample = sample if sample is not None and len(sample) == len(declared) else None
        shapes[name] = tuple(
            symbols.extent(name, declared, axis, promise and promise[axis], sample and sample[axis])
            for axis in range(len(declared))
        )
    return shapes, OpenSizes(symbols.sources)


class _Symbols:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._named: dict[str, tuple[int, Any, Any]] = {}  # the extent, and what was promised and sampled

    def extent(self, tensor: str, declared: Declared, axis: int, promise: Any, sample: Any) -> int:
        """Sizes of one name are equal, unless one input has it twice or the user tells them apart."""
        name = declared[axis]
        if isinstance(name, int):
            return name
        shared = name != "?" and name not in declared[:axis]
        if shared and name in self._named:
            extent, *told = self._named[name]
            if all(
                None in pair or pair[0] == pair[1] for pair in zip((promise, sample), told, strict=True)
            ) and (promise is None or told[0] is not None):
                return extent
            shared = False
        low, high = (
            (0, LARGEST) if promise is None else promise if isinstance(promise, tuple) else (promise,) * 2
        )
        usual = sample or _usual(declared, axis)
        if not low <= usual <= high:
            usual = round(math.sqrt(low * high)) if sample is None and low else min(max(usual, low), high)
        extent = new_symbol(len(self.sources), usual, low, high)
        if low != high:
            label = name if shared and name.isidentifier() else f"{tensor}[{axis}]"
            self.sources.append(Source(Symbol(len(self.sources), low, high, usual), label, tensor, axis))
        if shared:
            self._named[name] = extent, promise, sample
        return extent


def _usual(declared: Declared, axis: int) -> int:
    """Without a sample: a batch of 1, images of 256 x 256, volumes of 32 a side, and lengths of 64."""
    name = str(declared[axis]).lower()
    if "batch" in name or (axis == 0 and len(declared) > 1 and not re.search("seq|len|time", name)):
        return 1
    return {4: 256, 5: 32}.get(len(declared), 64)


def _declared(kind: onnx.TypeProto) -> Declared | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in kind.tensor_type.shape.dim
    ]


def _text(shape: Sequence[int | str | tuple[int, int]]) -> str:
    return "[" + ", ".join("{}:{}".format(*n) if isinstance(n, tuple) else str(n) for n in shape) + "]"


def _check(name: str, declared: Declared | None, shape: Promise) -> None:
    given = f"--input-shape gives input {name!r} the shape {_text(shape)}"
    ranges = [extent if isinstance(extent, tuple) else (extent, extent) for extent in shape]
    if any(low < 0 for low, _ in ranges):
        raise ModelError(f"{given}. Replace each negative size by the real one, or by a range such as 1:64.")
    if any(low != high and not low < high <= LARGEST for low, high in ranges):
        raise ModelError(
            f"{given}. A range is LOW:HIGH, with the lower size first and none above {LARGEST:,}."
        )
    if declared is None:
        return
    if len(declared) != len(shape):
        raise ModelError(f"{given}, but it has {len(declared)} axes: {_text(declared)}.")
    for axis, (fixed, extent) in enumerate(zip(declared, shape, strict=True)):
        if isinstance(fixed, int) and extent not in (fixed, (fixed, fixed)):
            raise ModelError(
                f"{given}, but the model fixes axis {axis} at {fixed}: {_text(declared)}. "
                "Keep that size, or export the model with the axis dynamic."
            )
