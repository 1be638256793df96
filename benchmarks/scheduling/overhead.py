"""What the engine itself costs: on a lone request, and for a decision with many pending."""

import statistics
import time
from collections.abc import Iterator

import numpy as np

import slicewright
from scheduling.models import EACH_CORE, IMAGE, bundle
from slicewright.pipeline.runtime.engine.settings import new_scheduler
from slicewright.pipeline.runtime.engine.simulator import Simulator
from slicewright.pipeline.runtime.loaded import LoadedBundle

POLICIES = ["deadline", "latency", "energy", "round-robin", "fixed", "background"]


def lone_request(pairs: int) -> Iterator[list[str]]:
    yield ["ResNet-18 on", "load().run() ms", "engine ms", "ratio"]
    for targets in (["cpu"], EACH_CORE):
        path = bundle("resnet18", targets)
        direct = slicewright.load(path)
        with slicewright.Engine(targets) as engine:
            model = engine.register(path)
            plain, scheduled = [], []
            for _ in range(pairs // 10):  # in blocks, so that each finds its own buffers in the caches
                plain += [_timed(direct.run, IMAGE) for _ in range(11)][1:]
                scheduled += [_timed(_through, model) for _ in range(11)][1:]
        first, second = statistics.median(plain), statistics.median(scheduled)
        yield [",".join(targets), f"{first * 1e3:.3f}", f"{second * 1e3:.3f}", f"{second / first:.3f}"]


def decisions(pending: int, count: int) -> Iterator[list[str]]:
    """With the three networks' profiles. Jobs take virtual time, so that the queues stay full."""
    names = ["mobilenetv2", "resnet18", "vgg16"]
    profiles = [LoadedBundle(bundle(name, EACH_CORE)).variants[0].profile for name in names]
    yield [f"{pending} pending", "p50 us", "p99 us"]
    for label, policies in [*((policy, [policy]) for policy in POLICIES), ("all six", POLICIES)]:
        simulator = Simulator(new_scheduler(), EACH_CORE, profiles)
        times = _decision_times(
            simulator, [simulator.register(each) for each in profiles], policies, pending, count
        )
        yield [label, *(f"{np.percentile(times, rank) * 1e6:.0f}" for rank in (50, 99))]


def _decision_times(
    simulator: Simulator, models: list, policies: list[str], pending: int, count: int
) -> list[float]:
    scheduler, rng, times = simulator.scheduler, np.random.default_rng(0), []
    decide = scheduler.decide

    def timed_decide(now: float) -> list:
        began = time.perf_counter()
        failures = decide(now)
        times.append(time.perf_counter() - began)
        return failures

    scheduler.decide = timed_decide
    while len(times) < count:
        while sum(len(queue.waiting) for queue in scheduler.queues.values()) < pending:
            policy = policies[rng.integers(len(policies))]
            deadline_ms = rng.uniform(5e3, 2e4) if policy == "deadline" else None
            processor = EACH_CORE[0] if policy == "fixed" else None
            simulator.submit(
                models[rng.integers(len(models))], "model", policy, deadline_ms, False, processor
            )
        simulator.step()
    return times


def _through(model: slicewright.RegisteredModel) -> object:
    return model.submit(IMAGE).result()


def _timed(call, argument) -> float:
    began = time.perf_counter()
    call(argument)
    return time.perf_counter() - began
