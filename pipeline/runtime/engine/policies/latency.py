"""Earliest finish time: oldest first, each where it ends soonest, even if that means waiting."""

from collections.abc import Sequence

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Request


class Latency:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        for request in decision.startable(pending):
            decision.place(request, decision.fastest(decision.subgraphs(request)))
