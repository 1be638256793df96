"""The plan, and the request that it answers. docs/planning.md describes the file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from slicewright.pipeline.planning.profile import Source
from slicewright.pipeline.planning.stored import Record, StoredFile

Objective = Literal["latency", "energy", "edp", "throughput"]


class Pin(Record):
    pattern: str  # a layer's name, or a shell-style pattern over names
    target: str


class Request(Record):
    objective: Objective = "latency"
    deadline_ms: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    pins: list[Pin] = Field(default_factory=list)  # where two match a layer, the later one holds
    any_frequency: bool = False  # otherwise each processor stays at its current one


class Slice(Record):
    """Units `start` to `end - 1`."""

    processor: str
    start: int = Field(ge=0)
    end: int
    mhz: float | None = None
    seconds: float | None = None  # estimated, transfers included
    transfer_seconds: float | None = None  # the part of `seconds` that is not spent in units
    joules: float | None = None


class Timing(Record):
    """A candidate plan that was run end to end."""

    label: str
    predicted_seconds: float
    measured_seconds: float


class SizePlan(Record):
    """With open sizes: other slices for the requests whose work is from `least_work` to below `most_work`."""

    sizes: dict[str, int]  # of the measured request that they were chosen for
    least_work: int = Field(ge=0)
    most_work: int | None = None
    slices: list[Slice]


class Plan(StoredFile):
    NOUN = "plan"
    VERSION = 2

    version: int = Field(default=VERSION, ge=1)
    request: Request = Request()
    slices: list[Slice]
    seconds: float | None = None  # estimated latency; None if the processors were not measured
    period_seconds: float | None = None  # estimated time between results when inputs are pipelined
    joules: float | None = None
    power_source: Source | None = None
    bound: float | None = None  # the objective is at most this many times the best possible; 1 is exact
    measured_seconds: float | None = None
    measured_period_seconds: float | None = None
    timings: list[Timing] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)  # sentences for the user
    by_size: list[SizePlan] = Field(default_factory=list)  # from version 2

    @model_validator(mode="after")
    def _consecutive(self) -> Self:
        for slices in (self.slices, *(other.slices for other in self.by_size)):
            position = 0
            for part in slices:
                if part.start != position or part.end <= part.start:
                    raise ValueError("the slices do not follow one another from unit 0")
                position = part.end
        return self
