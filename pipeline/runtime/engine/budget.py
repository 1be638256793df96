"""Shares a chain's one deadline between its stages. It has no clock, so the simulator uses it too.

A stage is due when the later stages would only just fit. Its slack is therefore all that the chain has left,
and what it does not use passes to the next stage.
"""

import math
from collections import deque
from collections.abc import Sequence

from slicewright.pipeline.runtime.engine.scheduler import OPTIMISM
from slicewright.pipeline.runtime.engine.work import Request

_REMEMBERED_RUNS = 8
_FRESH_SECONDS = 1.0  # no chain is dropped on older times, so one that is too high gets measured again


class Budget:
    """`guesses` are the stages' seconds until they have run."""

    def __init__(self, guesses: Sequence[float]) -> None:
        self._seconds = [deque([guess], _REMEMBERED_RUNS) for guess in guesses]
        self._noted = [-math.inf] * len(guesses)

    def note(self, stage: int, seconds: float, now: float) -> None:
        self._seconds[stage].append(seconds)
        self._noted[stage] = now

    def share(self, stage: int, requests: Sequence[Request], now: float) -> None:
        """Bring forward the deadlines of a stage's requests, which come with that of the whole chain."""
        later = range(stage + 1, len(self._seconds))
        expected = sum(sum(self._seconds[other]) / len(self._seconds[other]) for other in later)
        least = sum(min(self._seconds[other]) for other in later if now - self._noted[other] < _FRESH_SECONDS)
        stage_seconds = behind = 0.0
        for request in reversed(requests):
            request.deadline -= expected + behind
            request.grace = expected + behind - OPTIMISM * least
            costs = request.progress.model
            seconds = costs.least_seconds(request.progress)
            behind += seconds / (1 if request.progress.wanted else max(costs.side_by_side, 1))
            stage_seconds = max(stage_seconds, seconds, behind)
        self.note(stage, stage_seconds, now)
