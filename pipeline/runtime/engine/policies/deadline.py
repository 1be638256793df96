"""Least slack first, each where it ends soonest. A request stops another that can afford to wait for it."""

from collections.abc import Sequence

from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.work import Request, Subgraph

_MARGIN = 1.2  # on an estimate that someone's deadline depends on
_LATE_PATIENCE = 1.0  # seconds
_LOOKAHEAD = 4  # requests that may stop another, beyond one a processor


class Deadline:
    def schedule(self, pending: Sequence[Request], decision: Decision) -> None:
        ordered = sorted(pending, key=_slack)
        urgent = len(decision.processors) + _LOOKAHEAD
        for request in ordered[:urgent]:
            options = decision.subgraphs(request)
            best = decision.fastest(options)
            starts = decision.is_free(best.processor)
            in_time = starts and _MARGIN * decision.finish(best) <= request.deadline - decision.now
            shortcut = None if in_time else _shortcut(request, options, best, decision)
            decision.place(request, shortcut or best, preempt=shortcut is not None)
        for request in decision.startable(ordered[urgent:]):
            decision.place(request, decision.fastest(decision.subgraphs(request)))


def _slack(request: Request) -> float:
    """One that is late already lets those pass that can still be saved, but less and less so."""
    return (
        request.slack
        if request.slack >= 0 or not request.run_late
        else max(_LATE_PATIENCE + request.slack, 0)
    )


def _shortcut(
    request: Request, options: Sequence[Subgraph], best: Subgraph, decision: Decision
) -> Subgraph | None:
    """The quickest subgraph for which other deadline requests should be stopped, if there is one."""
    if request.run_late and request.slack < 0:
        return None
    finish = decision.finish(best)
    can_wait = _MARGIN * decision.wait(best.processor) < request.slack and not decision.is_free(
        best.processor
    )
    for option in sorted(options, key=lambda option: option.seconds + option.rest):
        rivals = decision.rivals(option.processor) if option.seconds + option.rest < finish else []
        # Slack alone would have two requests stop each other in turn, since only the waiting one loses any.
        behind = all(request.slack < _slack(rival) and request.deadline < rival.deadline for rival in rivals)
        affordable = all(_slack(rival) > _MARGIN * option.seconds for rival in rivals)
        if rivals and affordable and (behind or not can_wait):
            return option
    return None
