"""What a policy sees and fills in. It is public, and docs/engine.md describes it."""

import math
from collections.abc import Iterable, Iterator, Sequence

from slicewright.pipeline.runtime.engine.allocation import STOPPING_RANK, TURN_RANK, Allocation, Claim
from slicewright.pipeline.runtime.engine.queues import TURN_SECONDS, Queue
from slicewright.pipeline.runtime.engine.work import Request, Subgraph

# An idle processor is preferred, unless stopping other work saves this part of a subgraph's time.
_PREEMPTION_PENALTY = 0.1


class Decision:
    """The machine as one queue sees it, after the higher queues have chosen. Times are seconds.

    A processor is free if it is idle or runs work of a lower queue, which is stopped if it is chosen.
    """

    def __init__(self, allocation: Allocation, queue: Queue, rank: float) -> None:
        self.now = allocation.now
        self.processors: Sequence[str] = allocation.working
        self.previous = queue.previous  # the processor on which this queue last started a request
        self.overloaded = allocation.now < queue.overloaded_until  # lately, not all deadlines could be kept
        self._allocation = allocation
        self._queue = queue
        self._rank = rank
        self._placed: set[Request] = set()
        self._waits: dict[str, float] = {}
        self._free: set[str] = set()
        self._needs_preemption: set[str] = set()
        self._rivals: dict[str, list[Request]] = {}
        self._update_availability(allocation.working)

    def subgraphs(self, request: Request) -> Sequence[Subgraph]:
        """What the request can run next. Never empty for a pending request."""
        return self._allocation.subgraphs(request.progress)

    def is_free(self, processor: str) -> bool:
        return processor in self._free

    def wait(self, processor: str) -> float:
        """Until it could start one more request of this queue, behind those already placed on it."""
        return self._waits[processor]

    def finish(self, subgraph: Subgraph) -> float:
        """Until the request would be finished, if it took this subgraph next."""
        return self._waits[subgraph.processor] + subgraph.seconds + subgraph.rest

    def fastest(self, subgraphs: Sequence[Subgraph]) -> Subgraph:
        """The earliest to finish. Of two that are nearly equal, the one that stops no other work."""
        best, least = subgraphs[0], math.inf
        for subgraph in subgraphs:
            seconds = self._waits[subgraph.processor] + subgraph.seconds + subgraph.rest
            if subgraph.processor in self._needs_preemption:
                seconds += _PREEMPTION_PENALTY * subgraph.seconds
            if seconds < least:
                best, least = subgraph, seconds
        return best

    def startable(self, pending: Iterable[Request]) -> Iterator[Request]:
        """Yields each request that could start on a free processor, and stops when none is free."""
        blocked = set()
        for request in pending:
            if not self._free:
                return
            if request.progress in blocked:
                continue
            for subgraph in self._allocation.subgraphs(request.progress):
                if subgraph.processor in self._free:
                    yield request
                    break
            else:
                blocked.add(request.progress)

    def rivals(self, processor: str) -> Sequence[Request]:
        """The requests of this same queue that hold the processor, if they alone keep it from being free."""
        return self._rivals.get(processor, ())

    def place(self, request: Request, subgraph: Subgraph, *, preempt: bool = False) -> None:
        """Start the subgraph if its processor is free; otherwise count the request as waiting for it.

        With `preempt`, the processor's `rivals` are stopped for it.
        """
        allocation, name = self._allocation, subgraph.processor
        if request.queue is not self._queue or request.job or request.ended or request in self._placed:
            raise ValueError("Only a pending request can be placed, and only once.")
        if subgraph not in allocation.subgraphs(request.progress):
            raise ValueError("The subgraph is not one of decision.subgraphs(request).")
        self._placed.add(request)
        conflicts = allocation.states[name].conflicts
        if name in self._free or (preempt and self.rivals(name)):
            allocation.claim(request, subgraph, self._rank)
            self.previous = name
            self._update_availability(allocation.working if len(conflicts) > 1 else conflicts)
            if self._rank == TURN_RANK:
                self._free.clear()  # a turn is on one processor
            return
        for other in conflicts:
            allocation.backlog[other] += subgraph.seconds
            if other in self._waits and other not in self._free:
                self._waits[other] += subgraph.seconds

    def _update_availability(self, processors: Iterable[str]) -> None:
        allocation = self._allocation
        for name in processors:
            self._free.discard(name)
            self._needs_preemption.discard(name)
            self._rivals.pop(name, None)
            claims = allocation.in_the_way(name)
            if busy := [claim for claim in claims if not self._yields(claim)]:
                self._waits[name] = max([claim.left for claim in busy]) + allocation.backlog[name]
                rivals = [claim.request for claim in busy if self._is_rival(claim)]
                if len(rivals) == len(busy):
                    self._rivals[name] = rivals
                continue
            self._free.add(name)
            self._waits[name] = allocation.stop_delays[name] + allocation.states[name].pace.lag
            if claims and any(claim.rank != STOPPING_RANK for claim in claims):
                self._needs_preemption.add(name)

    def _yields(self, claim: Claim) -> bool:
        if self._rank == TURN_RANK and claim.rank != STOPPING_RANK and claim.request.slack < 3 * TURN_SECONDS:
            return False  # a starved queue's turn must not make an urgent request late
        return claim.rank < self._rank

    def _is_rival(self, claim: Claim) -> bool:
        return claim.request.queue is self._queue and TURN_RANK not in (claim.rank, self._rank)
