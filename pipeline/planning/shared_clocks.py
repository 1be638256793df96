"""Processors that share a clock and can run at once must have one frequency, in all their slices.

That couples distant units, which the dynamic program cannot see. So it plans without the rule, and where two
processors then clash, it plans again for each way of settling that: branch and bound.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from slicewright.pipeline.planning.costs import Costs, Option
from slicewright.pipeline.planning.goal import Solution

_MOST_CELLS = 400_000  # units times options, over all searches; the stated bound covers what is left untried


def solve_with_shared_clocks(costs: Costs, solve: Callable[[Costs], Solution], tolerance: float) -> Solution:
    best, lower_bound = Solution(None, np.inf, np.inf), np.inf
    searches_left = max(_MOST_CELLS // costs.allowed.size, 4)
    branches = [(costs, 0.0)]  # each with a lower bound on its plans' values
    while branches:
        narrowed, least = branches.pop()
        if best.placement is None or (searches_left > 0 and least * (1 + tolerance) < best.value):
            searches_left -= 1
            found = solve(narrowed)
            least = max(least, found.lower_bound)
            if clash := clashing_options(narrowed, found):
                settled = map(narrowed.only, _settlements(narrowed, *clash))
                branches += [(each, least) for each in settled if each.allowed.any(axis=1).all()]
                continue
            best = found if found.value < best.value else best
        lower_bound = min(lower_bound, least)
    return replace(best, lower_bound=lower_bound)


def clashing_options(costs: Costs, found: Solution) -> tuple[Option, Option] | None:
    used = () if found.placement is None else np.unique(found.placement)
    for one, other in combinations((costs.options[index] for index in used), 2):
        if one.level.mhz != other.level.mhz and one.processor.must_match_clock(other.processor):
            return one, other
    return None


def _settlements(costs: Costs, one: Option, other: Option) -> Iterator[np.ndarray]:
    """The options left if either processor goes unused, or both keep to one frequency. The likeliest last."""
    first, second = costs.on(one.processor.name), costs.on(other.processor.name)
    yield ~first
    yield ~second
    mhz = np.array([option.level.mhz or 0.0 for option in costs.options])
    usable = costs.allowed.any(axis=0)
    asked = max(one.level.mhz or 0.0, other.level.mhz or 0.0)
    for common in sorted(set(mhz[first & usable]) & set(mhz[second & usable]), key=lambda f: -abs(f - asked)):
        yield ~(first | second) | (mhz == common)
