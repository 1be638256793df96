"""Times the planner on a made-up residual network: `python -m benchmarks.planning.speed`."""

import time
from typing import Annotated

import numpy as np
import typer

from slicewright.pipeline.planning.plan import Request
from slicewright.pipeline.planning.planner import make_plan
from slicewright.pipeline.planning.profile import (
    FrequencyLevel,
    ModelSummary,
    ProcessorProfile,
    Profile,
    Transfer,
    UnitSummary,
)

# Name, memory, speed, watts at the top frequency, and the share of units that it supports.
_PROCESSORS = [
    ("cpu@big", "cpu", 1.0, 6.0, 1.0),
    ("cpu@little", "cpu", 0.35, 1.0, 1.0),
    ("gpu", None, 2.5, 14.0, 0.95),
    ("npu", None, 1.8, 4.0, 0.7),
]


def made_up_profile(count: int, frequencies: int) -> Profile:
    """Every third unit also reads the tensor from three units back."""
    rng = np.random.default_rng(0)
    units = [
        UnitSummary(name=f"layer{i}", inputs=[f"t{i}", *[f"t{i - 2}"] * (i % 3 == 2)], outputs=[f"t{i + 1}"])
        for i in range(count)
    ]
    sizes = {f"t{i}": int(rng.integers(1 << 14, 1 << 21)) for i in range(count + 1)}
    work, weights = rng.lognormal(-7.5, 0.8, count), rng.integers(0, 1 << 21, count).tolist()
    processors = []
    for name, memory, speed, watts, share in _PROCESSORS:
        seconds, able = work / speed * rng.lognormal(0, 0.4, count), rng.random(count) < share
        levels = [
            FrequencyLevel(
                mhz=2400 * clock,
                seconds=[
                    float(value) if flag else None for value, flag in zip(seconds / clock, able, strict=True)
                ],
                watts=(watts * clock**2.5 * rng.uniform(0.8, 1.2, count)).tolist(),
            )
            for clock in np.linspace(1, 0.3, frequencies)
        ]
        copy = Transfer(seconds=2e-5, seconds_per_byte=1e-10)
        processors.append(
            ProcessorProfile(
                name=name,
                levels=levels,
                memory=memory,
                weight_bytes=weights,
                upload=copy,
                download=copy,
                handover=Transfer(seconds=5e-5, seconds_per_byte=2e-11),
                slice_seconds=2e-5,
                switch_seconds=3e-4,
            )
        )
    model = ModelSummary(inputs=["t0"], outputs=[f"t{count}"], tensor_bytes=sizes, units=units)
    return Profile(model=model, processors=processors, idle_watts=1.5)


def with_memory_limits(profile: Profile, share: float) -> Profile:
    """Each accelerator holds `share` of the weights."""
    processors = [
        one if one.memory else one.model_copy(update={"memory_limit": int(share * sum(one.weight_bytes))})
        for one in profile.processors
    ]
    return profile.model_copy(update={"processors": processors})


def main(
    units: int = 2000, frequencies: Annotated[int, typer.Option(help="Of each of 4 processors.")] = 8
) -> None:
    profile = made_up_profile(units, frequencies)
    limited = with_memory_limits(profile, 0.15)
    fastest = make_plan(profile, Request(any_frequency=True)).seconds or 0.0
    cases = {
        "latency": (profile, Request()),
        "energy": (profile, Request(objective="energy")),
        "edp": (profile, Request(objective="edp")),
        "energy within a deadline": (profile, Request(objective="energy", deadline_ms=1.3e3 * fastest)),
        "throughput": (profile, Request(objective="throughput")),
        "latency, two memory limits": (limited, Request()),
        "energy, two memory limits": (limited, Request(objective="energy")),
    }
    print("| objective | seconds | proved within |\n|---|---|---|")
    for label, (source, request) in cases.items():
        began = time.perf_counter()
        plan = make_plan(source, request.model_copy(update={"any_frequency": True}))
        gap = "exact" if plan.bound == 1 else f"{(plan.bound or np.inf) - 1:.2%}"
        print(f"| {label} | {time.perf_counter() - began:.2f} | {gap} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
