"""The profile: all that the planner knows of a model on a machine. docs/planning.md describes the file."""

from collections.abc import Sized
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from slicewright.pipeline.planning.stored import Amount, Bytes, Record, StoredFile

MAX_UNITS = 100_000
MAX_LEVELS = 256  # over all processors
_ROUGH_SPREAD = 0.3

Source = Literal["measured", "declared", "estimated"]


class LayerSummary(Record):
    name: str
    op: str = ""
    nodes: list[str] = Field(default_factory=list)  # the ONNX nodes that it fuses
    input_bytes: Bytes = 0  # weights left out
    output_bytes: Bytes = 0


class UnitSummary(Record):
    name: str
    inputs: list[str]  # what it reads from outside, constants left out
    outputs: list[str]  # what later units or the caller read
    layers: list[LayerSummary] = Field(default_factory=list)


class ModelSummary(Record):
    """A model's units in topological order, and the tensors between them."""

    name: str = "model"
    inputs: list[str]
    outputs: list[str]
    tensor_bytes: dict[str, Bytes]  # a size that depends on data is the one seen while profiling, or 0
    units: list[UnitSummary] = Field(max_length=MAX_UNITS)

    @model_validator(mode="after")
    def _connected(self) -> Self:
        made = set(self.inputs)
        for unit in self.units:
            for name in unit.inputs:
                if name not in made:
                    raise ValueError(f"unit {unit.name!r} reads {name!r}, which no earlier unit makes")
            for name in unit.outputs:
                if name in made:
                    raise ValueError(f"unit {unit.name!r} makes {name!r} a second time")
                made.add(name)
        for name in sorted(made.difference(self.tensor_bytes)):
            raise ValueError(f"tensor_bytes lacks {name!r}")
        return self


class Transfer(Record):
    """A line fitted to the time that one tensor takes, layout conversion included."""

    seconds: Amount = 0.0
    seconds_per_byte: Amount = 0.0


class FrequencyLevel(Record):
    """A processor's times and power at one frequency. The file lists them under `levels`."""

    mhz: Annotated[float, Field(gt=0, lt=1e9)] | None = None  # None: the clock is unknown
    seconds: list[Amount | None]  # by unit; None where the processor cannot run it
    watts: list[Amount] | None = None  # by unit, above the machine's idle power
    time_source: Source = "measured"
    power_source: Source = "declared"


class ProcessorProfile(Record):
    name: str
    levels: list[FrequencyLevel] = Field(default_factory=list)  # empty if it was not measured
    current: int = Field(default=0, ge=0)  # the level that it was found at
    note: str = ""  # why it was not measured
    resources: list[str] = Field(default_factory=list)  # the hardware that it occupies; by default its own
    memory: str | None = None  # processors that name the same one hand over without copying
    memory_limit: Bytes | None = None
    working_bytes: Bytes = 0  # activations and scratch
    weight_bytes: list[Bytes] = Field(default_factory=list)  # by unit
    upload: Transfer = Transfer()  # from host memory
    download: Transfer = Transfer()
    slice_seconds: Amount = 0.0  # starting a slice on it
    handover: Transfer = Transfer()  # taking over within one memory: once, by the bytes live at the cut
    arrival: Transfer = Transfer()  # the same from another memory, besides the copies; from version 2
    switch_seconds: Amount = 0.0  # changing its frequency
    clocks: list[str] = Field(default_factory=list)  # the clock domains that it is in; from version 3
    time_spread: Amount = 0.0  # the widest relative gap between a unit's two quickest runs; from version 3

    def is_rough(self) -> bool:
        """Whether its units were disturbed so often that even their quickest runs cannot be trusted."""
        return self.time_spread > _ROUGH_SPREAD

    def must_match_clock(self, other: "ProcessorProfile") -> bool:
        """Whether the two can run at once, in a clock domain that they share."""
        apart = set(self.resources or [self.name]).isdisjoint(other.resources or [other.name])
        return apart and not set(self.clocks).isdisjoint(other.clocks)


class SizePoint(Record):
    """A model with open sizes, measured for one request."""

    sizes: dict[str, int]
    typical: bool = False  # whether the rest of the profile is for this request
    unit_work: list[Bytes]  # roughly, each unit's multiplications
    tensor_bytes: dict[str, Bytes] = Field(default_factory=dict)  # of those whose shapes are open
    seconds: dict[str, list[Amount]]  # by processor and unit, at its current level; 0 where it cannot run one

    @property
    def work(self) -> int:
        return sum(self.unit_work)


class Profile(StoredFile):
    NOUN = "profile"
    VERSION = 3

    version: int = Field(default=VERSION, ge=1)
    model: ModelSummary
    processors: list[ProcessorProfile] = Field(min_length=1)
    machine: str = ""
    idle_watts: Amount = 0.0  # the whole machine at rest
    idle_source: Source = "declared"
    call_seconds: Amount = 0.0  # what a run costs whatever the plan
    by_size: list[SizePoint] = Field(default_factory=list)  # from version 3

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.model.units)
        if len({processor.name for processor in self.processors}) < len(self.processors):
            raise ValueError("two processors have the same name")
        if sum(len(processor.levels) for processor in self.processors) > MAX_LEVELS:
            raise ValueError(f"the processors have more than {MAX_LEVELS} levels in all")
        rows: list[Sized] = [x.unit_work for x in self.by_size]
        rows += [row for x in self.by_size for row in x.seconds.values()]
        if any(len(row) != count for row in rows):
            raise ValueError(f"a list in `by_size` does not have a value for each of the {count} units")
        for processor in self.processors:
            by_unit: list[tuple[str, Sized | None]] = [("weight_bytes", processor.weight_bytes or None)]
            for level in processor.levels:
                by_unit += [("seconds", level.seconds), ("watts", level.watts)]
            for key, values in by_unit:
                if values is not None and len(values) != count:
                    raise ValueError(f"{processor.name} has {len(values)} {key} for {count} units")
            if processor.current >= max(len(processor.levels), 1):
                raise ValueError(f"`current` of {processor.name} is not the index of one of its levels")
            if len({level.mhz for level in processor.levels}) < len(processor.levels):
                raise ValueError(f"two levels of {processor.name} have the same mhz")
        return self

    def processor(self, name: str) -> ProcessorProfile | None:
        return next((processor for processor in self.processors if processor.name == name), None)
