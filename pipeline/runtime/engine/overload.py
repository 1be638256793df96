"""Notices that a queue's deadlines cannot all be kept, in whatever order its requests run."""

import math
from collections import defaultdict
from operator import attrgetter

from slicewright.pipeline.runtime.engine.allocation import Allocation
from slicewright.pipeline.runtime.engine.queues import Queue
from slicewright.pipeline.runtime.engine.work import Progress

_LASTS = (
    2.0  # an overload is taken to go on for this many times the time allowed to the request that shows it
)
_LOOK_AGAIN = 0.02  # seconds before it would end


def watch_for_overload(queue: Queue, allocation: Allocation) -> None:
    """Runs the requests by deadline in thought, each spread over all the processors that it can use.

    Requests for other processors are left out of each sum, so it errs towards finding no overload.
    """
    now = allocation.now
    if queue.overloaded_until > now + _LOOK_AGAIN:
        return
    running = [claim.request for claim in allocation.running.values() if claim.request.queue is queue]
    savable = [each for each in (*queue.waiting, *running) if 0 <= each.slack < math.inf and not each.ended]
    if len(savable) < 2 or sum(each.deadline - now - each.slack for each in savable) <= min(
        each.deadline - now for each in savable
    ):
        return
    spreads: dict[Progress, tuple[frozenset[str], float]] = {}
    ahead: dict[frozenset[str], float] = defaultdict(float)
    for request in sorted(savable, key=attrgetter("deadline")):
        if request.progress not in spreads:
            spreads[request.progress] = _spread(request.progress, allocation)
        processors, speed = spreads[request.progress]
        if ahead[processors] > request.slack:
            until = now + _LASTS * (request.deadline - request.arrival)
            queue.overloaded_until = max(queue.overloaded_until, until)
            return
        ahead[processors] += (request.deadline - now - request.slack) / speed


def _spread(progress: Progress, allocation: Allocation) -> tuple[frozenset[str], float]:
    """The processors, and how many times as fast they are together as the best one alone."""
    seconds = {each.processor: each.seconds + each.rest for each in allocation.subgraphs(progress)}
    best = min(seconds.values(), default=1.0)
    return frozenset(seconds), max(sum(best / each for each in seconds.values()), 1.0)
