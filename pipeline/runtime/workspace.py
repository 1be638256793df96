"""One request's tensors, wherever its units have run."""

from collections.abc import Hashable, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from slicewright.pipeline.runtime.backend import Executor, Memory, StopFlag
from slicewright.pipeline.runtime.inputs import IndexOutOfRange, Tensors
from slicewright.targets.processor import Processor

if TYPE_CHECKING:
    from slicewright.pipeline.runtime.loaded import LoadedVariant

FROM_CALLER = -1  # in place of the number of the unit that makes a tensor


def memory_key(processor: Processor) -> Hashable:
    """Processors with equal keys share a memory, so a hand-over between them copies nothing."""
    return processor.kind if processor.kind in ("cpu", "ort") else (processor.kind, processor.device)


class Workspace:
    """Serves one request at a time, from any thread, and is reused so that nothing is allocated again.

    Call `begin`, then `run` over consecutive ranges of units, then `outputs`. A unit that was stopped midway
    must go on in the same memory: it may have overwritten its inputs.
    """

    def __init__(self, variant: "LoadedVariant") -> None:
        self._variant = variant
        self._memories: dict[Hashable, Memory] = {}
        self._inputs: Mapping[str, Any] = {}
        self._made_in: list[Any] = [None] * len(variant.units)  # the memory in which each unit ran
        self._written: set[tuple[str, int]] = set()  # tensors copied in, with their memory's id

    def begin(self, inputs: Mapping[str, Any]) -> None:
        """Start a request on checked inputs, which are read when first needed and must not change."""
        self._inputs = inputs
        self._written.clear()
        for memory in self._memories.values():
            memory.reset()

    def memory(self, processor: Processor) -> Memory:
        key = memory_key(processor)
        memory = self._memories.get(key)
        if memory is None:
            memory = self._memories[key] = self._variant.program(processor.kind).new_memory(processor)
        return memory

    def run(
        self,
        processor: Processor,
        executor: Executor,
        start: int,
        end: int,
        stop: StopFlag | None = None,
        seconds: np.ndarray | None = None,
    ) -> int:
        """`Executor.run`, after bringing what the units read into the processor's memory."""
        memory = self.hand_over(processor, start, end)
        try:
            reached = executor.run(memory, start, end, stop, seconds)
        except IndexError as error:
            raise IndexOutOfRange(f"{error} Check the values of the integer inputs.") from error
        self._made_in[start:reached] = [memory] * (reached - start)
        return reached

    def hand_over(self, processor: Processor, start: int, end: int) -> Memory:
        """Copy in whatever units `start` to `end - 1` read that is not in the processor's memory yet."""
        memory = self.memory(processor)
        for name, maker in self._variant.reads(start, end):
            if maker != FROM_CALLER and self._made_in[maker] is memory:
                continue
            if (name, id(memory)) not in self._written:
                memory.write(name, self._inputs[name] if maker == FROM_CALLER else self.read(name))
                self._written.add((name, id(memory)))
        return memory

    def read(self, name: str) -> Any:
        """A copy of a tensor that is still live: an input, a constant output, or what a unit made."""
        maker = self._variant.makers.get(name)
        if maker is not None:
            return self._made_in[maker].read(name)
        value = self._inputs[name] if name in self._inputs else self._variant.constants[name]
        return value.copy() if isinstance(value, np.ndarray) else deepcopy(value)

    def outputs(self) -> Tensors:
        """End the request, after its last unit."""
        outputs = {name: self.read(name) for name in self._variant.outputs}
        self._inputs = {}
        return outputs
