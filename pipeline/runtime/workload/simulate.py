"""Plays a workload on a virtual clock, from profiles. No code is loaded, so any machine's will do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.runtime.engine.budget import Budget
from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.errors import QueueFull
from slicewright.pipeline.runtime.engine.settings import find_processor, new_scheduler, request_terms
from slicewright.pipeline.runtime.engine.simulated_chain import (
    SimulatedChain,
    SimulatedChainRun,
    SimulatedStage,
)
from slicewright.pipeline.runtime.engine.simulator import Simulator
from slicewright.pipeline.runtime.engine.size_classes import plan_cuts, profile_for, read_symbols
from slicewright.pipeline.runtime.engine.work import Job, Progress, Request
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.pipeline.runtime.workload.file import ModelUse, Stream, Workload, WorkloadError
from slicewright.pipeline.runtime.workload.samples import picker, samples
from slicewright.pipeline.runtime.workload.terms import check_terms
from slicewright.pipeline.runtime.workload.timeline import RequestRecord, Span, Timeline


def simulate(workload: Workload) -> tuple[Timeline, list[str]]:
    """What would happen, and the names of the processors."""
    described = _Descriptions(workload.seed)
    uses = {
        stream.name: [described.of(use, stream.name) for use in (stream, *stream.then)]
        for stream in workload.streams
    }
    models = [model for stages in uses.values() for choices in stages for model in choices]
    models = list(dict.fromkeys(models))
    profiles = [model.profile for model in models]
    targets = workload.targets or list(dict.fromkeys(name for model in models for name in model.targets))
    scheduler = new_scheduler(workload.priorities, workload.min_share, workload.max_pending)
    simulator = Simulator(scheduler, targets, profiles)
    check_terms(workload, scheduler)
    for change in workload.clocks:
        if find_processor(scheduler, change.processor) not in simulator.clocks:
            raise WorkloadError(f"`clocks` changes {change.processor}, but its profile gives no frequency.")
    costs = {model: simulator.register(model.profile, model.cuts) for model in models}
    timeline = Timeline(workload)
    submitters = {
        stream.name: _submitter(
            simulator,
            timeline,
            stream,
            [[costs[model] for model in choices] for choices in uses[stream.name]],
        )
        for stream in workload.streams
    }

    def observe(job: Job, reached: int, began: float, ended: float) -> None:
        timeline.spans.append(
            Span(job.subgraph.processor, job.request.model, job.subgraph.start, reached, began, ended)
        )

    def on_end(request: Request, error: BaseException | None) -> None:
        if isinstance(request.payload, SimulatedChainRun):
            request.payload.part_ended(request, error)
        else:
            timeline.end(request.payload, simulator.now, error)

    simulator.observer = observe
    simulator.on_end = on_end
    changes = sorted(workload.clocks, key=lambda change: -change.at_ms)
    while not timeline.finished:
        while changes and changes[-1].at_ms / 1e3 <= simulator.now:
            change = changes.pop()
            simulator.clocks[change.processor] = change.mhz
        for record in timeline.arrivals(simulator.now):
            try:
                submitters[record.stream.name](record)
            except QueueFull as error:
                timeline.end(record, simulator.now, error)
        if not simulator.step(min(timeline.next_arrival, changes[-1].at_ms / 1e3 if changes else math.inf)):
            break
    return timeline, list(scheduler.processors)


def _submitter(
    simulator: Simulator, timeline: Timeline, stream: Stream, choices: Sequence[Sequence[ModelCosts]]
) -> Callable[[RequestRecord], None]:
    """`choices` holds, for each model of the stream, the costs of each of its samples."""
    pickers = [picker(each, stream.name, timeline.workload.seed) for each in choices]

    def submit_alone(record: RequestRecord) -> None:
        terms = stream.policy, stream.deadline_ms, stream.run_late, stream.processor
        simulator.submit(pickers[0](), stream.name, *terms).payload = record

    if not stream.then:
        return submit_alone
    stages: list[SimulatedStage] = [partial(_pick, pickers[0], 1)]
    guesses = [0.0]
    for stage, pick, (first, *_) in zip(stream.then, pickers[1:], choices[1:], strict=True):
        stages += [stage.function_ms / 1e3, partial(_pick, pick, stage.requests)]
        guesses += [0.0, first.least_seconds(Progress(first))]
    chain = SimulatedChain(stream.name, stages, Budget(guesses))
    terms = request_terms(simulator.scheduler, stream.policy, stream.deadline_ms, stream.processor)

    def submit_chain(record: RequestRecord) -> None:
        def on_end(error: BaseException | None) -> None:
            timeline.end(record, simulator.now, error)

        SimulatedChainRun(chain, simulator, terms, stream.run_late, on_end).start()

    return submit_chain


def _pick(pick: Callable[[], ModelCosts], count: int) -> list[ModelCosts]:
    return [pick() for _ in range(count)]


@dataclass(eq=False)
class _Model:
    """A model at one set of sizes."""

    profile: Profile
    cuts: list[int]  # the plan's
    targets: list[str]  # the processors to use if the workload names none


class _Descriptions:
    """Streams that use the same model get the same description, and so learn from each other's runs."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._bundle = cache(LoadedBundle)
        self._from_profile = cache(_from_profile)
        self._from_variant = cache(_from_variant)

    def of(self, use: ModelUse, stream: str) -> list[_Model]:
        """One for each sample."""
        if use.profile:
            return [self._from_profile(use.profile)]
        bundle = self._bundle(use.bundle)
        if not (use.inputs or use.shapes):
            return [self._from_variant(bundle.variants[0], ())]
        checked = map(bundle.check_inputs, samples(use, bundle, stream, self._seed))
        return [self._from_variant(variant, read_symbols(variant, inputs)) for variant, inputs in checked]


def _from_profile(path: Path) -> _Model:
    profile = Profile.read(path)
    return _Model(profile, [], [processor.name for processor in profile.processors if processor.levels])


def _from_variant(variant: LoadedVariant, symbols: tuple[int, ...]) -> _Model:
    measured = {processor.name for processor in variant.profile.processors if processor.levels}
    asked_for = [processor.name for processor in variant.processors if not processor.fallback]
    targets = [name for name in asked_for if name in measured] or asked_for
    return _Model(profile_for(variant, symbols), plan_cuts(variant), targets)
