"""Two periodic models with deadlines and three background streams on two cores, five ways, in turn."""

import os
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import slicewright
from scheduling.affinity import on_cores
from scheduling.models import CORES, EACH_CORE, IMAGE, Run, bundle, network, on_calling_thread
from slicewright.pipeline.runtime.loaded import LoadedBundle

# The period and the deadline, in T: the model's time alone on one core in ONNX Runtime.
PERIODIC = {"mobilenetv2": (3.3, 2.0), "resnet18": (2.0, 1.5)}
BACKGROUND, BACKGROUND_STREAMS = "vgg16", 3
PEER = "Slicewright's kernels, background at nice 19"


@dataclass
class Tally:
    latencies: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # inf if dropped
    background: list[float] = field(default_factory=list)  # each finished request, or part of one
    seconds: float = 0.0


def measure(seconds: float, rounds: int, peers: str) -> Iterator[list[str]]:
    """The rows of a table, headings first."""
    streams = [*PERIODIC, *[BACKGROUND] * BACKGROUND_STREAMS]
    theirs = {name: _onnx_runtime(name) for name in dict.fromkeys(streams)}
    alone = {name: _alone(theirs[name]) for name in PERIODIC}
    with slicewright.Engine(EACH_CORE) as engine:
        models = {name: engine.register(bundle(name, EACH_CORE)) for name in theirs}
        contenders: dict[str, Callable[[Tally], None]] = {}
        if peers != "none":
            loaded = {name: LoadedBundle(bundle(name, EACH_CORE)) for name in theirs}
            for label, runs in (
                ("ONNX Runtime", [theirs[name] for name in streams]),
                ("Slicewright's kernels", [on_calling_thread(loaded[name]) for name in streams]),
            ):
                contenders[f"{label}, a thread a stream"] = partial(_threads, runs, 0, alone, seconds)
                contenders[f"{label}, background at nice 19"] = partial(_threads, runs, 19, alone, seconds)
        if peers == "best":
            contenders = {PEER: contenders[PEER]}
        contenders["Slicewright's engine"] = partial(_engine, models, alone, seconds)
        tallies = {label: Tally() for label in contenders}
        for _ in range(rounds):
            for label, contender in contenders.items():
                contender(tallies[label])
                tallies[label].seconds += seconds
    yield from _rows(tallies, alone)


def _rows(tallies: Mapping[str, Tally], alone: Mapping[str, float]) -> Iterator[list[str]]:
    headings = [[f"{name} (T = {alone[name] * 1e3:.1f} ms) met", "p50 ms", "p99 ms"] for name in PERIODIC]
    yield ["", *headings[0], *headings[1], f"{BACKGROUND} a second", "to our niced kernels"]
    rates = {label: sum(tally.background) / tally.seconds for label, tally in tallies.items()}
    for label, tally in tallies.items():
        row = [label]
        for name, (_, deadline) in PERIODIC.items():
            latencies = np.array(tally.latencies[name])
            met = int((latencies <= deadline * alone[name]).sum())
            row.append(f"{met}/{len(latencies)} = {met / len(latencies):.2%}")
            row += [f"{np.percentile(latencies, rank, method='inverted_cdf') * 1e3:.1f}" for rank in (50, 99)]
        yield [*row, f"{rates[label]:.2f}", f"{rates[label] / rates[PEER]:.3f}x" if PEER in rates else "-"]


def _onnx_runtime(name: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(network(name), options, ["CPUExecutionProvider"])
    session.run(None, IMAGE)
    return partial(session.run, None, IMAGE)


def _alone(run: Run) -> float:
    times = []
    with on_cores({CORES[0]}):
        for _ in range(25):
            began = time.perf_counter()
            run()
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def _arrivals(start: float, seconds: float, period: float) -> Iterator[float]:
    """Sleeps until each is due. Latency counts from then, however late the thread wakes."""
    for due in np.arange(start, start + seconds, period).tolist():
        time.sleep(max(due - time.perf_counter(), 0))
        yield due


def _back_to_back(run: Run, nice: int, end: float, tally: Tally) -> None:
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), max(nice, os.nice(0)))
    while (began := time.perf_counter()) < end:
        run()
        ended = time.perf_counter()
        tally.background.append(min((end - began) / (ended - began), 1.0))


def _threads(runs: list[Run], nice: int, alone: Mapping[str, float], seconds: float, tally: Tally) -> None:
    start = time.perf_counter()

    def periodic(name: str, run: Run) -> None:
        period, deadline = (factor * alone[name] for factor in PERIODIC[name])
        for due in _arrivals(start, seconds, period):
            if time.perf_counter() > due + deadline / 2:  # as a sensible program would, skip a stale frame
                tally.latencies[name].append(np.inf)
                continue
            run()
            tally.latencies[name].append(time.perf_counter() - due)

    tasks = [partial(periodic, name, run) for name, run in zip(PERIODIC, runs, strict=False)]
    _together(
        tasks + [partial(_back_to_back, run, nice, start + seconds, tally) for run in runs[len(PERIODIC) :]]
    )


def _engine(
    models: Mapping[str, slicewright.RegisteredModel],
    alone: Mapping[str, float],
    seconds: float,
    tally: Tally,
) -> None:
    """The same threads as the others have, and a request ends when its client has the result in hand."""
    start = time.perf_counter()

    def periodic(name: str) -> None:
        period, deadline = (factor * alone[name] for factor in PERIODIC[name])
        for due in _arrivals(start, seconds, period):
            left = max(due + deadline - time.perf_counter(), 0)
            try:
                models[name].submit(IMAGE, deadline_ms=left * 1e3).result()
                tally.latencies[name].append(time.perf_counter() - due)
            except slicewright.DeadlineMissed:
                tally.latencies[name].append(np.inf)

    def background() -> object:
        return models[BACKGROUND].submit(IMAGE, "background").result()

    tasks = [partial(periodic, name) for name in PERIODIC]
    _together(tasks + [partial(_back_to_back, background, 0, start + seconds, tally)] * BACKGROUND_STREAMS)


def _together(tasks: list[partial[None]]) -> None:
    with ThreadPoolExecutor(len(tasks)) as pool:
        for future in [pool.submit(task) for task in tasks]:
            future.result()
