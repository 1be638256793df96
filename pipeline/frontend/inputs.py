"""Fixing the shapes of a model's inputs."""

import shlex
from collections.abc import Mapping, Sequence

import onnx

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.schedules.workloads import Shape

Declared = list[int | str]  # an open extent is its symbol, or "?"


def run_time_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """An input that has an initializer is a weight: old exporters had to list them all."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in weights]


def fix_inputs(
    inputs: Sequence[onnx.ValueInfoProto], input_shapes: Mapping[str, Shape]
) -> dict[str, onnx.TypeProto]:
    """Each input's type. A symbol such as `batch` that one given shape fixes is fixed in the other inputs."""
    tensors = {value.name: _declared(value.type) for value in inputs if value.type.HasField("tensor_type")}
    symbols: dict[int | str, int] = {}
    for name, shape in input_shapes.items():
        if name not in tensors:
            raise ModelError(
                f"--input-shape names {name!r}, which is not an input of the model. "
                f"Its inputs are: {', '.join(map(repr, tensors)) or 'none'}."
            )
        _check(name, tensors[name], shape)
        symbols.update(zip(tensors[name] or (), shape, strict=False))
    symbols.pop("?", None)

    shapes = {name: [int(extent) for extent in shape] for name, shape in input_shapes.items()}
    still_open = {}
    for name, declared in tensors.items():
        if name in shapes:
            continue
        if declared is not None and all(isinstance(item, int) or item in symbols for item in declared):
            shapes[name] = [item if isinstance(item, int) else int(symbols[item]) for item in declared]
        else:
            still_open[name] = declared
    if still_open:
        raise ModelError(_open_shapes_message(still_open))

    types = {value.name: value.type for value in inputs}
    for name, extents in shapes.items():
        types[name] = onnx.helper.make_tensor_type_proto(types[name].tensor_type.elem_type, extents)
    return types


def _declared(kind: onnx.TypeProto) -> Declared | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in kind.tensor_type.shape.dim
    ]


def _text(shape: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _check(name: str, declared: Declared | None, shape: Shape) -> None:
    given = f"--input-shape gives input {name!r} the shape {_text(shape)}"
    if any(extent < 0 for extent in shape):
        raise ModelError(f"{given}. Replace each negative size by the real one.")
    if declared is None:
        return
    if len(declared) != len(shape):
        raise ModelError(f"{given}, but it has {len(declared)} axes: {_text(declared)}.")
    for axis, (fixed, extent) in enumerate(zip(declared, shape, strict=True)):
        if isinstance(fixed, int) and fixed != extent:
            raise ModelError(
                f"{given}, but the model fixes axis {axis} at {fixed}: {_text(declared)}. "
                "Keep that size, or export the model with the axis dynamic."
            )


def _open_shapes_message(inputs: Mapping[str, Declared | None]) -> str:
    problems, flags = [], []
    for name, declared in inputs.items():
        problems.append(f"{name!r} is {'of unknown rank' if declared is None else _text(declared)}")
        sizes = ["SIZE", "..."] if declared is None else ["N" if item == "?" else item for item in declared]
        flags.append("--input-shape " + shlex.quote(f"{name}={','.join(map(str, sizes))}"))
    return (
        f"The model has an open input shape: {'; '.join(problems)}. "
        f"Give a number for each open size: {' '.join(flags)}"
    )
