"""Finds the layers that can take a large batch a few images at a time, so that those stay in the cache."""

from collections.abc import Sequence

from slicewright.pipeline.ir.layers import Layer, without_composites
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.sizes import is_open
from slicewright.schedules.workloads import Conv, ConvTranspose, Generic, Operation, Pool, Shape, TensorType

_CACHED_BYTES = 1 << 20  # the largest tensor of the images that are taken at once
_SMALL_FILTERS = 1 << 18  # bytes that cost little to read again for each image


def batch_to_split(model: ModelView, layers: Sequence[Layer]) -> int | None:
    """The layers' batch size, if they treat each image by itself and their filters are small."""
    tensors = _tensors(model, layers)
    if is_open(tuple(tensors)):
        return None
    sizes = {tensor.shape[0] if tensor and tensor.shape else 1 for tensor in tensors}
    batch = sizes.pop() if len(sizes) == 1 else 1
    return batch if batch > 1 and all(_splits(model, x, batch) for x in without_composites(layers)) else None


def images_at_once(model: ModelView, layers: Sequence[Layer]) -> int | None:
    """None if the layers take their whole batch at once, as a single layer always does."""
    if len(without_composites(layers)) < 2 or (batch := batch_to_split(model, layers)) is None:
        return None
    largest = max(tensor.nbytes for tensor in _tensors(model, layers) if tensor)
    most = min(max(_CACHED_BYTES * batch // largest, 1), batch)
    return None if most == batch else max(count for count in range(1, most + 1) if batch % count == 0)


def _tensors(model: ModelView, layers: Sequence[Layer]) -> list[TensorType | None]:
    names = (name for layer in without_composites(layers) for name in (*layer.inputs, *layer.outputs))
    return [model.types.get(name) for name in names if name not in model.constants]


def _splits(model: ModelView, layer: Layer, batch: int) -> bool:
    workload = layer.workload
    if isinstance(workload, Conv | ConvTranspose) and workload.types.output != "int32":
        images = model.types[layer.inputs[0]].nbytes + model.types[layer.outputs[0]].nbytes
        # Winograd's filters are about four times as large.
        filters = model.types[layer.inputs[1]].nbytes * (1 if workload.window.size == (1, 1) else 4)
        kinds = zip(workload.epilogue.operands, layer.inputs[2:], strict=True)
        per_image = [layer.inputs[0], *(name for kind, name in kinds if kind == "full")]
        return filters <= max(images // batch, _SMALL_FILTERS) and model.constants.keys().isdisjoint(
            per_image
        )
    if isinstance(workload, Generic):
        values = [*workload.inputs, *(operation.outputs[0] for operation in workload.operations)]
        fixed = [name in model.constants for name in layer.inputs] + [False] * len(workload.operations)
        return all(
            _keeps_images(operation, [(values[i].shape, fixed[i]) for i in operation.inputs], batch)
            for operation in workload.operations
        )
    return isinstance(workload, Pool) and model.constants.keys().isdisjoint(layer.inputs)


def _keeps_images(operation: Operation, operands: Sequence[tuple[Shape, bool]], batch: int) -> bool:
    """`operands` are shapes, each with whether it is a constant's."""
    result = operation.outputs[0].shape
    if len(operation.outputs) > 1 or result[:1] != (batch,):
        return False
    if operation.op in ELEMENTWISE:
        leading = [((1,) * len(result) + shape)[-len(result)] for shape, _ in operands]
        return leading == [1 if constant else batch for _, constant in operands]
    if any(constant or shape[:1] != (batch,) for shape, constant in operands):
        return False
    if operation.op == "Transpose":
        return operation["perm"][0] == 0
    if operation.op == "Slice":
        return operation["steps"][0] == 1
    return operation.op == "Reshape" or (operation.op == "Concat" and operation["axis"] > 0)
