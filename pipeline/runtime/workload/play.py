"""Plays a workload on the engine, in real time."""

import contextlib
import copy
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from slicewright.pipeline.runtime.engine.chain import Chain
from slicewright.pipeline.runtime.engine.engine import Engine
from slicewright.pipeline.runtime.engine.errors import QueueFull
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.registered import RegisteredModel
from slicewright.pipeline.runtime.engine.settings import default_targets
from slicewright.pipeline.runtime.engine.work import Job
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.workload.file import LaterStage, Stream, Workload, WorkloadError
from slicewright.pipeline.runtime.workload.samples import picker, samples
from slicewright.pipeline.runtime.workload.terms import check_terms
from slicewright.pipeline.runtime.workload.timeline import RequestRecord, Span, Timeline

_LONGEST_SLEEP = 60.0

Picker = Callable[[], Tensors]


def play(workload: Workload, progress: Callable[[str], None]) -> tuple[Timeline, list[str]]:
    """What happened, and the names of the processors."""
    if workload.clocks:
        raise WorkloadError("`clocks` only describes a simulated machine. Use --simulate, or leave it out.")
    uses = {stream.name: [stream, *stream.then] for stream in workload.streams}
    bundles: dict[Path | None, LoadedBundle] = {}
    pickers: dict[str, list[Picker]] = {name: [] for name in uses}
    for name, use in ((stream, use) for stream in uses for use in uses[stream]):
        if use.bundle is None:
            raise WorkloadError(
                f"The stream {name!r} has only a profile. Give it a `bundle`, or use --simulate."
            )
        bundle = bundles[use.bundle] = bundles.get(use.bundle) or LoadedBundle(use.bundle)
        pickers[name].append(picker(samples(use, bundle, name, workload.seed), name, workload.seed))
    with Engine(
        workload.targets or default_targets(bundles.values()),
        platform=workload.platform,
        priorities=workload.priorities,
        min_share=workload.min_share,
        max_pending=workload.max_pending,
    ) as engine:
        check_terms(workload, engine._scheduler)
        registered = {}
        for path, bundle in bundles.items():
            progress(f"Loading {path}")
            registered[path] = engine.register(bundle.folder)
        receivers = {}
        for stream in workload.streams:
            models = [_named(registered[use.bundle], stream.name) for use in uses[stream.name]]
            receivers[stream.name] = _receiver(engine, stream, models, pickers[stream.name])
        progress("Playing" + (f" for {workload.duration_s:g} s" if workload.duration_s else ""))
        timeline = Timeline(workload)
        _submit_when_due(timeline, engine, receivers, {name: each[0] for name, each in pickers.items()})
    return timeline, list(engine.status()["processors"])


def _receiver(
    engine: Engine, stream: Stream, models: Sequence[RegisteredModel], pickers: Sequence[Picker]
) -> RegisteredModel | Chain:
    """What the stream's requests are submitted to."""
    stages: list[Any] = [models[0]]
    for stage, model, pick in zip(stream.then, models[1:], pickers[1:], strict=True):
        stages += [partial(_stand_in, stage, pick), model]
    return engine.chain(*stages) if stream.then else models[0]


def _stand_in(stage: LaterStage, pick: Picker, outputs: Any) -> list[Tensors]:
    """For the user's function between two models."""
    time.sleep(stage.function_ms / 1e3)
    return [pick() for _ in range(stage.requests)]


def _submit_when_due(
    timeline: Timeline,
    engine: Engine,
    receivers: Mapping[str, RegisteredModel | Chain],
    pickers: Mapping[str, Picker],
) -> None:
    records: dict[RequestFuture, RequestRecord] = {}
    done: SimpleQueue[Any] = SimpleQueue()
    origin = time.perf_counter()

    def observe(job: Job, reached: int, began: float, ended: float) -> None:
        subgraph, stream = job.subgraph, job.request.model
        timeline.spans.append(
            Span(subgraph.processor, stream, subgraph.start, reached, began - origin, ended - origin)
        )

    engine._dispatcher.observer = observe
    while True:
        for record in timeline.arrivals(time.perf_counter() - origin):
            stream, now = record.stream, time.perf_counter() - origin
            try:
                future = receivers[stream.name].submit(
                    pickers[stream.name](),
                    stream.policy,
                    deadline_ms=record.milliseconds_left(now),
                    run_late=stream.run_late,
                    processor=stream.processor,
                )
            except QueueFull as error:
                timeline.end(record, now, error)
                continue
            records[future] = record
            Future.add_done_callback(future, done.put)  # too short to need the engine's callback thread
        if timeline.finished:
            return
        delay = timeline.next_arrival - (time.perf_counter() - origin)
        with contextlib.suppress(Empty):
            future = done.get(timeout=min(max(delay, 0.0), _LONGEST_SLEEP))
            timeline.end(records.pop(future), future._ended_at - origin, future.exception())


def _named(model: RegisteredModel, name: str) -> RegisteredModel:
    """The same model, whose requests carry a stream's name."""
    twin = copy.copy(model)
    twin.name = name
    return twin
