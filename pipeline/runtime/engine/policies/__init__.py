"""The policies, one a file. Each is a pure function of the pending requests and the decision so far."""

from collections.abc import Callable, Sequence
from typing import Protocol

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.policies.background import Background
from slicewright.pipeline.runtime.engine.policies.deadline import Deadline
from slicewright.pipeline.runtime.engine.policies.energy import Energy
from slicewright.pipeline.runtime.engine.policies.fixed import Fixed
from slicewright.pipeline.runtime.engine.policies.latency import Latency
from slicewright.pipeline.runtime.engine.policies.round_robin import RoundRobin
from slicewright.pipeline.runtime.engine.work import Request


class Policy(Protocol):
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        """Call `decision.place` for those of `pending`, which is oldest first, that should run next.

        It runs under the engine's lock, so it must be quick and must not call the engine.
        """


DEFAULT_PRIORITY = 20

BUILT_IN: dict[str, tuple[Callable[[], Policy], float]] = {
    "deadline": (Deadline, 40),
    "latency": (Latency, 30),
    "fixed": (Fixed, DEFAULT_PRIORITY),
    "round-robin": (RoundRobin, DEFAULT_PRIORITY),
    "energy": (Energy, 10),
    "background": (Background, 0),
}
