"""What a run of the tuner found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LayerOutcome:
    """Times are of the layer's unit, in the whole model."""

    name: str
    default: str
    winner: str | None
    seconds_before: float
    seconds_after: float
    trials: int  # of its workload, in this run and earlier ones


@dataclass(frozen=True)
class Outcome:
    layers: list[LayerOutcome]
    seconds_before: float  # of all the units that the CPU runs
    seconds_after: float
    trials: int  # in this run
    failures: int
    interrupted: bool
