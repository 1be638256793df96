"""Chooses the waiting requests that join one which is about to start. No request ever waits for company."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from slicewright.pipeline.runtime.engine.allocation import Allocation
from slicewright.pipeline.runtime.engine.work import Progress, Request, Subgraph

if TYPE_CHECKING:
    from slicewright.pipeline.runtime.engine.costs import ModelCosts

_LEAST_SAVING = 0.05  # of the time that its requests would take one by one
_MARGIN = 1.2  # on an estimate that someone's deadline depends on


class Batchable(Protocol):
    """Shared by the requests of one model whose inputs differ only in their rows."""

    most_rows: int

    def costs(self, rows: int) -> "ModelCosts | None":
        """None if the model does not take that many."""

    def join(self, members: Sequence[Request]) -> Any:
        """The payload of a request that does the work of them all."""


class Batch(NamedTuple):
    members: list[Request]
    progress: Progress
    subgraph: Subgraph


def best_batch(leader: Request, processor: str, allocation: Allocation) -> Batch | None:
    """The batch around `leader` with the least time a row, if one pays and makes no request late."""
    batchable = leader.batchable
    if batchable is None or not _is_fresh(leader):
        return None
    placed = {claim.request for claim in allocation.claims.values()}
    waiting = sorted(
        (each for each in leader.queue.waiting if each not in placed), key=attrgetter("deadline")
    )
    alike = [leader, *(each for each in waiting if _can_join(each, leader))]
    lanes = 1 if leader.progress.wanted else leader.progress.model.side_by_side
    started = sum(state.job.given == allocation.now for state in allocation.states.values() if state.job)
    share = math.ceil(len(alike) / max(lanes - started, 1))  # the other processors take theirs
    alike = alike[: min(share, batchable.most_rows)]
    rows = list(accumulate(request.rows for request in alike))
    alone = list(accumulate(_seconds(allocation.subgraphs(each.progress), processor) for each in alike))
    best, least, most = None, 1 - _LEAST_SAVING, batchable.most_rows
    for last in range(len(alike) - 1, 0, -1):
        if rows[last] > most or (costs := batchable.costs(rows[last])) is None:
            continue
        most = rows[last] * 2 // 3  # sizes that are closer differ too little to be worth a look
        progress, members = Progress(costs, wanted=leader.progress.wanted), alike[: last + 1]
        options = allocation.subgraphs(progress)
        seconds = _seconds(options, processor)
        if seconds / alone[last] < least and _delays_none(members, seconds, waiting, lanes, allocation):
            subgraph = next(each for each in options if _seconds([each], processor) == seconds)
            best, least = Batch(members, progress, subgraph), seconds / alone[last]
    return best


def _is_fresh(request: Request) -> bool:
    return request.progress.last_processor is None and not request.faults


def _can_join(request: Request, leader: Request) -> bool:
    same = request.batchable is leader.batchable and request.progress.wanted == leader.progress.wanted
    return same and _is_fresh(request)


def _seconds(options: Sequence[Subgraph], processor: str) -> float:
    """To finish, starting on `processor`."""
    return min(
        (each.seconds + each.rest for each in options if each.processor == processor), default=math.inf
    )


def _delays_none(
    members: Sequence[Request], seconds: float, waiting: Sequence[Request], lanes: int, allocation: Allocation
) -> bool:
    """The members end in time, and so do the requests that they overtake. `waiting` is by deadline."""
    now, leader = allocation.now, members[0]
    if any(now < each.deadline < now + _MARGIN * seconds for each in members):
        return False
    ahead = leader.progress.model.least_seconds(leader.progress) / lanes
    delay, last = _MARGIN * seconds / lanes - ahead, max(each.deadline for each in members)
    for request in waiting:
        if request.deadline >= last:
            break
        if request not in members:
            if 0 <= request.slack - ahead < delay:
                return False
            ahead += (request.deadline - now - request.slack) / lanes
    return True
