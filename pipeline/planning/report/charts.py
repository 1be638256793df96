"""The geometry of the report's charts. The template turns it into SVG, escaping every name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from slicewright.pipeline.planning.figures import duration, energy, size
from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import ModelSummary

LEFT, WIDTH = 130, 910  # of the plotting area, in a picture 1,050 wide


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    height: float  # as a share of its row's
    tip: str
    processor: str | None = None
    strong: bool = True


@dataclass(frozen=True)
class Row:
    label: str
    scale: str
    height: int
    bars: list[Bar]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    tip: str
    processor: str | None
    rise: float = 0.0  # of its label, to clear the others


@dataclass(frozen=True)
class Scatter:
    front: list[Point]
    marked: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    deadline_x: float | None


def bytes_at_cuts(model: ModelSummary) -> list[int]:
    """By cut, the first being before unit 0: all that exists before it and is needed after it."""
    count = len(model.units)
    made = dict.fromkeys(model.inputs, -1)
    made |= {name: index for index, unit in enumerate(model.units) for name in unit.outputs}
    needed = {name: index for index, unit in enumerate(model.units) for name in unit.inputs}
    needed |= {name: count for name in model.outputs if made.get(name, -1) >= 0}
    changes = [0] * (count + 2)
    for name, last in needed.items():
        changes[made[name] + 1] += model.tensor_bytes[name]
        changes[last + 1] -= model.tensor_bytes[name]
    return list(accumulate(changes))[: count + 1]


def unit_rows(model: ModelSummary, placed: Sequence[str], times: dict[str, list[float | None]]) -> list[Row]:
    """Rows over one axis of units: where each runs, its time on each processor, and the bytes at each cut."""
    step = WIDTH / len(model.units)
    width = step - min(1.0, step / 6)
    names = [unit.name for unit in model.units]
    strip = [
        Bar(LEFT + index * step, width, 1.0, f"{index}: {names[index]} on {processor}", processor)
        for index, processor in enumerate(placed)
    ]
    rows = [Row("Runs on", "", 30, strip)]
    tops = {processor: max(filter(None, seconds), default=0.0) for processor, seconds in times.items()}
    if tops and max(tops.values()) < 12 * min(tops.values()):  # one scale, unless it would flatten a row
        tops = dict.fromkeys(tops, max(tops.values()))
    for processor, seconds in times.items():
        known = {index: value for index, value in enumerate(seconds) if value is not None}
        top = tops[processor]
        bars = [
            Bar(
                LEFT + index * step,
                width,
                value / (top or 1.0),
                f"{index}: {names[index]}, {duration(value)} on {processor}",
                processor,
                placed[index] == processor,
            )
            for index, value in known.items()
        ]
        rows.append(Row(processor, f"0 to {duration(top)}", 64, bars))
    crossing = bytes_at_cuts(model)
    top_bytes = max(crossing) or 1
    cuts = [
        Bar(
            LEFT + cut * step - min(width, 16) / 4,
            min(width, 16) / 2,
            count / top_bytes,
            f"{size(count)} {f'before {names[cut]}' if cut < len(names) else 'of outputs'}",
            strong=0 < cut < len(names) and placed[cut] != placed[cut - 1],
        )
        for cut, count in enumerate(crossing)
    ]
    return [*rows, Row("Bytes at cuts", f"0 to {size(max(crossing))}", 56, cuts)]


def unit_ticks(count: int) -> list[tuple[float, str]]:
    marks = [round(mark) for mark in _round_values(0, count - 1) if mark == round(mark)]
    return [(LEFT + (mark + 0.5) * WIDTH / count, str(mark)) for mark in marks if mark < count]


def scatter(front: Sequence[Plan], marked: dict[str, Plan], deadline_ms: float | None) -> Scatter:
    """Time against energy, in a picture of 1,050 by 360. Plans far behind the front are left off."""
    slowest, dearest = max(_ms(plan) for plan in front), max(_mj(plan) for plan in front)
    near = {
        label: plan
        for number, (label, plan) in enumerate(marked.items())
        if plan.joules is not None
        and (number == 0 or (_ms(plan) <= 3 * slowest and _mj(plan) <= 3 * dearest))
    }
    shown = [*front, *near.values()]
    times = _round_values(0.95 * min(map(_ms, shown)), 1.05 * max(map(_ms, shown)))
    energies = _round_values(0.95 * min(map(_mj, shown)), 1.05 * max(map(_mj, shown)))

    def across(ms: float) -> float:
        return LEFT + (WIDTH - 90) * (ms - times[0]) / (times[-1] - times[0])

    def down(mj: float) -> float:
        return 320 - 300 * (mj - energies[0]) / (energies[-1] - energies[0])

    def point(label: str, plan: Plan) -> Point:
        used = dict.fromkeys(
            part.processor + (f" at {part.mhz:g} MHz" if part.mhz else "") for part in plan.slices
        )
        tip = f"{duration(plan.seconds)}, {energy(plan.joules)}: {', '.join(used)}"
        processors = {part.processor for part in plan.slices}
        return Point(
            across(_ms(plan)), down(_mj(plan)), label, tip, min(processors) if len(processors) == 1 else None
        )

    points = _with_labels_clear([point(label, plan) for label, plan in near.items()])
    in_view = deadline_ms is not None and times[0] <= deadline_ms <= times[-1]
    return Scatter(
        front=[point("", plan) for plan in front],
        marked=points,
        x_ticks=[(across(ms), f"{ms:g} ms") for ms in times],
        y_ticks=[(down(mj), f"{mj:g} mJ") for mj in energies],
        deadline_x=across(deadline_ms or 0.0) if in_view else None,
    )


def _with_labels_clear(marks: Sequence[Point]) -> list[Point]:
    """Each label stands to the right of its point, as near as the other labels and points let it."""
    points: list[Point] = []
    for new in marks:
        taken = [other.y - other.rise for other in points if abs(new.x - other.x) < 170]
        taken += [other.y + 4 for other in marks if 6 < other.x - new.x < 20 + 8 * len(new.label)]
        rises = (rise for step in range(2 * len(marks)) for rise in (9 + 16 * step, -17 - 16 * step))
        rise = next(rise for rise in rises if all(abs(new.y - rise - y) >= 14 for y in taken))
        points.append(replace(new, rise=rise))
    return points


def _round_values(low: float, high: float) -> list[float]:
    """Steps of 1, 2 or 5 times a power of ten, from at most `low` to at least `high`."""
    rough = (high - low) / 8 or 1.0
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= rough)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _ms(plan: Plan) -> float:
    return (plan.seconds or 0.0) * 1e3


def _mj(plan: Plan) -> float:
    return (plan.joules or 0.0) * 1e3
