"""The frame of the (t, q) search, which every target fills with its own candidates, f and g."""

from dataclasses import dataclass
from typing import Any, Literal

Mapping = Literal["broadcast", "channel-local"]


@dataclass(frozen=True)
class Option:
    """A candidate of the search, on any target."""

    t: int
    q: int
    mapping: Mapping
    f: float
    g: int
    capacity: int
    error: float  # estimated, as a share of the result's peak
    eligible: bool  # false if it is too inexact
    parameters: dict[str, int]  # the rest of what decides its code
    config: Any  # what its target builds it from

    @property
    def usable(self) -> bool:
        return self.eligible and self.g <= self.capacity
