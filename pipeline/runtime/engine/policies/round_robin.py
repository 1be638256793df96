"""The free processors in turn, whatever their speed, each for as many units as it can run."""

from collections.abc import Sequence

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Request


class RoundRobin:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        names = list(decision.processors)
        for request in decision.startable(pending):
            after = names.index(decision.previous) + 1 if decision.previous in names else 0
            turn = {name: number for number, name in enumerate(names[after:] + names[:after])}
            free = [option for option in decision.subgraphs(request) if decision.is_free(option.processor)]
            decision.place(request, min(free, key=lambda option: (turn[option.processor], -option.end)))
