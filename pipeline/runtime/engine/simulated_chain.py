"""A chain on the virtual clock. Its functions take a stated time, and no processor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from slicewright.pipeline.runtime.engine.budget import Budget
from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.errors import chain_missed
from slicewright.pipeline.runtime.engine.settings import Terms
from slicewright.pipeline.runtime.engine.simulator import Simulator
from slicewright.pipeline.runtime.engine.work import Progress, Request

# A function's seconds, or what gives a model's costs for each request of the stage.
SimulatedStage = float | Callable[[], Sequence[ModelCosts]]


class SimulatedChain(NamedTuple):
    name: str
    stages: Sequence[SimulatedStage]
    budget: Budget


@dataclass(eq=False)
class SimulatedChainRun:
    """It is the payload of its requests, whose ends are to be passed to `part_ended`."""

    chain: SimulatedChain
    simulator: Simulator
    terms: Terms
    run_late: bool
    on_end: Callable[[BaseException | None], None]
    _arrival: float = field(init=False)
    _stage: int = 0
    _parts: set[Request] = field(default_factory=set)
    _ended: bool = False

    def start(self) -> None:
        self.simulator.scheduler.check_room(self.terms.queue)
        self._arrival = self.simulator.now
        if not self.run_late and self.terms.allowed < math.inf:
            self.simulator.call_at(self._arrival + self.terms.allowed + 1e-9, self._expire)
        self._begin(0)

    def part_ended(self, part: Request, error: BaseException | None) -> None:
        self._parts.discard(part)
        if error:
            self._end(error)
        elif not self._parts:
            self._begin(self._stage + 1)

    def _begin(self, stage: int) -> None:
        if self._ended or stage == len(self.chain.stages):
            return self._end(None)
        self._stage, work, now = stage, self.chain.stages[stage], self.simulator.now
        if not callable(work):
            self.chain.budget.note(stage, work, now)
            return self.simulator.call_at(now + work, partial(self._begin, stage + 1))
        queue, allowed, wanted = self.terms
        times = self._arrival, self._arrival + allowed
        parts = [
            Request(self.chain.name, *times, Progress(costs, wanted=wanted), queue, self.run_late, self)
            for costs in work()
        ]
        self.chain.budget.share(stage, parts, now)
        self._parts = set(parts)
        for part in parts:
            self.simulator.scheduler.submit(part)

    def _expire(self) -> None:
        self._end(chain_missed(self.chain.name, self.terms.allowed, f"stage {self._stage + 1}"))

    def _end(self, error: BaseException | None) -> None:
        if not self._ended:
            self._ended = True
            for part in self._parts:
                if not part.ended:
                    self.simulator.scheduler.end(part)
            self.on_end(error)
