"""Profiles made up for the planner, and the cost of a placement worked out the slow and plain way."""

import itertools
from dataclasses import dataclass

import numpy as np

from slicewright.pipeline.planning.profile import (
    FrequencyLevel,
    ModelSummary,
    ProcessorProfile,
    Profile,
    Transfer,
    UnitSummary,
)


def chain(count, size=1000):
    units = [UnitSummary(name=f"layer{i}", inputs=[f"t{i}"], outputs=[f"t{i + 1}"]) for i in range(count)]
    sizes = {f"t{i}": size for i in range(count + 1)}
    return ModelSummary(inputs=["t0"], outputs=[f"t{count}"], tensor_bytes=sizes, units=units)


def level(milliseconds, watts=None, mhz=None):
    seconds = [None if value is None else value / 1e3 for value in milliseconds]
    return FrequencyLevel(mhz=mhz, seconds=seconds, watts=None if watts is None else [watts] * len(seconds))


def processor(name, *levels, **fields):
    return ProcessorProfile(name=name, levels=levels, **fields)


def chain_profile(*processors, **fields):
    return Profile(model=chain(len(processors[0].levels[0].seconds)), processors=processors, **fields)


def random_outline(rng, count):
    """With branches, skips, units of two outputs, inputs read late, and outputs made early."""
    tensors, units = ["x", "y"], []
    for index in range(count):
        reads = {tensors[-1]} if rng.random() < 0.8 else set()
        reads |= set(map(str, rng.choice(tensors[-6:], rng.integers(0, 3))))
        made = [f"t{index}_{k}" for k in range(rng.integers(1, 3))]
        units.append(UnitSummary(name=f"layer{index}", inputs=sorted(reads), outputs=made))
        tensors += made
    outputs = sorted({tensors[-1], str(rng.choice(tensors))})
    sizes = {name: int(rng.integers(0, 1000)) for name in tensors}
    return ModelSummary(inputs=["x", "y"], outputs=outputs, tensor_bytes=sizes, units=units)


def random_profile(rng, count, frequencies):
    """`frequencies` has the number of levels of each processor."""

    def transfer():
        return Transfer(seconds=rng.uniform(0, 5e-4), seconds_per_byte=rng.uniform(0, 1e-6))

    processors = []
    for index, levels in enumerate(frequencies):
        base = rng.uniform(1e-3, 6e-3, count)
        able = rng.random(count) < (1 if index == 0 else 0.8)
        weights = rng.integers(0, 1 << 20, count)
        processors.append(
            ProcessorProfile(
                name=f"p{index}",
                levels=[
                    FrequencyLevel(
                        mhz=500.0 * (step + 1),
                        seconds=np.where(
                            able, base * rng.uniform(0.8, 1.2, count) / (step + 1), None
                        ).tolist(),
                        watts=(rng.uniform(0.5, 2, count) * (step + 1) ** 2).tolist(),
                    )
                    for step in range(levels)
                ],
                current=int(rng.integers(levels)),
                resources=[[], [], ["a"], ["b"], ["a", "b"]][rng.integers(5)],
                memory=[None, "shared"][rng.integers(2)],
                memory_limit=int(weights.sum() * rng.uniform(0.2, 1.1)) if rng.random() < 0.5 else None,
                working_bytes=int(rng.integers(0, 1 << 19)),
                weight_bytes=weights.tolist(),
                upload=transfer(),
                download=transfer(),
                handover=transfer(),
                arrival=transfer(),
                slice_seconds=rng.uniform(0, 3e-4),
                switch_seconds=rng.uniform(0, 1e-3),
            )
        )
    model = random_outline(rng, count)
    return Profile(model=model, processors=processors, idle_watts=rng.uniform(0, 2), call_seconds=1e-4)


@dataclass
class Cost:
    seconds: float
    joules: float
    period: float
    fits: bool

    def of(self, objective):
        return {
            "latency": self.seconds,
            "energy": self.joules,
            "edp": self.seconds * self.joules,
            "throughput": self.period,
        }[objective]


def cost_of(profile, placement):
    """`placement` has a (processor, level) for each unit. Follows the text of docs/planning.md."""
    model = profile.model
    units, size = model.units, model.tensor_bytes
    seconds = [chosen.seconds[index] for index, (_, chosen) in enumerate(placement)]

    def copy(transfer, name):
        return transfer.seconds + transfer.seconds_per_byte * size[name]

    def waiting(first, cut):
        later = {name for unit in units[cut:] for name in unit.inputs}.difference(model.outputs)
        return [name for unit in units[first:cut] for name in unit.outputs if name in later]

    for _, group in itertools.groupby(
        range(len(units)), lambda i: placement[i][0].memory or placement[i][0].name
    ):
        stay, held = list(group), set()
        for index in stay:
            (here, chosen), unit = placement[index], units[index]
            seconds[index] += sum(copy(here.upload, name) for name in set(unit.inputs) - held)
            seconds[index] += sum(copy(here.download, name) for name in unit.outputs if name in model.outputs)
            held.update(unit.inputs, unit.outputs)
            live = sum(size[name] for name in waiting(0, index))
            if index == stay[0]:
                seconds[index] += here.slice_seconds
                if index:
                    seconds[index] += here.arrival.seconds + here.arrival.seconds_per_byte * live
            elif here is not placement[index - 1][0]:
                seconds[index] += here.slice_seconds + here.handover.seconds
                seconds[index] += here.handover.seconds_per_byte * live
            elif chosen is not placement[index - 1][1]:
                seconds[index] += here.switch_seconds
        seconds[stay[-1]] += sum(copy(here.download, name) for name in waiting(stay[0], stay[-1] + 1))

    joules, loads, bytes_held = 0.0, {}, {}
    for index, (here, chosen) in enumerate(placement):
        joules += seconds[index] * chosen.watts[index]
        for resource in here.resources or [here.name]:
            loads[resource] = loads.get(resource, 0.0) + seconds[index]
        bytes_held[here.name] = bytes_held.get(here.name, here.working_bytes) + here.weight_bytes[index]
    total = sum(seconds) + profile.call_seconds
    fits = all(
        here.memory_limit is None or bytes_held[here.name] <= here.memory_limit for here, _ in placement
    )
    return Cost(total, joules + total * profile.idle_watts, max(loads.values()), fits)


def every_cost(profile, any_frequency, pinned=None):
    choices = [
        [
            (here, chosen)
            for here in profile.processors
            for chosen in (here.levels if any_frequency else [here.levels[here.current]])
            if chosen.seconds[index] is not None and (pinned or {}).get(index, here.name) == here.name
        ]
        for index in range(len(profile.model.units))
    ]
    return [cost_of(profile, placement) for placement in itertools.product(*choices)]


def placement_of(profile, plan):
    placement = []
    for part in plan.slices:
        here = profile.processor(part.processor)
        (chosen,) = [one for one in here.levels if one.mhz == part.mhz]
        placement += [(here, chosen)] * (part.end - part.start)
    return placement
