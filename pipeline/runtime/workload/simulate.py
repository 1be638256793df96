"""Plays a workload on a virtual clock, from profiles. No code is loaded, so any machine's will do."""

import math
from pathlib import Path

from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.runtime.engine.errors import QueueFull
from slicewright.pipeline.runtime.engine.settings import find_processor, new_scheduler
from slicewright.pipeline.runtime.engine.simulator import Simulator
from slicewright.pipeline.runtime.engine.work import Job
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.npz import read_npz
from slicewright.pipeline.runtime.workload.file import Stream, Workload, WorkloadError
from slicewright.pipeline.runtime.workload.terms import check_terms
from slicewright.pipeline.runtime.workload.timeline import Span, Timeline


def simulate(workload: Workload) -> tuple[Timeline, list[str]]:
    """What would happen, and the names of the processors."""
    by_source = {_source(stream): stream for stream in workload.streams}
    described = {source: _describe(stream) for source, stream in by_source.items()}
    profiles = [profile for profile, _, _ in described.values()]
    targets = workload.targets or list(
        dict.fromkeys(name for *_, names in described.values() for name in names)
    )
    scheduler = new_scheduler(workload.priorities, workload.min_share, workload.max_pending)
    simulator = Simulator(scheduler, targets, profiles)
    check_terms(workload, scheduler)
    for change in workload.clocks:
        if find_processor(scheduler, change.processor) not in simulator.clocks:
            raise WorkloadError(f"`clocks` changes {change.processor}, but its profile gives no frequency.")
    models = {source: simulator.register(profile, cuts) for source, (profile, cuts, _) in described.items()}
    timeline = Timeline(workload)

    def observe(job: Job, reached: int, began: float, ended: float) -> None:
        timeline.spans.append(
            Span(job.subgraph.processor, job.request.model, job.subgraph.start, reached, began, ended)
        )

    simulator.observer = observe
    simulator.on_end = lambda request, error: timeline.end(request.payload, simulator.now, error)
    changes = sorted(workload.clocks, key=lambda change: -change.at_ms)
    while not timeline.finished:
        while changes and changes[-1].at_ms / 1e3 <= simulator.now:
            change = changes.pop()
            simulator.clocks[change.processor] = change.mhz
        for record in timeline.arrivals(simulator.now):
            stream = record.stream
            terms = stream.policy, stream.deadline_ms, stream.run_late, stream.processor
            try:
                simulator.submit(models[_source(stream)], stream.name, *terms).payload = record
            except QueueFull as error:
                timeline.end(record, simulator.now, error)
        if not simulator.step(min(timeline.next_arrival, changes[-1].at_ms / 1e3 if changes else math.inf)):
            break
    return timeline, list(scheduler.processors)


def _source(stream: Stream) -> tuple[Path | None, ...]:
    return (stream.profile,) if stream.profile else (stream.bundle, stream.inputs)


def _describe(stream: Stream) -> tuple[Profile, list[int], list[str]]:
    """The profile, the plan's cuts, and the processors to use if the workload names none."""
    if stream.profile:
        profile = Profile.read(stream.profile)
        return profile, [], [processor.name for processor in profile.processors if processor.levels]
    assert stream.bundle is not None
    bundle = LoadedBundle(stream.bundle)
    variant = bundle.check_inputs(read_npz(stream.inputs))[0] if stream.inputs else bundle.variants[0]
    measured = {processor.name for processor in variant.profile.processors if processor.levels}
    asked_for = [processor.name for processor in bundle.processors if not processor.fallback]
    targets = [name for name in asked_for if name in measured] or asked_for
    return variant.profile, [part.end for part in variant.plan.slices], targets
