"""Runs the scheduler on the real clock.

There is no scheduling thread: whoever causes an event, a client or a worker, decides under one lock. A worker
therefore goes from one job to the next without waking anyone.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, NoReturn

from slicewright.pipeline.runtime.engine import probes
from slicewright.pipeline.runtime.engine.alarm import Alarm
from slicewright.pipeline.runtime.engine.clock_watcher import ClockWatcher
from slicewright.pipeline.runtime.engine.errors import DeadlineMissed, EngineClosed
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.open_chains import OpenChains
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant
from slicewright.pipeline.runtime.engine.scheduler import Scheduler
from slicewright.pipeline.runtime.engine.user_threads import UserThreads
from slicewright.pipeline.runtime.engine.work import Job, ProcessorState, Request
from slicewright.pipeline.runtime.engine.worker import Outcome, Payload, Worker
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.kinds import KINDS, memory_key
from slicewright.targets.processor import Processor

if TYPE_CHECKING:
    from slicewright.pipeline.runtime.engine.chain_run import ChainRun

_log = logging.getLogger("slicewright.engine")
_LEAST_FUNCTION_THREADS = 4
_FORKED = "An engine's threads do not survive a fork. Make a new one in this process."


class Dispatcher:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.lock = threading.Lock()
        self.closed = False
        self.forked = False
        self.variants: set[RegisteredVariant] = set()
        self.observer: Callable[[Job, int, float, float], None] | None = None  # job, reached, began, ended
        self._released = threading.Condition(self.lock)
        self._workers: dict[str, Worker] = {}
        self._live: dict[RequestFuture, Request] = {}  # whoever takes a request out settles its future
        self._chains = OpenChains()
        self._callbacks = UserThreads("slicewright callbacks", 1)
        self.functions = UserThreads("slicewright chains", 0)
        self._clocks = ClockWatcher(self._busy_seconds)
        self._alarm = Alarm(self._ring)

    def add_processor(self, processor: Processor) -> ProcessorState:
        clock = None if processor.name in self._workers else ClockWatcher.find(processor)
        with self.lock:
            self.check_open()
            if processor.name not in self._workers:
                state = ProcessorState(
                    processor.name,
                    processor.resources,
                    memory_key(processor),
                    stops_midway=KINDS[processor.kind].runs_on_driver,
                    read_mhz=clock.mhz if clock else lambda: processor.declared.current_mhz,
                )
                self.scheduler.add_processor(state)
                if clock:
                    self._clocks.add(processor.name, clock)
                self._workers[processor.name] = Worker(processor, state, self._report)
            return self.scheduler.processors[processor.name]

    def prepare_for_chains(self) -> None:
        with self.lock:
            self.check_open()
            self.functions.grow_to(max(len(self._workers), _LEAST_FUNCTION_THREADS))

    def after_fork(self) -> None:
        """In the child, which has none of the threads. One of them may have held the lock."""
        self.lock = threading.Lock()
        self._released = threading.Condition(self.lock)
        self.closed = self.forked = True
        for future in (*self._live, *self._chains.by_future):
            future._abandon(EngineClosed(_FORKED))

    def check_open(self) -> None:
        if self.forked:
            raise EngineClosed(_FORKED)
        if self.closed:
            raise EngineClosed("The engine is closed. Make a new one.")

    def refuse(self, model: str) -> NoReturn:
        self.check_open()
        raise EngineClosed(f"The model {model!r} was unregistered. Register it again.")

    def new_future(self) -> RequestFuture:
        return RequestFuture(self._callbacks, self._withdraw)

    def submit(self, request: Request, internal: bool = False) -> RequestFuture:
        """An `internal` request is the engine's own, which a full queue does not refuse."""
        self._clocks.before_request()
        with self.lock:
            if self.closed or request.payload.variant.removed:
                self.refuse(request.model)
            if not internal:
                self.scheduler.check_room(request.queue)
            self._start([request], internal)
        return request.payload.future

    def open_chain(self, chain: "ChainRun") -> None:
        """Once it is open, its later stages get past a full queue and a closing engine."""
        with self.lock:
            self.check_open()
            for variant in chain.variants:
                if variant.removed:
                    self.refuse(variant.name)
            self.scheduler.check_room(chain.queue, self._chains.count_in(chain.queue))
            self._chains.add(chain)
            self._set_alarm()

    def submit_stage(
        self, chain: "ChainRun", parts: list[Request], share: Callable[[Sequence[Request], float], None]
    ) -> None:
        """`share` sets their deadlines, which needs estimates and therefore the lock."""
        self._clocks.before_request()
        with self.lock:
            if chain.future in self._chains.by_future:
                share(parts, time.perf_counter())
                chain.parts = parts
                self._start(parts)

    def end_chain(self, chain: "ChainRun", result: Any, error: BaseException | None) -> None:
        """Nothing happens if it has ended already."""
        with self.lock:
            if error is None and time.perf_counter() > chain.expires:
                error = chain.missed()
            self._end_chain(chain, result, error)

    def decide(self) -> None:
        with self.lock:
            if not self.forked:
                self._decide()

    def remove(self, variants: Iterable[RegisteredVariant], cancel: bool) -> None:
        """Take no more requests for these models, wait until none of theirs is left, and free them."""
        if self.forked:
            return
        leaving = set(variants)

        def busy() -> bool:
            running = (state.job.request for state in self.scheduler.processors.values() if state.job)
            requests = (*running, *self._live.values())
            return any(self._chains.using(leaving)) or any(
                each.payload.variant in leaving for each in requests
            )

        with self.lock:
            for variant in leaving:
                variant.removed = True
            for chain in self._chains.using(leaving) if cancel else ():
                self._end_chain(chain, None, CancelledError())
            theirs = [request for request in self._live.values() if request.payload.variant in leaving]
            self._cancel([request for request in theirs if cancel or request.payload.is_probe])
            self._released.wait_for(lambda: not busy())
            leaving &= self.variants
            self.variants -= leaving
        for variant in leaving:
            variant.close()

    def stop_threads(self) -> None:
        self._alarm.close()
        for worker in self._workers.values():
            worker.close()
        self._clocks.close()
        self.functions.close()
        self._callbacks.close()

    def _busy_seconds(self) -> dict[str, float]:
        """By processor, with the job that is running, and with the work of others on the same hardware."""
        with self.lock:
            now, states = time.perf_counter(), list(self.scheduler.processors.values())
            own = [state.busy_seconds + (now - state.job.given if state.job else 0.0) for state in states]
        return {
            state.name: sum(
                busy for other, busy in zip(states, own, strict=True) if state.resources <= other.resources
            )
            for state in states
        }

    def _start(self, requests: Iterable[Request], internal: bool = False) -> None:
        try:
            for request in requests:
                self._admit(request, internal)
            self._decide()
        except BaseException:
            self._recover()
            raise

    def _admit(self, request: Request, internal: bool) -> None:
        payload: Payload = request.payload
        if request.progress.model.units == 0:  # its outputs are inputs or constants
            workspace = payload.variant.take_workspace()
            workspace.begin(payload.inputs or {})
            payload.future._settle(workspace.outputs(), None)
        else:
            self.scheduler.submit(request, internal)
            self._live[payload.future] = request

    def _decide(self) -> None:
        scheduler = self.scheduler
        while True:
            now = time.perf_counter()
            failures = scheduler.decide(now)
            for name, state in scheduler.processors.items():
                if state.job and state.job.given == now:
                    self._workers[name].wake()
            probing = False
            for request, error in failures:
                if type(error) is DeadlineMissed and probes.is_due(request, now):
                    background, probing = scheduler.queues["background"], True
                    self._admit(probes.probe_for(request, now, background, self.new_future()), internal=True)
                self._settle(request, None, error)
            if not probing:
                break
        self._set_alarm()

    def _set_alarm(self) -> None:
        self._alarm.set(min(self.scheduler.wake, self._chains.next_expiry))

    def _ring(self) -> None:
        with self.lock:
            self._alarm.forget()
            for chain in self._chains.expired(time.perf_counter()):
                self._end_chain(chain, None, chain.missed())
            self._decide()

    def _report(self, job: Job, outcome: Outcome) -> None:
        request = job.request
        members = request.members or [request]
        with self.lock:
            now = time.perf_counter()
            for future in (member.payload.future for member in members):
                if future.processors[-1:] != (job.subgraph.processor,):
                    future.processors += (job.subgraph.processor,)
            request.progress.model.last_run = now
            if self.observer:
                self.observer(job, outcome.reached, outcome.began, now)
            if outcome.error is not None:
                self.scheduler.report_fault(job, outcome.error, outcome.suspect, outcome.began, now)
            else:
                seconds = outcome.seconds.tolist()
                for each in self.scheduler.report(job, outcome.reached, seconds, outcome.began, now):
                    self._settle(each, outcome.outputs[members.index(each)], None)
            if request.ended:
                self._release(request)
            self._decide()
        if outcome.outputs:
            for name, error in request.faults:
                _log.warning("%s failed and is no longer used: %s", name, error)

    def _withdraw(self, future: RequestFuture) -> None:
        with self.lock:
            if self.forked:
                return
            if request := self._live.get(future):
                self._cancel([request])
            elif chain := self._chains.by_future.get(future):
                self._end_chain(chain, None, CancelledError())

    def _cancel(self, requests: Iterable[Request]) -> None:
        try:
            for request in requests:
                self.scheduler.end(request)
                self._settle(request, None, CancelledError())
            self._decide()
        except BaseException:
            self._recover()
            raise

    def _settle(self, request: Request, outputs: Tensors | None, error: BaseException | None) -> None:
        payload: Payload = request.payload
        payload.future._settle(outputs, error)
        del self._live[payload.future]
        if payload.is_probe:
            payload.variant.probing = False
        if request.job is None:
            self._release(request)

    def _end_chain(self, chain: "ChainRun", result: Any, error: BaseException | None) -> None:
        if self._chains.settle(chain, result, error):
            self._released.notify_all()
            if parts := [part for part in chain.parts if part.payload.future in self._live]:
                self._cancel(parts)

    def _release(self, request: Request) -> None:
        payload: Payload = request.payload
        if payload.workspace is not None:
            payload.variant.give_back(payload.workspace)
        # A failed future's traceback can keep the request alive.
        payload.workspace = payload.inputs = None
        self._released.notify_all()

    def _recover(self) -> None:
        """Ctrl-C can land anywhere in a decision that the main thread makes, and the program may go on."""
        for future in [future for future in self._live if future.done()]:
            del self._live[future]
        self.scheduler.rebuild(self._live.values())
        self._alarm.forget()
        self._decide()
        self._released.notify_all()
        for worker in self._workers.values():
            worker.wake()
