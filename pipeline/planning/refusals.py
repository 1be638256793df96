"""Why a request is impossible, and the nearest one that is not."""

import math
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from slicewright.pipeline.planning.costs import Costs, Option
from slicewright.pipeline.planning.goal import Effort, Goal
from slicewright.pipeline.planning.plan import Plan, Request
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.request import ImpossibleRequest
from slicewright.pipeline.planning.search import minimise

_MIB = 1 << 20


def check_placeable(profile: Profile, options: Sequence[Option], pinned: Mapping[int, str]) -> None:
    unmeasured = [processor.name for processor in profile.processors if not processor.levels]
    advice = "Run `slicewright profile` on a machine that has"
    for index, unit in enumerate(profile.model.units):
        if index not in pinned and any(option.level.seconds[index] is not None for option in options):
            continue
        able = dict.fromkeys(o.processor.name for o in options if o.level.seconds[index] is not None)
        if not able:
            fix = (
                f"{advice} {' or '.join(unmeasured)}" if unmeasured else "Compile with ort among the targets"
            )
            raise ImpossibleRequest(f"No processor that was measured can run {unit.name!r}. {fix}.")
        if pinned[index] in unmeasured:
            raise ImpossibleRequest(
                f"{unit.name!r} is pinned to {pinned[index]}, which was not measured. {advice} it, "
                f"or pin it to {' or '.join(able)}."
            )
        if pinned[index] not in able:
            raise pin_refusal(unit.name, pinned[index], list(able))


def pin_refusal(unit: str, pinned: str, able: Sequence[str]) -> ImpossibleRequest:
    return ImpossibleRequest(
        f"{unit!r} is pinned to {pinned}, which cannot run it. "
        f"Add --pin {shlex.quote(f'{unit}={able[0]}')} after the other pins."
    )


def power_refusal(names: Sequence[str]) -> ImpossibleRequest:
    return ImpossibleRequest(
        f"Planning for energy needs the power of {' or '.join(names)}: no meter could be read and none is "
        f"declared. {power_advice(names[0])}, or use --objective latency."
    )


def power_advice(name: str) -> str:
    return (
        f"Give `compile` or `profile` a --platform file with `watts` or a `meter` under "
        f'[processors."{name}"] (`slicewright targets` lists the meters)'
    )


def deadline_refusal(
    request: Request, fastest: Plan, any_frequency: Plan, lower_bound: float
) -> ImpossibleRequest:
    nearest, with_clocks = (round_up((plan.seconds or 0.0) * 1e3) for plan in (fastest, any_frequency))
    pins = " with these pins" if request.pins else ""
    message = (
        f"{_none(lower_bound)} meets a deadline of {request.deadline_ms:g} ms{pins}. "
        f"The nearest possible is --deadline-ms {nearest:g}"
    )
    if with_clocks < nearest:
        message += f", or {with_clocks:g} at other frequencies (`slicewright plan --any-frequency`)"
    return ImpossibleRequest(f"{message}.")


def clock_refusal(one: Option, other: Option) -> ImpossibleRequest:
    return ImpossibleRequest(
        f"{one.processor.name} and {other.processor.name} share a clock, and no plan gives them the same "
        "frequency. Declare the same `frequencies_mhz` for both, or use only one of them."
    )


def memory_refusal(costs: Costs, unlimited: Costs, effort: Effort, lower_bound: float) -> ImpossibleRequest:
    """Names the limits of the placement that exceeds them by the smallest factor."""
    if not costs.allowed.any(axis=1).all():
        costs = unlimited
    parts = [part for part, p in costs.limited.items() if costs.allowed[:, costs.on(p.name)].any()]
    terms = np.array([costs.part(part) / max(costs.limited[part].memory_limit or 0, 1) for part in parts])
    placement = minimise(costs, Goal(terms, terms[:0], np.zeros(0)), effort).placement
    assert placement is not None
    total, used = costs.total(placement), {costs.options[option].processor.name for option in placement}
    needs = [
        f"memory_mib = {round_up(total[part] / _MIB):g} for {processor.name}, in place of "
        f"{(processor.memory_limit or 0) / _MIB:g}"
        for part, processor in costs.limited.items()
        if processor.name in used and total[part] > (processor.memory_limit or 0)
    ]
    return ImpossibleRequest(
        f"{_none(lower_bound)} fits the memory limits, which cover a processor's weights and working memory. "
        f"The nearest possible has {', and '.join(needs) or 'every processor nearly full'}."
    )


def round_up(value: float) -> float:
    """To four digits, so that the figure can be typed back as it is printed."""
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 3)
    return float(f"{math.ceil(value / step) * step:.4g}")


def _none(lower_bound: float) -> str:
    return "No plan" if math.isinf(lower_bound) else "No plan was found that"
