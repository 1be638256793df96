"""An exported kernel as a Python function of NumPy arrays or DLPack tensors. No TVM is imported here."""

import os
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.standalone.description import Description, read_description
from slicewright.schedules.winograd.layer import Argument
from slicewright.schedules.workloads import View
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import resolve_targets


def load_kernel(path: str | os.PathLike[str], target: str | None = None) -> "Kernel":
    """Open a library that `slicewright kernel -o` wrote, on `target` or else on the first of its kind."""
    return Kernel(Path(path).read_bytes(), Path(path), None if target is None else one_processor(target))


def one_processor(target: str, platform: Path | None = None) -> Processor:
    processors = resolve_targets(target, platform)
    if len(processors) != 1 or not KINDS[processors[0].kind].has_our_kernels:
        raise SlicewrightError(f"A kernel is for one cpu, gpu or opencl target, not for {target!r}.")
    return processors[0]


def new_array(view: View) -> np.ndarray:
    """An array that lies as `view` says, from the start of a cache line."""
    memory = np.empty(4 * view.span + 64, np.uint8)
    return np.ndarray(view.shape, np.float32, memory, -memory.ctypes.data % 64, [4 * s for s in view.strides])


def open_library(
    library: bytes, description: Description, processor: Processor | None
) -> Callable[[Sequence[np.ndarray | None]], float]:
    """A function of all arguments, unchecked and in their own strides, that returns the kernel's seconds."""
    module = import_module(f"{__package__}.{'cpu' if description.target == 'cpu' else 'gpu'}_call")
    return module.open_kernel(library, description, processor)


class Kernel:
    """Call it with its inputs, in the order of `description["arguments"]`. Threads may share it."""

    def __init__(self, library: bytes, path: Path, processor: Processor | None) -> None:
        self._description = description = read_description(library, path)
        if processor and processor.kind != description.target:
            raise SlicewrightError(
                f"{path} is a {description.target} kernel: it cannot run on {processor.name}."
            )
        self._run = open_library(library, description, processor)
        self._inputs, self._outputs = (
            [argument for argument in description.arguments if argument.role == role]
            for role in ("input", "output")
        )
        self._lock, self._has_filters = threading.Lock(), False

    @property
    def description(self) -> dict[str, Any]:
        """The layer, the arguments with their shapes and strides, and the candidate that was built."""
        return self._description.model_dump(mode="json")

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """Returns a NumPy array, or with normalisation the output, the mean and the variance.

        Inputs are float32 in host memory, and are copied if they do not lie as the kernel reads them.
        `out` receives the first result, and is returned in its place.
        """
        if len(inputs) != len(self._inputs):
            names = ", ".join(argument.name for argument in self._inputs)
            raise SlicewrightError(f"The kernel takes {names}, but got {len(inputs)} arguments.")
        arrays = [self._input(*pair) for pair in zip(inputs, self._inputs, strict=True)]
        target = None if out is None else _as_array(out, self._outputs[0])
        if target is not None and not target.flags.writeable:
            raise SlicewrightError("`out` is read-only.")
        direct = (
            target is not None
            and _lies_as(target, self._outputs[0].view)
            and not any(array is not None and np.may_share_memory(array, target) for array in arrays)
        )
        results: list[Any] = [target] if direct else []
        results += [new_array(argument.view) for argument in self._outputs[len(results) :]]
        with self._lock:
            self._run([*arrays, *results])
            self._has_filters = self._description.layer.fixed_filters
        if target is not None:
            if not direct:
                target[...] = results[0]
            results[0] = out
        return results[0] if len(results) == 1 else tuple(results)

    def _input(self, given: Any, argument: Argument) -> np.ndarray | None:
        if given is None and argument.name == "filters":
            if self._has_filters:
                return None
            raise SlicewrightError(
                "Only a kernel made with --fixed-filters, once it has had them, takes None."
            )
        array = _as_array(given, argument)
        if _lies_as(array, argument.view):
            return array
        copy = new_array(argument.view)
        copy[...] = array
        return copy


def _as_array(given: Any, argument: Argument) -> np.ndarray:
    try:
        array = given if isinstance(given, np.ndarray) else np.from_dlpack(given)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise SlicewrightError(
            f"{argument.name} must be a NumPy array or a DLPack tensor in host memory: {error}"
        ) from error
    if array.shape != argument.view.shape or array.dtype.name != "float32":
        raise SlicewrightError(
            f"{argument.name} must be float32 {argument.view.shape}, not {array.dtype.name} {array.shape}."
        )
    return array


def _lies_as(array: np.ndarray, view: View) -> bool:
    axes = zip(view.shape, view.strides, array.strides, strict=True)
    same = all(extent == 1 or 4 * wanted == stride for extent, wanted, stride in axes)
    return same and array.flags.aligned and array.dtype.isnative
