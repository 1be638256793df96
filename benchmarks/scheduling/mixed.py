"""The robot's traffic on two cores: the engine against our own kernels on threads with fixed priorities."""

import contextlib
import os
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from queue import SimpleQueue

import slicewright
from scheduling import host
from scheduling.affinity import on_cores
from scheduling.models import CORES, EACH_CORE, IMAGE, Run, bundle, on_calling_thread
from scheduling.priorities import THREADS_A_STREAM, Priorities, best_priorities
from scheduling.traffic import MODE_SECONDS, MODELS, SPELLS, STREAMS, Arrival, Spell, arrivals
from slicewright.pipeline.cli.console import progress
from slicewright.pipeline.runtime.loaded import LoadedBundle

ENGINE = "the engine"
_LEAD = 0.05  # seconds for the threads to start before the first request

Contender = Callable[
    [Sequence[Arrival], float], set[int]
]  # from the load and its start, those that were in time


def measure(seconds: float, rounds: int, only_engine: bool) -> Iterator[list[str]]:
    """The rows of a table, headings first. With `only_engine`, just the first spell."""
    loaded = {name: LoadedBundle(bundle(name, EACH_CORE)) for name in MODELS}
    runs = {
        name: [on_calling_thread(loaded[stream.model]) for _ in range(THREADS_A_STREAM)]
        for name, stream in STREAMS.items()
    }
    alone = _times_in_turn(runs)
    progress(", ".join(f"{name} {each * 1e3:.1f} ms" for name, each in alone.items()))
    contenders: dict[str, Contender] = {}
    if not only_engine:
        loads = [arrivals(alone, load, 2 * MODE_SECONDS, 0) for load in {spell.load for spell in SPELLS}]
        priorities = best_priorities(loads, alone)
        progress(f"The best of all fixed {priorities}")
        contenders["niced threads"] = partial(_threads, runs, alone, priorities, False)
        if host.may_use_real_time():
            contenders["real-time threads"] = partial(_threads, runs, alone, priorities, True)
    with slicewright.Engine(EACH_CORE) as engine:
        models = {name: engine.register(bundle(name, EACH_CORE)) for name in MODELS}
        contenders[ENGINE] = partial(_engine, models)
        for contender in contenders.values():  # so that all memory has been touched
            contender(arrivals(alone, SPELLS[1].load, 0.3, 0), time.perf_counter() + _LEAD)
        yield ["spell", "contender", "in time", "of", "missed in a stall", "the engine to this"]
        for spell in SPELLS[:1] if only_engine else SPELLS:
            loads = [arrivals(alone, spell.load, seconds, seed) for seed in range(rounds)]
            stolen, began = host.stolen_seconds(), time.perf_counter()
            yield from _spell(spell, loads, contenders)
            share = (host.stolen_seconds() - stolen) / (time.perf_counter() - began) / len(CORES)
            progress(f"{spell.name}: the host took {share:.1%} of the time")


def _times_in_turn(runs: Mapping[str, Sequence[Run]]) -> dict[str, float]:
    """Each model's mean time while both cores run the streams in turn, and so disturb each other's caches."""
    times: dict[str, list[float]] = {name: [] for name in MODELS}

    def on_core(number: int) -> None:
        with on_cores({CORES[number]}):
            for name in [*STREAMS] * 12:
                began = time.perf_counter()
                runs[name][number]()
                times[STREAMS[name].model].append(time.perf_counter() - began)

    with ThreadPoolExecutor(len(CORES)) as pool:
        list(pool.map(on_core, range(len(CORES))))
    return {name: statistics.mean(each) for name, each in times.items()}


def _spell(
    spell: Spell, loads: Sequence[Sequence[Arrival]], contenders: Mapping[str, Contender]
) -> Iterator[list[str]]:
    met, stalled, total = Counter[str](), Counter[str](), sum(map(len, loads))
    for load in loads:
        for label, contender in contenders.items():
            slowing = (
                host.slowed(CORES[1], host.may_use_real_time()) if spell.slowed else contextlib.nullcontext()
            )
            with host.traced_stalls(CORES if spell is SPELLS[0] else ()) as stalls, slowing:
                start = time.perf_counter() + _LEAD
                in_time = contender(load, start)
            met[label] += len(in_time)
            stalled[label] += sum(
                any(began < start + each.deadline and ended > start + each.due for began, ended in stalls)
                for number, each in enumerate(load)
                if number not in in_time
            )
    for label in contenders:
        share, ratio = f"{met[label]} = {met[label] / total:.2%}", f"{met[ENGINE] / met[label]:.2f}x"
        yield [
            spell.name,
            label,
            share,
            str(total),
            str(stalled[label]) if spell is SPELLS[0] else "-",
            ratio,
        ]


def _when_due(load: Sequence[Arrival], start: float) -> Iterator[tuple[int, str, float]]:
    """Each request's number, stream and deadline. The deadline stands, however late this wakes."""
    for number, arrival in enumerate(load):
        if (delay := start + arrival.due - time.perf_counter()) > 0:
            time.sleep(delay)
        yield number, arrival.stream, start + arrival.deadline


def _engine(
    models: Mapping[str, slicewright.RegisteredModel], load: Sequence[Arrival], start: float
) -> set[int]:
    in_time, futures = set(), []

    def take(number: int, deadline: float, future: Future) -> None:
        if future.exception() is None and time.perf_counter() <= deadline:
            in_time.add(number)

    for number, stream, deadline in _when_due(load, start):
        left = deadline - time.perf_counter()
        futures.append(models[STREAMS[stream].model].submit(IMAGE, deadline_ms=left * 1e3))
        futures[-1].add_done_callback(partial(take, number, deadline))
    wait(futures)
    time.sleep(_LEAD)  # for the last callback
    return in_time


def _threads(
    runs: Mapping[str, Sequence[Run]],
    alone: Mapping[str, float],
    priorities: Priorities,
    real_time: bool,
    load: Sequence[Arrival],
    start: float,
) -> set[int]:
    in_time, queues = set(), {name: SimpleQueue() for name in STREAMS}

    def serve(stream: str, run: Run) -> None:
        _take_rank(priorities.order.index(stream), real_time)
        while request := queues[stream].get():
            number, deadline = request
            if deadline - time.perf_counter() >= priorities.margin * alone[STREAMS[stream].model]:
                run()
                if time.perf_counter() <= deadline:
                    in_time.add(number)

    def deal() -> None:
        try:
            _take_rank(-1, real_time)
            for number, stream, deadline in _when_due(load, start):
                queues[stream].put((number, deadline))
        finally:
            for queue in [*queues.values()] * THREADS_A_STREAM:
                queue.put(None)

    tasks = [partial(serve, stream, run) for stream, own in runs.items() for run in own] + [deal]
    with ThreadPoolExecutor(len(tasks)) as pool:
        for future in [pool.submit(task) for task in tasks]:
            future.result()
    return in_time


def _take_rank(rank: int, real_time: bool) -> None:
    """For this thread. The nice levels are spread as widely as a user without privileges can."""
    if real_time:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(10 - rank))
    else:
        nice = round(19 * max(rank, 0) / (len(STREAMS) - 1))
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), max(nice, os.nice(0)))
