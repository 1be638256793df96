"""Splits the user's real inputs into single requests, and holds some out of the calibration."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from slicewright.pipeline.frontend.inputs import run_time_inputs
from slicewright.targets.errors import SlicewrightError

Request = dict[str, np.ndarray]
_HELD_OUT_EVERY = 4


class Samples(NamedTuple):
    calibrating: list[Request]
    held_out: list[Request]  # none if there is only one sample


def split_samples(
    model: onnx.ModelProto, files: Sequence[Mapping[str, Any]], shapes: Mapping[str, Any]
) -> Samples:
    """`shapes` are those of --input-shape."""
    declared = {
        value.name: shapes.get(value.name) or [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in run_time_inputs(model.graph)
    }
    requests = [request for arrays in files for request in _requests(arrays, declared)]
    held_out = requests[1::_HELD_OUT_EVERY]
    return Samples([one for i, one in enumerate(requests) if i % _HELD_OUT_EVERY != 1], held_out)


def _requests(arrays: Mapping[str, Any], declared: Mapping[str, Sequence[Any]]) -> Iterator[Request]:
    """Requests are stacked along one more axis, or else along the batch."""
    if set(arrays) != set(declared):
        given, wanted = (", ".join(map(repr, names)) or "nothing" for names in (arrays, declared))
        raise SlicewrightError(f"--sample-inputs holds {given}, but the model takes {wanted}.")
    parts = {name: _parts(np.asarray(array), declared[name]) for name, array in arrays.items()}
    counts = {len(part) for part in parts.values()} - {1} or {1}
    if len(counts) > 1 or 0 in counts:
        spelled = ", ".join(f"{len(part)} of {name!r}" for name, part in parts.items())
        raise SlicewrightError(
            f"--sample-inputs holds {spelled}. Give as many of each input, and at least one."
        )
    for number in range(counts.pop()):
        yield {name: part[number % len(part)] for name, part in parts.items()}


def _parts(array: np.ndarray, shape: Sequence[Any]) -> list[np.ndarray]:
    if shape and array.ndim == len(shape) + 1:
        return list(array)
    batch = (max(shape[0][0], 1) if isinstance(shape[0], tuple) else max(shape[0], 1)) if shape else 0
    if not batch or array.ndim != len(shape) or len(array) % batch:
        return [array]
    return [array[start : start + batch] for start in range(0, len(array), batch)]
