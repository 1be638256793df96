"""One request's tensors, wherever its units have run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from slicewright.pipeline.runtime.backend import Executor, Memory, StopFlag
from slicewright.pipeline.runtime.binding import CView, Handle, c_name, failure, runtime
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.tensors import CTensors, from_view
from slicewright.targets.processor import Processor

if TYPE_CHECKING:
    from slicewright.pipeline.runtime.loaded import LoadedVariant


class Workspace:
    """Serves one request at a time, from any thread, and is reused so that nothing is allocated again.

    Call `begin`, then `run` over consecutive ranges of units, then `outputs` and `end`. A unit that was
    stopped midway must go on in the same memory: it may have overwritten its inputs.
    """

    def __init__(self, variant: "LoadedVariant") -> None:
        self._variant, self._runtime = variant, runtime()
        address = self._runtime.sw_new_workspace(variant.handle.address)
        self._handle = Handle(address, self._runtime.sw_free_workspace, variant.handle)
        self._memories: dict[int, Memory] = {}  # by address
        self._inputs: CTensors | None = None

    def begin(self, inputs: Mapping[str, Any]) -> None:
        """Start a request on checked inputs, which are read when first needed and must not change."""
        tensors = CTensors({name: inputs[name] for name in self._variant.inputs})
        if not self._runtime.sw_begin_request(self._handle.address, tensors.array):
            raise failure()
        self._inputs = tensors

    def memory(self, processor: Processor) -> Memory:
        return self.hand_over(processor, 0, 0)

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
        return executor.run(self.hand_over(processor, start, end), start, end, stop, seconds)

    def hand_over(self, processor: Processor, start: int, end: int) -> Memory:
        """Copy in whatever units `start` to `end - 1` read that is not in the processor's memory yet."""
        program = self._variant.program(processor.kind).handle.address
        address = self._runtime.sw_hand_over(self._handle.address, program, processor.device, start, end)
        if address not in self._memories:
            self._memories[address] = Memory(Handle(address, None, self._handle))
        return self._memories[address]

    def read(self, name: str) -> Any:
        """A copy of a tensor that is still live: an input, a constant output, or what a unit made."""
        view = CView()
        if not self._runtime.sw_view_workspace(self._handle.address, c_name(name), view):
            raise failure()
        return from_view(view)

    def outputs(self) -> Tensors:
        """After the last unit."""
        return {name: self.read(name) for name in self._variant.outputs}

    def end(self) -> None:
        """Let go of the inputs, and give the working memory back for any model's next request."""
        self._runtime.sw_end_request(self._handle.address)
        self._inputs = None
