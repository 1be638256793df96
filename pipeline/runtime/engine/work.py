"""What the scheduler moves about: requests, subgraphs, jobs and processors. Times are seconds."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from slicewright.pipeline.runtime.backend import StopFlag
from slicewright.pipeline.runtime.engine.estimator import Pace, frequency_bin

if TYPE_CHECKING:
    from slicewright.pipeline.runtime.engine.batching import Batchable
    from slicewright.pipeline.runtime.engine.costs import ModelCosts
    from slicewright.pipeline.runtime.engine.queues import Queue


class Subgraph(NamedTuple):
    """Units `start` to `end - 1` on a processor, with estimates at its current frequency."""

    processor: str
    start: int
    end: int
    seconds: float  # bringing its inputs there included
    rest: float  # the quickest way through the units after it
    joules: float  # its own, and those of the cheapest way through the units after it


class Progress(NamedTuple):
    """How far a request has got and where it may run. Requests equal in this have the same subgraphs."""

    model: "ModelCosts"
    unit: int = 0
    last_processor: str | None = None
    midway: bool = False  # inside `unit`, so it must go on in the same memory
    wanted: str | None = None  # the processor that the request names
    avoid: frozenset[str] = frozenset()  # the processors that failed on it


@dataclass(eq=False, slots=True)
class Request:
    """A policy may read `model`, `arrival`, `deadline` and `slack`. The rest is the scheduler's."""

    model: str
    arrival: float
    deadline: float  # on the clock of `Decision.now`; infinite if there is none
    progress: Progress
    queue: "Queue"
    run_late: bool = False
    payload: Any = None  # for whoever runs the jobs
    slack: float = math.inf  # how long it can wait and still finish in time, as of this decision
    grace: float = 0.0  # how long after its deadline a chain's stage may end, if the later ones are quick
    number: int = 0
    spent: float = 0.0  # in the unit that it is midway through
    job: "Job | None" = None
    ended: bool = False
    faults: tuple[tuple[str, BaseException], ...] = ()  # by processor
    batchable: "Batchable | None" = None
    rows: int = 1
    batch: "Request | None" = None  # the request that does its work, and waits or runs in its place
    members: Sequence["Request"] = ()  # those whose work it does

    @property
    def expires(self) -> float:
        """When it is dropped at the latest."""
        return math.inf if self.run_late else self.deadline + self.grace


@dataclass(eq=False, slots=True)
class Job:
    request: Request
    subgraph: Subgraph
    given: float
    mhz: float | None
    stop: StopFlag = field(default_factory=StopFlag)
    stop_asked: float = math.inf  # when it was first told to yield


@dataclass(eq=False, slots=True)
class ProcessorState:
    name: str
    resources: frozenset[str]
    memory: Hashable  # equal for processors that hand over without copying
    stops_midway: bool = True  # otherwise only between units
    read_mhz: Callable[[], float | None] | None = None
    mhz: float | None = None
    clock_bin: int | None = None
    pace: Pace = field(default_factory=Pace)
    conflicts: tuple[str, ...] = ()  # the processors that share hardware with it, itself included
    job: Job | None = None
    failure: BaseException | None = None
    busy_seconds: float = 0.0

    def read_clock(self) -> None:
        """A clock that cannot be read just now keeps its last value."""
        mhz = self.read_mhz() if self.read_mhz else None
        if mhz and mhz != self.mhz:
            self.mhz, self.clock_bin = mhz, frequency_bin(mhz)
