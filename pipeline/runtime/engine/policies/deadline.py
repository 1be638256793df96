"""Least slack first, each where it ends soonest. A request stops another that can afford to wait for it."""

from collections.abc import Sequence
from operator import attrgetter

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Request, Subgraph

_MARGIN = 1.2  # on an estimate that someone's deadline depends on
_AMPLE_SLACK = 10.0  # a request whose slack is this many times its wait need not stop another
_LATE_PATIENCE = 1.0  # seconds
_LOOKAHEAD = 4  # requests that may stop another, beyond one a processor


class Deadline:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        ordered = sorted(pending, key=attrgetter("slack"))
        if ordered[0].slack < 0:
            ordered = sorted(pending, key=_slack)
        urgent = len(decision.processors) + _LOOKAHEAD
        for request in ordered[:urgent]:
            if _can_wait_its_turn(request, decision):
                return
            best = decision.fastest(decision.subgraphs(request))
            preempting = _preempting_subgraph(request, best, decision)
            decision.place(request, preempting or best, preempt=preempting is not None)
        for request in decision.startable(ordered[urgent:]):
            decision.place(request, decision.fastest(decision.subgraphs(request)))


def _slack(request: Request) -> float:
    """A request that is late anyway goes behind those still in time, until it is a second late."""
    if request.run_late and request.slack < 0:
        return max(_LATE_PATIENCE + request.slack, 0)
    return request.slack


def _can_wait_its_turn(request: Request, decision: Decision) -> bool:
    """All is busy with more urgent work, which this request and those after it can well wait for."""
    for processor in decision.processors:
        if decision.is_free(processor) or request.slack < _AMPLE_SLACK * decision.wait(processor):
            return False
        for rival in decision.rivals(processor):
            if rival.deadline > request.deadline and _slack(rival) > request.slack:
                return False
    return True


def _preempting_subgraph(request: Request, best: Subgraph, decision: Decision) -> Subgraph | None:
    """The quickest subgraph for which other deadline requests should be stopped, if there is one."""
    if request.run_late and request.slack < 0:
        return None
    chosen, least = None, decision.finish(best)
    if decision.is_free(best.processor):
        if _MARGIN * least <= request.deadline - decision.now:
            return None
        can_wait = False
    else:
        can_wait = _MARGIN * decision.wait(best.processor) < request.slack
    for option in decision.subgraphs(request):
        rivals = decision.rivals(option.processor)
        if rivals and option.seconds + option.rest < least:
            for rival in rivals:
                if not _gives_way(rival, request, option.seconds, can_wait):
                    break
            else:
                chosen, least = option, option.seconds + option.rest
    return chosen


def _gives_way(rival: Request, request: Request, seconds: float, can_wait: bool) -> bool:
    # By slack alone two requests would stop each other in turn, since only the waiting one loses any.
    if can_wait and (rival.deadline <= request.deadline or _slack(rival) <= request.slack):
        return False
    return _slack(rival) > _MARGIN * seconds
