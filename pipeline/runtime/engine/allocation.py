"""Who is to have each processor, as the queues choose in turn. Nothing happens until it is committed."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from slicewright.pipeline.runtime.engine.queues import TURN_SECONDS, Queue
from slicewright.pipeline.runtime.engine.work import Job, ProcessorState, Progress, Request, Subgraph

STOP_SECONDS = 1e-4  # until a processor that can stop inside a unit has done so
TURN_RANK = math.inf  # of a starved queue during its turn; otherwise a rank is the queue's priority
STOPPING_RANK = -math.inf
_LEAST_OVERRUN = 1e-3
_SLOW_STOP = 2.5e-3


@dataclass(slots=True)
class Claim:
    """A processor's running job, or the subgraph that this allocation gives it."""

    request: Request
    subgraph: Subgraph
    rank: float
    left: float  # seconds until it would end
    job: Job | None = None


class Allocation:
    def __init__(self, now: float, states: Mapping[str, ProcessorState]) -> None:
        self.now = now
        self.states = states
        self.working = [name for name, state in states.items() if state.failure is None]
        self.running = {name: _claim_of(state.job, now) for name, state in states.items() if state.job}
        self.claims = self.running.copy()
        self.backlog = dict.fromkeys(states, 0.0)  # seconds of work that waits for each processor
        self.stop_delays = dict.fromkeys(states, 0.0)
        for name, claim in self.running.items():
            delay = _seconds_until_stoppable(states[name], claim, now)
            for other in states[name].conflicts:
                self.stop_delays[other] = max(self.stop_delays[other], delay)
        self._subgraphs: dict[Progress, list[Subgraph]] = {}

    def subgraphs(self, progress: Progress) -> list[Subgraph]:
        found = self._subgraphs.get(progress)
        if found is None:
            found = self._subgraphs[progress] = progress.model.subgraphs(progress)
        return found

    def in_the_way(self, processor: str) -> list[Claim]:
        return [self.claims[name] for name in self.states[processor].conflicts if name in self.claims]

    def is_open_to(self, queue: Queue) -> bool:
        """False if other queues, which it may not stop, hold every processor."""
        for name in self.working:
            for claim in self.in_the_way(name):
                if claim.rank >= queue.priority and claim.request.queue is not queue:
                    break
            else:
                return True
        return False

    def claim(self, request: Request, subgraph: Subgraph, rank: float) -> None:
        name = subgraph.processor
        for other in self.states[name].conflicts:
            self.claims.pop(other, None)
        self.claims[name] = Claim(request, subgraph, rank, self.stop_delays[name] + subgraph.seconds)

    def serving(self, queue: Queue) -> Claim | None:
        """A job of this queue that goes on, on hardware that its oldest waiting request could use next."""
        for name, claim in self.claims.items():
            job = claim.request.job
            if claim.request.queue is not queue or job is None or job.stop.value:
                continue
            if not queue.waiting:
                return claim
            conflicts = self.states[name].conflicts
            if any(option.processor in conflicts for option in self.subgraphs(queue.waiting[0].progress)):
                return claim
        return None

    def times_to_reconsider(self) -> Iterator[float]:
        """When to decide again for the requests that wait, if no job has ended by then. After the commit."""
        one_is_idle = not all(map(self.in_the_way, self.working))
        for name, state in self.states.items():
            if (job := state.job) is None:
                continue
            if job.stop.value and state.stops_midway and len(self.working) > 1:
                # A core that is slow to stop has a busy neighbour, or hangs. Another may be quicker.
                yield self.now + max(2 * self.stop_delays[name], _SLOW_STOP)
            if one_is_idle:  # it may be the better choice once this job overruns
                due = job.given + job.subgraph.seconds
                yield due + max(2 * (self.now - due), 0.25 * job.subgraph.seconds, _LEAST_OVERRUN)


def _claim_of(job: Job, now: float) -> Claim:
    request = job.request
    left = abs(job.given + job.subgraph.seconds - now)  # if overdue, it is taken to need as long again
    request.slack = request.deadline - now - left - job.subgraph.rest
    return Claim(
        request, job.subgraph, STOPPING_RANK if job.stop.value else request.queue.priority, left, job
    )


def _seconds_until_stoppable(state: ProcessorState, claim: Claim, now: float) -> float:
    assert claim.job is not None
    elapsed = now - claim.job.given
    if elapsed > 3 * claim.subgraph.seconds + TURN_SECONDS:
        return claim.left  # it may be stuck, and then it will not stop either
    if state.stops_midway:
        return max(STOP_SECONDS, now - claim.job.stop_asked)  # if slow to stop, expect as long again
    time_to = claim.request.progress.model.row(state).time_to
    reached = time_to[claim.subgraph.start] + elapsed / state.pace.slowdown
    boundary = min(bisect_right(time_to, reached), claim.subgraph.end)
    return max((time_to[boundary] - reached) * state.pace.slowdown, STOP_SECONDS)
