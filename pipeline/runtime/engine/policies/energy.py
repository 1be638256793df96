"""Oldest first, each by the route of fewest joules that keeps its deadline, even if that means waiting."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Progress, Request

_SAME_ENERGY = 1.1  # estimates this close do not justify leaving a processor idle
_MARGIN = 1.2
_LOOKAHEAD = 32  # requests looked at in one decision; later ones would only queue behind them


class Energy:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        waiting: set[Progress] = set()  # of requests whose lowest-energy processors are all busy
        for request in islice(decision.startable(_undecided(pending, waiting)), _LOOKAHEAD):
            options = decision.subgraphs(request)
            allowed = request.deadline - decision.now
            if in_time := [option for option in options if _MARGIN * decision.finish(option) <= allowed]:
                least = min(option.joules for option in in_time)
                options = [option for option in in_time if option.joules <= _SAME_ENERGY * least]
            if not any(decision.is_free(option.processor) for option in options):
                waiting.add(request.progress)
            decision.place(request, decision.fastest(options))


def _undecided(pending: Sequence[Request], waiting: set[Progress]) -> Iterator[Request]:
    """Leaves out a request with no deadline if an earlier one at the same point is already waiting."""
    return (request for request in pending if request.deadline < math.inf or request.progress not in waiting)
