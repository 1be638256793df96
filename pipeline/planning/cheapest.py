"""The dynamic program: the placement of least cost, for any weighted sum of the parts of a cost."""

from dataclasses import dataclass

import numpy as np

from slicewright.pipeline.planning.costs import Costs


@dataclass(frozen=True)
class Cheapest:
    weights: np.ndarray
    placement: np.ndarray
    total: np.ndarray
    remaining: np.ndarray  # by row and by the option of the unit before: the least weighted cost of the rest


def cheapest(costs: Costs, weights: np.ndarray) -> Cheapest:
    """Exact. Every unit must have an option that is allowed."""
    first_row, next_row = costs.crossings.first_row, costs.crossings.next_row
    price = costs.per_second @ weights
    fixed = np.where(costs.allowed, costs.held @ weights, np.inf)
    arriving = costs.arriving * price + fixed
    within = np.where(costs.same_memory, 0.0, np.inf)
    across = np.where(costs.same_memory, np.inf, 0.0)
    remaining = np.zeros((first_row[-1], len(costs.options)))

    def stay(unit: int, rows: slice | int) -> np.ndarray:
        return costs.staying[rows] * price[unit] + fixed[unit] + remaining[next_row[rows]]

    def arrive(unit: int) -> np.ndarray:
        return arriving[unit] + remaining[first_row[unit + 2] - 1]

    for unit in range(costs.count - 1, 0, -1):
        rows = slice(first_row[unit], first_row[unit + 1])
        staying = (stay(unit, rows)[:, None] + (costs.change(unit) * price[unit] + within)).min(axis=2)
        moving = costs.leaving[rows] * price[unit - 1] + (arrive(unit) + across).min(axis=1)
        np.minimum(staying, moving, out=remaining[rows])

    placement = np.empty(costs.count, np.intp)
    placement[0] = option = int(arrive(0).argmin())
    row = first_row[2] - 1
    for unit in range(1, costs.count):
        same_memory = costs.same_memory[option]
        staying = stay(unit, row) + costs.change(unit)[option] * price[unit]
        moving = costs.leaving[row, option] * price[unit - 1, option] + arrive(unit)
        ahead = np.where(same_memory, staying, moving)
        best = int(ahead.argmin())
        if ahead[best] < ahead[option]:  # a tie makes no new slice
            option = best
        placement[unit] = option
        row = next_row[row] if same_memory[option] else first_row[unit + 2] - 1
    return Cheapest(weights, placement, costs.total(placement), remaining)
