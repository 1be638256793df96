"""Runs the scheduler on a virtual clock. Units take the times of their profile, and deciding takes none."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.runtime.engine.allocation import STOP_SECONDS
from slicewright.pipeline.runtime.engine.analyser import Analysis
from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.errors import SettingError
from slicewright.pipeline.runtime.engine.scheduler import Scheduler
from slicewright.pipeline.runtime.engine.seeds import FALLBACK_SUFFIX, kind, nearest_profile, seed_costs
from slicewright.pipeline.runtime.engine.settings import request_terms
from slicewright.pipeline.runtime.engine.work import Job, ProcessorState, Progress, Request
from slicewright.targets.platform_file import numbered_cores


@dataclass
class _Run:
    job: Job
    edges: np.ndarray  # when each unit begins, and the last one ends
    ends: float


class Simulator:
    def __init__(self, scheduler: Scheduler, targets: Sequence[str], profiles: Sequence[Profile]) -> None:
        self.scheduler = scheduler
        self.now = 0.0
        self.clocks: dict[str, float] = {}  # MHz; a change holds from the processor's next job
        self.slowdowns: dict[str, float] = {}  # as from another process; the scheduler is not told
        self.stalled: set[str] = set()  # these do not stop when they are told to
        self.observer: Callable[[Job, int, float, float], None] | None = None
        self.on_end: Callable[[Request, BaseException | None], None] | None = None
        self._profiles = profiles
        self._targets = [self._add_processor(name) for name in targets]
        self._true_costs: dict[ModelCosts, ModelCosts] = {}  # the real times, beside the learned ones
        self._part_done: dict[Request, float] = {}  # of the unit that a request is midway through
        self._runs: dict[str, _Run] = {}
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    def register(self, profile: Profile, cuts: Sequence[int] = ()) -> ModelCosts:
        units = len(profile.model.units)
        able = {state.name: _able(profile, state) for state in self._targets}
        if left := set(Analysis(units, able).unsupported()):
            for target in (state for state in self._targets if kind(state.name) == "cpu"):
                state = self._add_fallback(target)
                able[state.name] = [flag and unit in left for unit, flag in enumerate(_able(profile, state))]
        analysis = Analysis(units, able, cuts)
        if not units:
            raise SettingError(f"{profile.model.name!r} has no units, so there is nothing to simulate.")
        for unit in analysis.unsupported():
            raise SettingError(
                f"The profile {profile.model.name!r} has no time for {profile.model.units[unit].name!r} on "
                f"{', '.join(able)}. Profile the bundle on a machine that has them, or write the times in."
            )
        states = list(self.scheduler.processors.values())
        costs = seed_costs(profile, analysis, states)
        self._true_costs[costs] = seed_costs(profile, analysis, states)
        return costs

    def submit(
        self,
        model: ModelCosts,
        name: str,
        policy: str | None = None,
        deadline_ms: float | None = None,
        run_late: bool = False,
        processor: str | None = None,
    ) -> Request:
        """It is decided on by the next `step`, together with all that arrive at this instant."""
        queue, allowed, wanted = request_terms(self.scheduler, policy, deadline_ms, processor)
        request = Request(name, self.now, self.now + allowed, Progress(model, wanted=wanted), queue, run_late)
        self.scheduler.check_room(queue)
        self.scheduler.submit(request)
        return request

    def call_at(self, when: float, call: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (when, next(self._order), call))

    def step(self, limit: float = math.inf) -> bool:
        """Decide, then go to the next event but not past `limit`. False if nothing will happen any more."""
        if self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()
            return True
        limit = min(limit, self._timers[0][0]) if self._timers else limit
        if self._decide():
            return True  # the caller may want to answer a failure at this very instant
        ending = min((run.ends for run in self._runs.values()), default=math.inf)
        when = min(ending, limit, max(self.scheduler.wake, self.now + 1e-9))
        if when == math.inf:
            return False
        self.now = max(self.now, when)
        for name in [name for name, run in self._runs.items() if run.ends <= self.now]:
            self._finish(self._runs.pop(name))
        return True

    def _decide(self) -> bool:
        failures = self.scheduler.decide(self.now)
        for name, state in self.scheduler.processors.items():
            if state.job and name not in self._runs:
                self._runs[name] = self._start(state, state.job)
            if state.job and state.job.stop.value and name not in self.stalled:
                run = self._runs[name]
                boundary = run.edges[min(int(np.searchsorted(run.edges, self.now)), len(run.edges) - 1)]
                run.ends = min(run.ends, self.now + STOP_SECONDS if state.stops_midway else float(boundary))
        for request, error in failures:
            self._end(request, error)
        return bool(failures)

    def _start(self, state: ProcessorState, job: Job) -> _Run:
        progress, subgraph = job.request.progress, job.subgraph
        true_costs = self._true_costs[progress.model]
        seconds = np.array(true_costs.row(state).seconds[subgraph.start : subgraph.end])
        seconds *= self.slowdowns.get(state.name, 1.0)
        if progress.midway:
            seconds[0] *= 1 - self._part_done.get(job.request, 0.0)
        begins = self.now + true_costs.hand_over(progress.unit, progress.last_processor, state.name)
        edges = begins + np.concatenate([[0.0], seconds.cumsum()])
        copying_out = (
            true_costs.hand_over(true_costs.units, state.name, None)
            if subgraph.end == true_costs.units
            else 0.0
        )
        return _Run(job, edges, float(edges[-1]) + copying_out)

    def _finish(self, run: _Run) -> None:
        job, request = run.job, run.job.request
        whole = int(np.count_nonzero(run.edges[1:] <= self.now))
        reached = job.subgraph.start + whole
        seconds = np.zeros(request.progress.model.units)
        seconds[job.subgraph.start : job.subgraph.end] = np.diff(np.minimum(run.edges, self.now))
        earlier = self._part_done.pop(request, 0.0)
        if reached < job.subgraph.end and not request.ended:
            earlier = 0.0 if whole else earlier
            part = seconds[reached] / (run.edges[whole + 1] - run.edges[whole])
            self._part_done[request] = earlier + (1 - earlier) * part
        if self.observer:
            self.observer(job, reached, job.given, self.now)
        for succeeded in self.scheduler.report(job, reached, seconds.tolist(), job.given, self.now):
            self._end(succeeded, None)

    def _end(self, request: Request, error: BaseException | None) -> None:
        self._part_done.pop(request, None)
        if self.on_end:
            self.on_end(request, error)

    def _add_processor(self, name: str) -> ProcessorState:
        named = next(filter(None, (profile.processor(name) for profile in self._profiles)), None)
        cores = numbered_cores(name) if name.startswith("cpu@") else None
        if not cores and not (named and named.levels):
            known = dict.fromkeys(
                other.name for profile in self._profiles for other in profile.processors if other.levels
            )
            raise SettingError(
                f"The profiles have no times for {name}, only for {', '.join(known) or 'no processor'}. "
                "Profile the bundles on a machine that has it, or write its times into a profile."
            )
        resources = (named and named.resources) or [f"core {core}" for core in cores or ()] or [name]
        is_cpu = kind(name) == "cpu"
        memory = (named and named.memory) or ("cpu" if is_cpu else name)
        state = ProcessorState(name, frozenset(resources), memory, is_cpu, lambda: self.clocks.get(name))
        if source := next(
            filter(None, (nearest_profile(profile, state) for profile in self._profiles)), None
        ):
            state.memory = source.memory or memory
            if mhz := source.levels[source.current].mhz:
                self.clocks[name] = mhz
        self.scheduler.add_processor(state)
        return state

    def _add_fallback(self, target: ProcessorState) -> ProcessorState:
        name = target.name + FALLBACK_SUFFIX
        if name not in self.scheduler.processors:
            self.scheduler.add_processor(
                ProcessorState(name, target.resources, "ort", False, target.read_mhz)
            )
        return self.scheduler.processors[name]


def _able(profile: Profile, state: ProcessorState) -> list[bool]:
    source = nearest_profile(profile, state)
    if source is None:
        return [False] * len(profile.model.units)
    return [seconds is not None for seconds in source.levels[source.current].seconds]
