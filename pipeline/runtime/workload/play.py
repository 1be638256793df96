"""Plays a workload on the engine, in real time."""

import contextlib
import copy
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.engine.engine import Engine
from slicewright.pipeline.runtime.engine.errors import QueueFull
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.registered import RegisteredModel
from slicewright.pipeline.runtime.engine.work import Job
from slicewright.pipeline.runtime.inputs import InputError, Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.local import local_processor
from slicewright.pipeline.runtime.npz import read_npz
from slicewright.pipeline.runtime.workload.file import Stream, Workload, WorkloadError
from slicewright.pipeline.runtime.workload.terms import check_terms
from slicewright.pipeline.runtime.workload.timeline import RequestRecord, Span, Timeline

_LONGEST_SLEEP = 60.0


def play(workload: Workload, progress: Callable[[str], None]) -> tuple[Timeline, list[str]]:
    """What happened, and the names of the processors."""
    if workload.clocks:
        raise WorkloadError("`clocks` only describes a simulated machine. Use --simulate, or leave it out.")
    paths = {stream.name: stream.bundle for stream in workload.streams if stream.bundle}
    for stream in (stream for stream in workload.streams if stream.name not in paths):
        raise WorkloadError(
            f"The stream {stream.name!r} has only a profile. Give it a `bundle`, or use --simulate."
        )
    bundles = {path: LoadedBundle(path) for path in dict.fromkeys(paths.values())}
    inputs = {stream.name: _inputs(stream, bundles[paths[stream.name]]) for stream in workload.streams}
    compiled = [each for bundle in bundles.values() for each in bundle.processors if not each.fallback]
    targets = workload.targets or [each.name for each in compiled if local_processor(each).present] or ["cpu"]
    with Engine(
        targets,
        platform=workload.platform,
        priorities=workload.priorities,
        min_share=workload.min_share,
        max_pending=workload.max_pending,
    ) as engine:
        check_terms(workload, engine._scheduler)
        registered = {}
        for path in bundles:
            progress(f"Loading {path}")
            registered[path] = engine.register(path)
        progress("Playing" + (f" for {workload.duration_s:g} s" if workload.duration_s else ""))
        timeline = Timeline(workload)
        _submit_when_due(
            timeline, engine, {name: _named(registered[path], name) for name, path in paths.items()}, inputs
        )
    return timeline, list(engine.status()["processors"])


def _submit_when_due(
    timeline: Timeline, engine: Engine, models: Mapping[str, RegisteredModel], inputs: Mapping[str, Tensors]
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
                future = models[stream.name].submit(
                    inputs[stream.name],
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


def _inputs(stream: Stream, bundle: LoadedBundle) -> Tensors:
    """The stream's file, or else random floats, and zeros where a value might be an index."""
    if stream.inputs:
        try:
            return bundle.check_inputs(read_npz(stream.inputs))[1]
        except InputError as error:
            raise WorkloadError(
                f"{stream.inputs} does not suit the stream {stream.name!r}. {error}"
            ) from None
    variant, rng = bundle.variants[0], np.random.default_rng(0)
    arrays = {}
    for name in variant.inputs:
        tensor = variant.types.get(name)
        if tensor is None or tensor.dtype == "object":
            raise WorkloadError(
                f"No value can be made up for {name!r}. Give the stream {stream.name!r} `inputs`."
            )
        is_float = np.dtype(tensor.dtype).kind == "f"
        arrays[name] = (rng.random(tensor.shape) if is_float else np.zeros(tensor.shape)).astype(tensor.dtype)
    return arrays
