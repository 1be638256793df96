"""Runs the scheduler on the real clock.

There is no scheduling thread: whoever causes an event, a client or a worker, decides under one lock. A worker
therefore goes from one job to the next without waking anyone.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue
from typing import NoReturn

from slicewright.pipeline.runtime.engine.clock_watcher import ClockWatcher
from slicewright.pipeline.runtime.engine.errors import DeadlineMissed, EngineClosed, QueueFull
from slicewright.pipeline.runtime.engine.future import CallbackThread, RequestFuture
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant
from slicewright.pipeline.runtime.engine.scheduler import Scheduler
from slicewright.pipeline.runtime.engine.work import Job, ProcessorState, Request
from slicewright.pipeline.runtime.engine.worker import Outcome, Payload, Worker
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.workspace import Workspace, memory_key
from slicewright.targets.processor import Processor

_log = logging.getLogger("slicewright.engine")
_LONGEST_SLEEP = 3600.0
_LEAST_PROBE_GAP = 0.05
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
        self._callbacks = CallbackThread()
        self._clocks = ClockWatcher(self._busy_seconds)
        self._alarm = math.inf
        self._timer_calls: SimpleQueue[bool] = SimpleQueue()
        self._timer = threading.Thread(target=self._keep_time, name="slicewright timer", daemon=True)
        self._timer.start()

    def add_processor(self, processor: Processor) -> ProcessorState:
        clock = None if processor.name in self._workers else ClockWatcher.find(processor)
        with self.lock:
            self.check_open()
            if processor.name not in self._workers:
                state = ProcessorState(
                    processor.name,
                    processor.resources,
                    memory_key(processor),
                    stops_midway=processor.kind == "cpu",
                    read_mhz=clock.mhz if clock else lambda: processor.declared.current_mhz,
                )
                self.scheduler.add_processor(state)
                if clock:
                    self._clocks.add(processor.name, clock)
                self._workers[processor.name] = Worker(processor, state, self._report)
            return self.scheduler.processors[processor.name]

    def after_fork(self) -> None:
        """In the child, which has none of the threads. One of them may have held the lock."""
        self.lock = threading.Lock()
        self._released = threading.Condition(self.lock)
        self.closed = self.forked = True
        for future in self._live:
            future._abandon(EngineClosed(_FORKED))

    def check_open(self) -> None:
        if self.forked:
            raise EngineClosed(_FORKED)
        if self.closed:
            raise EngineClosed("The engine is closed. Make a new one.")

    def refuse(self, model: str) -> NoReturn:
        self.check_open()
        raise EngineClosed(f"The model {model!r} was unregistered. Register it again.")

    def failed(self, error: BaseException) -> RequestFuture:
        future = RequestFuture(self._callbacks, self._withdraw)
        future._settle(None, error)
        return future

    def submit(
        self,
        request: Request,
        variant: RegisteredVariant,
        inputs: Tensors | Workspace,
        internal: bool = False,
    ) -> RequestFuture:
        self.check_open()
        self._clocks.before_request()
        future = RequestFuture(self._callbacks, self._withdraw)
        if isinstance(inputs, Workspace):
            request.payload = Payload(variant, None, future, inputs)
        else:
            request.payload = Payload(variant, inputs, future)
        with self.lock:
            if self.closed or variant.removed:
                self.refuse(variant.name)
            if variant.costs.units == 0:  # its outputs are inputs or constants
                workspace = variant.take_workspace()
                workspace.begin(request.payload.inputs)
                future._settle(workspace.outputs(), None)
                return future
            try:
                self._admit(request, internal)
                self._decide()
            except QueueFull:
                raise
            except BaseException:
                self._recover()
                raise
        return future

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
            return any(request.payload.variant in leaving for request in (*running, *self._live.values()))

        with self.lock:
            for variant in leaving:
                variant.removed = True
            theirs = [request for request in self._live.values() if request.payload.variant in leaving]
            self._cancel([request for request in theirs if cancel or request.payload.is_probe])
            self._released.wait_for(lambda: not busy())
            leaving &= self.variants
            self.variants -= leaving
        for variant in leaving:
            variant.close()

    def stop_threads(self) -> None:
        self._timer_calls.put(False)
        self._timer.join()
        for worker in self._workers.values():
            worker.close()
        self._clocks.close()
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

    def _admit(self, request: Request, internal: bool) -> None:
        self.scheduler.submit(request, internal)
        self._live[request.payload.future] = request

    def _decide(self) -> None:
        scheduler = self.scheduler
        while True:
            now = time.perf_counter()
            failures = scheduler.decide(now)
            for name, state in scheduler.processors.items():
                if state.job and state.job.given == now:
                    self._workers[name].wake()
            probes = [
                self._probe(request, now) for request, error in failures if type(error) is DeadlineMissed
            ]
            for request, error in failures:
                self._settle(request, None, error)
            if not any(probes):
                break
        if scheduler.wake < self._alarm:
            self._alarm = scheduler.wake
            self._timer_calls.put(True)

    def _probe(self, dropped: Request, now: float) -> bool:
        """Now and then run a dropped request in the background after all, for its times alone.

        An estimate that is too high would otherwise drop every request, and never be corrected.
        """
        variant: RegisteredVariant = dropped.payload.variant
        if variant.probing or variant.removed or dropped.payload.future.processors or dropped.job:
            return False
        start = variant.start._replace(wanted=dropped.progress.wanted)
        need = min(
            (option.seconds + option.rest for option in variant.costs.subgraphs(start)), default=math.inf
        )
        if now - variant.last_run < max(5 * need, _LEAST_PROBE_GAP):
            return False
        future = RequestFuture(self._callbacks, self._withdraw)
        inputs = dropped.payload.inputs or variant.blank_inputs()
        payload = Payload(variant, inputs, future, is_probe=True)
        queue = self.scheduler.queues["background"]
        self._admit(Request(variant.name, now, math.inf, start, queue, payload=payload), internal=True)
        variant.probing = True
        return True

    def _report(self, job: Job, outcome: Outcome) -> None:
        request = job.request
        future = request.payload.future
        with self.lock:
            now = time.perf_counter()
            if future.processors[-1:] != (job.subgraph.processor,):
                future.processors += (job.subgraph.processor,)
            request.payload.variant.last_run = now
            if self.observer:
                self.observer(job, outcome.reached, outcome.began, now)
            if outcome.error is not None:
                self.scheduler.report_fault(job, outcome.error, outcome.suspect, outcome.began, now)
            elif self.scheduler.report(job, outcome.reached, outcome.seconds.tolist(), outcome.began, now):
                self._settle(request, outcome.outputs, None)
            if request.ended:
                self._release(request)
            self._decide()
        if outcome.outputs is not None:
            for name, error in request.faults:
                _log.warning("%s failed and is no longer used: %s", name, error)

    def _withdraw(self, future: RequestFuture) -> None:
        with self.lock:
            if not self.forked and (request := self._live.get(future)):
                self._cancel([request])

    def _cancel(self, requests: Iterable[Request]) -> None:
        try:
            for request in requests:
                self.scheduler.end(request)
                self._settle(request, None, None)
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
        self._alarm = math.inf
        self._decide()
        self._released.notify_all()
        for worker in self._workers.values():
            worker.wake()

    def _keep_time(self) -> None:
        while True:
            alarm = self._alarm
            delay = None if alarm == math.inf else min(max(alarm - time.perf_counter(), 0), _LONGEST_SLEEP)
            try:
                if not self._timer_calls.get(timeout=delay):
                    return
            except Empty:
                with self.lock:
                    self._alarm = math.inf
                    self._decide()
