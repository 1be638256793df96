"""One queue a policy, and the time that a low one is owed so that it does not starve."""

import math
from bisect import insort
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING

from slicewright.pipeline.runtime.engine.work import Request

if TYPE_CHECKING:
    from slicewright.pipeline.runtime.engine.policies import Policy

TURN_SECONDS = 2e-3  # what a starved queue is owed before it takes a turn ahead of all others
_MOST_OWED = 10 * TURN_SECONDS
_NOTHING = 1e-9


@dataclass(eq=False)
class Queue:
    name: str
    policy: "Policy"
    priority: float
    waiting: list[Request] = field(default_factory=list)  # oldest first
    size: int = 0  # running requests included
    with_deadline: int = 0
    previous: str | None = None  # the processor on which it last started a request
    owed: float = 0.0
    has_turn: bool = False
    starved: bool = False  # since the last decision
    served: bool = False
    overloaded_until: float = -math.inf

    def enter(self, request: Request) -> None:
        self.size += 1
        self.with_deadline += request.deadline < math.inf

    def leave(self, request: Request) -> None:
        self.size -= 1
        self.with_deadline -= request.deadline < math.inf

    def wait(self, request: Request) -> None:
        """A request that was stopped gets its old place back."""
        insort(self.waiting, request, key=attrgetter("number"))

    def update_time_owed(self, seconds: float, share: float) -> None:
        """Time without a processor earns `share` of it; time with one pays that off."""
        if self.starved:
            self.owed = min(self.owed + share * seconds, _MOST_OWED)
        elif self.served:
            self.owed = max(self.owed - (1 - share) * seconds, 0.0)
        if self.size == 0 or self.owed <= _NOTHING:
            self.owed, self.has_turn = 0.0, False
        elif self.owed >= TURN_SECONDS - _NOTHING:
            self.has_turn = True

    def next_change(self, share: float) -> float:
        """Seconds until its turn begins or ends."""
        if self.has_turn:
            return self.owed / (1 - share) if self.served else math.inf
        return (TURN_SECONDS - self.owed) / share if self.starved and share else math.inf
