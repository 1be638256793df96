"""What the engine itself costs: on a lone request, and for a decision with many pending."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from operator import truediv
from queue import SimpleQueue
from unittest import mock

import numpy as np

import slicewright
from scheduling.models import EACH_CORE, IMAGE, Run, bundle
from slicewright.pipeline.runtime.engine.scheduler import Scheduler
from slicewright.pipeline.runtime.engine.settings import new_scheduler
from slicewright.pipeline.runtime.engine.simulator import Simulator
from slicewright.pipeline.runtime.loaded import LoadedBundle

POLICIES = ["deadline", "latency", "energy", "round-robin", "fixed", "background"]
_BLOCK = 3


def lone_request(pairs: int) -> Iterator[list[str]]:
    yield ["ResNet-18 on", "load().run() ms", "engine ms", "ratio"]
    for targets in (["cpu"], EACH_CORE):
        path = bundle("resnet18", targets)
        direct = slicewright.load(path)
        with slicewright.Engine(targets) as engine:
            model = engine.register(path)
            plain, scheduled = [], []
            for _ in range(pairs // _BLOCK):
                plain.append(block_time(lambda direct=direct: direct.run(IMAGE)))
                scheduled.append(block_time(lambda model=model: model.submit(IMAGE).result()))
        ratio = statistics.median(map(truediv, scheduled, plain))  # of neighbours, since machines drift
        times = (f"{statistics.median(each) * 1e3:.2f}" for each in (plain, scheduled))
        yield [",".join(targets), *times, f"{ratio:.3f}"]


def decisions(pending: int, count: int) -> Iterator[list[str]]:
    """By themselves, on a virtual clock; and in a running engine, whose jobs empty the caches in between."""
    yield [f"{pending} pending", "by itself, p50 us", "p99 us", "between jobs, p50 us", "p99 us"]
    bundles = [bundle(name, EACH_CORE) for name in ("mobilenetv2", "resnet18")]
    profiles = [LoadedBundle(path).variants[0].profile for path in bundles]
    with slicewright.Engine(EACH_CORE) as engine:
        models = [engine.register(path) for path in bundles]
        for label, policies in [*((policy, [policy]) for policy in POLICIES), ("all six", POLICIES)]:
            both = (
                _simulated(profiles, policies, pending, 4 * count),
                _live(engine, models, policies, pending, count),
            )
            yield [label, *(f"{np.percentile(times, rank) * 1e6:.0f}" for times in both for rank in (50, 99))]


def _simulated(profiles: list, policies: list[str], pending: int, count: int) -> list[float]:
    simulator, rng = Simulator(new_scheduler(), EACH_CORE, profiles), random.Random(0)
    models = [simulator.register(profile) for profile in profiles]
    with _timing(simulator.scheduler) as times:
        while len(times) < count:
            while sum(len(queue.waiting) for queue in simulator.scheduler.queues.values()) < pending:
                simulator.submit(rng.choice(models), "model", **_terms(rng, policies))
            simulator.step()
    return times


def _live(
    engine: slicewright.Engine, models: list, policies: list[str], pending: int, count: int
) -> list[float]:
    rng, futures, done = random.Random(0), [], SimpleQueue()

    def submit() -> None:
        futures.append(rng.choice(models).submit(IMAGE, **_terms(rng, policies)))
        futures[-1].add_done_callback(done.put)

    for _ in range(pending + 2 * len(EACH_CORE)):  # some are running, and some have just ended
        submit()
    with _timing(engine._scheduler) as times:
        while len(times) < count:
            done.get()
            submit()
    for future in futures:
        future.cancel()
    return times


def _terms(rng: random.Random, policies: list[str]) -> dict:
    policy = rng.choice(policies)
    own = {"deadline": {"deadline_ms": rng.uniform(5e3, 2e4)}, "fixed": {"processor": rng.choice(EACH_CORE)}}
    return {"policy": policy, **own.get(policy, {})}


@contextmanager
def _timing(scheduler: Scheduler) -> Iterator[list[float]]:
    decide, times = scheduler.decide, []

    def timed(now: float) -> list:
        began = time.perf_counter()
        failures = decide(now)
        times.append(time.perf_counter() - began)
        return failures

    with mock.patch.object(scheduler, "decide", timed):
        yield times


def block_time(call: Run) -> float:
    """The median of a few calls, after one that brings this side's buffers into the caches."""
    call()
    times = []
    for _ in range(_BLOCK):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
