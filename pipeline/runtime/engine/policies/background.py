"""Oldest first, on whatever is free. It never waits for a faster processor, which others may want."""

from collections.abc import Sequence

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Request


class Background:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        for request in decision.startable(pending):
            free = [option for option in decision.subgraphs(request) if decision.is_free(option.processor)]
            decision.place(request, decision.fastest(free))
