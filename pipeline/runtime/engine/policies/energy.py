"""Oldest first, each by the route of fewest joules that keeps its deadline, even if that means waiting."""

from collections.abc import Sequence

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Request

_SAME_ENERGY = 1.1  # estimates this close do not justify leaving a processor idle
_MARGIN = 1.2
_LOOKAHEAD = 32  # while the frugal processor is busy, later requests would only join the wait for it


class Energy:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        for _, request in zip(range(_LOOKAHEAD), decision.startable(pending), strict=False):
            options = decision.subgraphs(request)
            allowed = request.deadline - decision.now
            if in_time := [option for option in options if _MARGIN * decision.finish(option) <= allowed]:
                least = min(option.joules for option in in_time)
                options = [option for option in in_time if option.joules <= _SAME_ENERGY * least]
            decision.place(request, decision.fastest(options))
