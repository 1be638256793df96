"""Least slack first, each where it ends soonest. A request stops another that can afford to wait for it.

In an overload that order would start every request at its last moment, and finish few. Short requests then
go first, which finishes the most in time.
"""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Request, Subgraph

_MARGIN = 1.2  # on an estimate that someone's deadline depends on
_AMPLE_SLACK = 10.0  # a request whose slack is this many times its wait need not stop another
_LATE_PATIENCE = 1.0  # seconds
_SLACK_WEIGHT = 0.25  # in an overload, what a second of slack counts against a second of work
_DOUBTFUL = 0.4  # with less slack than this part of its work, a request is likely to end late
_LOOKAHEAD = 4  # requests that may stop another, beyond one a processor


class Deadline:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        if decision.overloaded:
            return _shortest_first(pending, decision)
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


def _shortest_first(pending: Sequence[Request], decision: Decision) -> None:
    ordered = sorted(pending, key=partial(_rank, now=decision.now))
    urgent = len(decision.processors) + _LOOKAHEAD
    for request in ordered[:urgent]:
        best, left = decision.fastest(decision.subgraphs(request)), request.deadline - decision.now
        finish = decision.finish(best)
        if _MARGIN * finish > left and (other := _past_longer_rivals(request, min(finish, left), decision)):
            decision.place(request, other, preempt=True)
        elif finish <= left or request.run_late or decision.is_free(best.processor):
            decision.place(request, best)
    for request in decision.startable(ordered[urgent:]):
        decision.place(request, decision.fastest(decision.subgraphs(request)))


def _rank(request: Request, now: float) -> tuple[bool, float]:
    """Lowest first. A request that has not begun, and would only just fit, is left to the last."""
    if request.run_late and request.slack < -_LATE_PATIENCE:
        return False, 0.0
    need = request.deadline - now - request.slack
    begun = request.job or request.progress.last_processor
    return not begun and request.slack < _DOUBTFUL * need, need + _SLACK_WEIGHT * _slack(request)


def _past_longer_rivals(request: Request, within: float, decision: Decision) -> Subgraph | None:
    """The quickest subgraph that is held up only by requests which rank lower and can afford to wait."""
    chosen, rank = None, _rank(request, decision.now)
    for option in decision.subgraphs(request):
        rivals = decision.rivals(option.processor)
        if not rivals or option.seconds + option.rest >= within:
            continue
        if all(
            _rank(each, decision.now) > rank and _slack(each) > _MARGIN * option.seconds for each in rivals
        ):
            chosen, within = option, option.seconds + option.rest
    return chosen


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
