"""Oldest first, each by the route of fewest joules that keeps its deadline, even if that means waiting."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Place, Request

_SAME_ENERGY = 1.1  # estimates this close do not justify leaving a processor idle
_MARGIN = 1.2
_LOOKAHEAD = 32  # while the frugal processor is busy, later requests would only join the wait for it


class Energy:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        waiting: set[Place] = set()  # places whose frugal processors are all busy
        for request in islice(decision.startable(_undecided(pending, waiting)), _LOOKAHEAD):
            options = decision.subgraphs(request)
            allowed = request.deadline - decision.now
            if in_time := [option for option in options if _MARGIN * decision.finish(option) <= allowed]:
                least = min(option.joules for option in in_time)
                options = [option for option in in_time if option.joules <= _SAME_ENERGY * least]
            if not any(decision.is_free(option.processor) for option in options):
                waiting.add(request.place)
            decision.place(request, decision.fastest(options))


def _undecided(pending: Sequence[Request], waiting: set[Place]) -> Iterator[Request]:
    """Without those that would only join an earlier one's wait, having no deadline to make them hurry."""
    return (request for request in pending if request.deadline < math.inf or request.place not in waiting)
