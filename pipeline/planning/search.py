"""Reaches a goal with runs of the dynamic program and, where those leave a gap, a search over labels."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from slicewright.pipeline.planning.cheapest import cheapest
from slicewright.pipeline.planning.costs import ENERGY, TIME, Costs
from slicewright.pipeline.planning.goal import ROUNDING, Effort, Goal, Solution
from slicewright.pipeline.planning.labels import LowerBound, search_labels
from slicewright.pipeline.planning.multipliers import best_weights


def minimise(costs: Costs, goal: Goal, effort: Effort) -> Solution:
    best = Solution(None, np.inf, 0.0)

    def proved() -> bool:
        return best.value <= best.lower_bound * (1 + effort.tolerance)

    def solve_weighted(weights: np.ndarray, offset: float, is_limit: bool = False) -> LowerBound:
        nonlocal best
        run = cheapest(costs, weights)
        if goal.admits(run.total) and goal.value(run.total) < best.value:
            best = replace(best, placement=run.placement, value=goal.value(run.total))
        least = float(weights @ run.total)
        if not is_limit:
            best = replace(best, lower_bound=max(best.lower_bound, least - offset))
        elif least > offset * (1 + ROUNDING):
            best = replace(best, lower_bound=np.inf)
        return LowerBound(run, offset)

    lower_bounds = [solve_weighted(goal.terms.mean(axis=0), 0.0)]
    if proved():
        return best
    if len(goal.terms) > 1:
        lower_bounds += [solve_weighted(term, 0.0) for term in goal.terms]
    limits = [
        solve_weighted(limit, ceiling, True)
        for limit, ceiling in zip(goal.limits, goal.ceilings, strict=True)
    ]

    for _ in range(effort.rounds):
        if proved():
            return best
        weights, offset, height = best_weights(
            goal, np.array([lower_bound.run.total for lower_bound in lower_bounds + limits])
        )
        if height <= best.lower_bound * (1 + effort.tolerance / 2):
            break
        lower_bounds.append(solve_weighted(weights, offset))

    for width in effort.widths:
        if proved():
            break
        found = search_labels(costs, goal, lower_bounds, limits, best.value, width)
        best = replace(
            found if found.value < best.value else best, lower_bound=max(best.lower_bound, found.lower_bound)
        )
    return best


def minimise_product(costs: Costs, limits: Goal, effort: Effort) -> Solution:
    """Least energy times time, within the limits of `limits`.

    The least product lies on the convex hull of the (time, energy) points, so weighted sums reach it. Each
    sum's lower bound is a line that all points lie above; the next sum aims at the lowest corner left.
    """
    best = Solution(None, np.inf, 0.0)
    lines: list[tuple[float, float, float]] = []
    aims = [(1.0, 0.0), (0.0, 1.0)]
    for _ in range(2 + effort.rounds):
        per_second, per_joule = aims.pop(0)
        weights = per_second * costs.part(TIME) + per_joule * costs.part(ENERGY)
        found = minimise(costs, replace(limits, terms=weights[None]), effort)
        if found.placement is None:
            return best if lines else found
        total = costs.total(found.placement)
        if total[TIME] * total[ENERGY] < best.value:
            best = replace(best, placement=found.placement, value=float(total[TIME] * total[ENERGY]))
        lines.append((per_second, per_joule, found.lower_bound))
        if not aims:
            seconds, joules = _lowest_corner(np.array(lines))
            best = replace(best, lower_bound=min(seconds * joules, best.value))
            repeated = any(np.isclose(a * seconds, b * joules, rtol=1e-7, atol=0) for a, b, _ in lines)
            if repeated or best.value <= best.lower_bound * (1 + effort.tolerance):
                break
            aims.append((joules, seconds))
    return best


def _lowest_corner(lines: np.ndarray) -> tuple[float, float]:
    """Of the region where `a * time + b * energy >= c` for all lines; the first two bound each alone."""
    corners = []
    for (a1, b1, c1), (a2, b2, c2) in combinations(lines, 2):
        if determinant := a1 * b2 - a2 * b1:
            corner = np.array([c1 * b2 - c2 * b1, a1 * c2 - a2 * c1]) / determinant
            if (lines[:, :2] @ corner >= lines[:, 2] * (1 - ROUNDING)).all():
                corners.append(corner)
    seconds, joules = min(corners, key=np.prod)
    return float(seconds), float(joules)
