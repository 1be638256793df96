"""A processor's long-lived, pinned thread. It sleeps until it is given a job."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from queue import SimpleQueue

import numpy as np

from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant
from slicewright.pipeline.runtime.engine.work import Job, ProcessorState, Request
from slicewright.pipeline.runtime.inputs import InputError, Tensors
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.targets.processor import Processor

_REQUEST_AT_FAULT = (InputError, IndexError, MemoryError)
_AMPLE_SLACK = 4e-3  # a thread that is offered the core may keep it for about this long


@dataclass(eq=False, slots=True)
class Payload:
    """What the engine keeps with a request. The inputs stay to the end, in case it must start again."""

    variant: RegisteredVariant
    inputs: Tensors | None  # None if they are only in the workspace
    future: RequestFuture
    workspace: Workspace | None = None
    device: str | None = None  # the last processor with a memory of its own that holds some of its tensors
    is_probe: bool = False
    parts: Sequence[Tensors] = ()  # of a batch: its members' inputs, which its first worker joins

    @classmethod
    def of(cls, variant: RegisteredVariant, inputs: Tensors | Workspace, future: RequestFuture) -> "Payload":
        if isinstance(inputs, Workspace):
            return cls(variant, None, future, inputs)
        return cls(variant, inputs, future)


@dataclass(slots=True)
class Outcome:
    began: float
    reached: int
    seconds: np.ndarray  # by unit
    outputs: Sequence[Tensors] = ()  # one for each member of a batch
    error: BaseException | None = None
    suspect: str | None = None  # the processor behind the error; None if the request is at fault


class Worker:
    def __init__(
        self, processor: Processor, state: ProcessorState, report: Callable[[Job, Outcome], None]
    ) -> None:
        self.processor = processor
        self._state = state
        self._report = report
        self._calls: SimpleQueue[bool] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=f"slicewright {processor.name}", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """To run its processor's job. A call too many does no harm."""
        self._calls.put(True)

    def close(self) -> None:
        self._calls.put(False)
        self._thread.join()

    def _serve(self) -> None:
        if self.processor.cores:
            with contextlib.suppress(OSError):  # a core that has gone is reported by the first run on it
                os.sched_setaffinity(0, self.processor.cores)
        while self._calls.get():
            if job := self._state.job:
                self._report(job, self._run(job))
                del job  # or its model would stay in memory while this thread sleeps

    def _run(self, job: Job) -> Outcome:
        payload: Payload = job.request.payload
        variant, processor = payload.variant, self.processor
        start, end = job.subgraph.start, job.subgraph.end
        outcome = Outcome(time.perf_counter(), start, np.zeros(variant.costs.units))
        try:
            outcome.suspect = processor.name
            if payload.parts and payload.inputs is None:
                payload.inputs = _joined(payload.parts)
            if payload.workspace is None:
                payload.workspace = variant.take_workspace()
            workspace = payload.workspace
            if job.request.progress.last_processor is None and payload.inputs is not None:
                workspace.begin(payload.inputs)
                payload.device = None
            if KINDS[processor.kind].is_device:
                payload.device = processor.name
            if payload.device:
                # Copies within the host do not fail, so one that does is the device's doing.
                outcome.suspect = payload.device
                workspace.hand_over(processor, start, end)
                outcome.suspect = processor.name
            if KINDS[processor.kind].runs_on_driver:  # clients need a core too, to submit and take results
                workspace.memory(processor).share_core(_can_spare_its_core(job.request))
            executor = variant.executors[processor.name]
            outcome.reached = workspace.run(processor, executor, start, end, job.stop, outcome.seconds)
            if outcome.reached == variant.costs.units:
                outcome.suspect = payload.device or processor.name
                outputs = workspace.outputs()
                outcome.outputs = _parted(outputs, job.request.members) if payload.parts else [outputs]
        except BaseException as error:
            outcome.error = error
            payload.workspace = None  # what it holds cannot be trusted
            if isinstance(error, _REQUEST_AT_FAULT):
                outcome.suspect = None
        return outcome


def _can_spare_its_core(request: Request) -> bool:
    return request.queue.name == "background" or _AMPLE_SLACK < request.slack < math.inf


def _joined(parts: Sequence[Tensors]) -> Tensors:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _parted(outputs: Tensors, members: Sequence[Request]) -> list[Tensors]:
    """Copies, so that one caller neither keeps nor can reach another's rows."""
    ends = accumulate((member.rows for member in members), initial=0)
    return [
        {name: array[start:end].copy() for name, array in outputs.items()} for start, end in pairwise(ends)
    ]
