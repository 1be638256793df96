"""The scheduler proper, with no threads and no clock: the engine and the simulator tell it what happened."""

import math
from collections.abc import Iterable, Mapping
from itertools import count

from slicewright.pipeline.runtime.engine.allocation import TURN_RANK, Allocation
from slicewright.pipeline.runtime.engine.batching import Batch, best_batch
from slicewright.pipeline.runtime.engine.decision import Decision
from slicewright.pipeline.runtime.engine.errors import ProcessorFailed, QueueFull, deadline_missed
from slicewright.pipeline.runtime.engine.overload import watch_for_overload
from slicewright.pipeline.runtime.engine.queues import Queue
from slicewright.pipeline.runtime.engine.work import Job, ProcessorState, Progress, Request

# A request is dropped only if it would be late even at this part of its estimate.
OPTIMISM = 0.8

Failure = tuple[Request, BaseException]


class Scheduler:
    """Call `decide` after each event, and again at `wake` if none comes sooner."""

    def __init__(self, queues: Mapping[str, Queue], min_share: float, max_pending: int) -> None:
        self.queues = dict(queues)
        self.processors: dict[str, ProcessorState] = {}
        self.wake = math.inf
        self._min_share = min_share
        self._max_pending = max_pending
        self._numbers = count(1)
        self._decided = self._reported = 0.0
        self._failures: list[Failure] = []
        self._routes_changed = False
        self._batches: list[Request] = []

    def add_processor(self, state: ProcessorState) -> None:
        state.read_clock()
        self.processors[state.name] = state
        for one in self.processors.values():
            others = self.processors.values()
            one.conflicts = tuple(other.name for other in others if other.resources & one.resources)

    def check_room(self, queue: Queue, chains: int = 0) -> None:
        """`chains` are those of the queue that have not ended."""
        if (held := max(queue.size, chains)) >= self._max_pending:
            raise QueueFull(
                f"The {queue.name!r} queue already holds {held} unfinished requests. "
                "Wait for some of them, or raise the engine's max_pending."
            )

    def submit(self, request: Request, internal: bool = False) -> None:
        """An `internal` request is the engine's own, and goes first in its queue."""
        queue = request.queue
        request.number = next(self._numbers) * (-1 if internal else 1)
        queue.enter(request)
        queue.wait(request)
        if any(state.failure for state in self.processors.values()):
            self._fail_if_stranded(request)

    def end(self, request: Request) -> None:
        """Take a request out, whatever it is doing. If it is running, its job is still to be reported."""
        request.ended = True
        if request.members:
            self._batches.remove(request)
        else:
            request.queue.leave(request)
        if batch := request.batch:
            request.batch = None
            if all(member.ended for member in batch.members):
                self.end(batch)
        elif request.job:
            request.job.stop.value = 1
        else:
            request.queue.waiting.remove(request)

    def report(self, job: Job, reached: int, seconds: list[float], began: float, now: float) -> list[Request]:
        """A job has returned at unit `reached`. Returns the requests that have thereby succeeded."""
        state, request = self._end_job(job, began, now)
        progress = request.progress
        self._learn(state, job, reached, seconds, began, now)
        if request.ended:
            return []
        midway = state.stops_midway and reached < job.subgraph.end
        earlier = request.spent if reached == progress.unit else 0.0
        request.spent = earlier + seconds[reached] if midway else 0.0
        request.progress = Progress(
            progress.model, reached, state.name, midway, progress.wanted, progress.avoid
        )
        request.queue.wait(request)
        if reached < progress.model.units:
            self._routes_changed |= any(other.failure for other in self.processors.values())
            return []
        for name, error in request.faults:  # the same input ran elsewhere, so the fault was the processor's
            self.take_out(name, error)
        succeeded = []
        for each in [each for each in request.members or [request] if not each.ended]:
            if now > each.expires:
                self._drop(each, now, 0.0)
            else:
                self.end(each)
                succeeded.append(each)
        return succeeded

    def report_fault(
        self, job: Job, error: BaseException, suspect: str | None, began: float, now: float
    ) -> None:
        """A job has raised. With a `suspect` processor its request starts again elsewhere, else it fails.

        The processor is only taken out once the request has succeeded elsewhere, so that an input which fails
        everywhere cannot take out the whole machine.
        """
        _, request = self._end_job(job, began, now)
        if request.ended:
            return
        request.queue.wait(request)
        if suspect is None:
            self._fail(request, error)
            return
        request.faults += ((suspect, error),)
        request.progress = request.progress._replace(avoid=request.progress.avoid | {suspect})
        self._start_again(request)

    def take_out(self, processor: str, error: BaseException) -> None:
        state = self.processors[processor]
        state.failure = error
        self._routes_changed = True
        if state.job:
            state.job.stop.value = 1

    def rebuild(self, requests: Iterable[Request]) -> None:
        """Make the queues agree with `requests` and the running jobs, after an interrupted call."""
        jobs = {state.job.request: state.job for state in self.processors.values() if state.job}
        for queue in self.queues.values():
            queue.waiting, queue.size, queue.with_deadline = [], 0, 0
        for request in jobs:
            request.ended = True
        for request in requests:
            request.job, request.ended, request.batch = jobs.get(request), False, None
            request.queue.enter(request)
            if request.job is None:
                request.queue.wait(request)
        self._failures, self._routes_changed, self._batches = [], True, []

    def decide(self, now: float) -> list[Failure]:
        """Set each processor's `job`, raise stop flags and set `wake`. Returns what has failed."""
        self.wake = math.inf
        for queue in self.queues.values():
            if queue.size or queue.owed:
                queue.update_time_owed(now - self._decided, self._min_share)
            queue.starved = queue.served = False
        self._decided = now
        active = [queue for queue in self.queues.values() if queue.size]
        if active:
            self._expire_running(now)
        if any(queue.waiting or queue.owed for queue in active):
            for state in self.processors.values():
                state.read_clock()
            while self._routes_changed:
                self._reroute()
            allocation = Allocation(now, self.processors)
            for queue in active:
                if queue.with_deadline:
                    self._expire_waiting(queue, allocation)
                    watch_for_overload(queue, allocation)
            self._consult(active, allocation)
            self._commit(allocation)
            self._plan_wake(active, allocation)
        failures, self._failures = self._failures, []
        return failures

    def _consult(self, queues: list[Queue], allocation: Allocation) -> None:
        for queue in queues:
            if queue.has_turn:
                if claim := allocation.serving(queue):
                    claim.rank = TURN_RANK
                else:
                    self._ask(queue, TURN_RANK, allocation)
        waiting = [queue for queue in queues if queue.waiting]
        for queue in sorted(waiting, key=lambda queue: (-queue.priority, queue.waiting[0].number)):
            if allocation.is_open_to(queue):
                self._ask(queue, queue.priority, allocation)

    def _ask(self, queue: Queue, rank: float, allocation: Allocation) -> None:
        pending = queue.waiting.copy()
        if queue.has_turn:
            placed = [claim.request for claim in allocation.claims.values()]
            pending = [request for request in pending if request not in placed]
        if not pending:
            return
        try:
            queue.policy.schedule(pending, Decision(allocation, queue, rank))
        except Exception as error:  # a user's policy may fail, but only its own requests with it
            for request in queue.waiting.copy():
                self._fail(request, error)

    def _commit(self, allocation: Allocation) -> None:
        for name, running in allocation.running.items():
            if running.job and allocation.claims.get(name) is not running:
                running.job.stop.value = 1
                running.job.stop_asked = min(running.job.stop_asked, allocation.now)
        for name, claim in allocation.claims.items():
            state, request = self.processors[name], claim.request
            # A processor that is still stopping cannot start yet. Its job's end brings a new decision.
            if request.ended or not allocation.running.keys().isdisjoint(state.conflicts):
                continue
            if request.batchable and (batch := best_batch(request, name, allocation)):
                request = claim.request = self._merge(batch)
                claim.subgraph = batch.subgraph
            state.job = request.job = Job(request, claim.subgraph, allocation.now, state.mhz)
            request.queue.waiting.remove(request)
            request.queue.previous = name
            self.wake = min(self.wake, request.expires)

    def _merge(self, batch: Batch) -> Request:
        """It takes its members' place in the queue. They expire one by one, and it ends with the last."""
        leader, members = batch.members[0], batch.members
        assert leader.batchable is not None
        deadline, payload = min(member.deadline for member in members), leader.batchable.join(members)
        merged = Request(
            leader.model, leader.arrival, deadline, batch.progress, leader.queue, payload=payload
        )
        merged.grace, merged.number, merged.members = math.inf, leader.number, members
        for member in members:
            leader.queue.waiting.remove(member)
            member.batch = merged
            self.wake = min(self.wake, member.expires)
        leader.queue.wait(merged)
        self._batches.append(merged)
        return merged

    def _split(self, batch: Request) -> None:
        """One of its members may be at fault, so each runs again alone."""
        self.end(batch)
        for member in batch.members:
            if not member.ended:
                member.batch = member.batchable = None
                member.queue.wait(member)
        self._routes_changed, self.wake = True, self._decided

    def _plan_wake(self, queues: list[Queue], allocation: Allocation) -> None:
        for queue in queues:
            queue.served = allocation.serving(queue) is not None
            queue.starved = bool(queue.waiting) and not queue.served
            self.wake = min(self.wake, allocation.now + queue.next_change(self._min_share))
        if any(queue.waiting for queue in queues):
            self.wake = min([self.wake, *allocation.times_to_reconsider()])

    def _expire_running(self, now: float) -> None:
        running = [state.job.request for state in self.processors.values() if state.job]
        for request in (*running, *(member for batch in self._batches for member in batch.members)):
            if request.ended:
                continue
            if now >= request.expires:
                self._drop(request, now, 0.0)
            else:
                self.wake = min(self.wake, request.expires)

    def _expire_waiting(self, queue: Queue, allocation: Allocation) -> None:
        now, wake = allocation.now, self.wake
        needs: dict[Progress, float] = {}
        for request in queue.waiting.copy():
            need = needs.get(request.progress)
            if need is None:
                need = min(
                    [subgraph.seconds + subgraph.rest for subgraph in allocation.subgraphs(request.progress)]
                )
                needs[request.progress] = need
            if request.spent:
                need = max(need - request.spent, 0.0)
            request.slack = request.deadline - now - need
            last_chance = request.expires - OPTIMISM * need
            if now >= last_chance:
                self._drop(request, now, need)
            else:  # in an overload most drops can wait for the next decision, which saves one of their own
                wake = min(wake, request.expires if now < queue.overloaded_until else last_chance)
        self.wake = wake

    def _drop(self, request: Request, now: float, need: float) -> None:
        allowed, left = request.expires - request.arrival, request.expires - now
        self._fail(request, deadline_missed(request.model, allowed, left, need))

    def _fail(self, request: Request, error: BaseException) -> None:
        if request.members:
            return self._split(request)
        self.end(request)
        self._failures.append((request, error))

    def _reroute(self) -> None:
        self._routes_changed = False
        for queue in self.queues.values():
            for request in queue.waiting.copy():
                progress = request.progress
                lost = progress.last_processor and self.processors[progress.last_processor].failure
                if lost or not progress.model.subgraphs(progress):
                    self._start_again(request)

    def _start_again(self, request: Request) -> None:
        """From its inputs, because what a failed processor has computed or holds cannot be trusted."""
        request.progress = request.progress._replace(unit=0, last_processor=None, midway=False)
        request.spent = 0.0
        self._fail_if_stranded(request)

    def _fail_if_stranded(self, request: Request) -> None:
        model = request.progress.model
        if model.subgraphs(request.progress):
            return
        taken_out = [(name, state.failure) for name, state in model.processors.items() if state.failure]
        name, cause = (*taken_out, *request.faults)[-1]
        error = ProcessorFailed(f"{name} failed, and no other processor can run {request.model!r}: {cause}")
        error.__cause__ = cause
        self._fail(request, error)

    def _end_job(self, job: Job, began: float, now: float) -> tuple[ProcessorState, Request]:
        state = self.processors[job.subgraph.processor]
        state.job = job.request.job = None
        state.busy_seconds += now - began
        return state, job.request

    def _learn(
        self, state: ProcessorState, job: Job, reached: int, seconds: list[float], began: float, now: float
    ) -> None:
        progress = job.request.progress
        # The time of a unit that was resumed midway is not its whole time.
        first = progress.unit + 1 if job.request.spent else progress.unit
        if first < reached:
            progress.model.times[state.name].learn(job.mhz, first, seconds[first:reached], state.pace)
        state.pace.observe_lag(began - job.given)
        for other in self.processors.values():
            if other is not state and other.job is None:
                other.pace.fade(now - self._reported)
        self._reported = now
