"""Lagrange multipliers: the weighted sum that best stands in for a goal with limits or several terms."""

import numpy as np

from slicewright.pipeline.planning.goal import Goal

_LARGEST = 1e4  # of a limit's multiplier, in units of the objective over the limit's ceiling


def best_weights(goal: Goal, totals: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Weights and an offset such that `weights @ cost - offset` is at most the value of any admitted cost.

    They make that lower bound as high as it can be over the placements seen so far, `totals`. The third
    result is that height, which no weights can exceed. Rounding can weaken the bound, but never falsify it.
    """
    terms, limits = len(goal.terms), len(goal.limits)
    values = totals @ goal.terms.T
    scale = values.max(axis=1).min() or 1.0
    excess = totals @ goal.limits.T - goal.ceilings
    spans = np.maximum(np.abs(excess).max(axis=0), 1e-30)

    # The variables are the height, a share for each term, and a multiplier for each limit.
    below_each_placement = np.hstack([np.ones((len(totals), 1)), -values / scale, -excess / spans])
    shares_sum = np.concatenate([[0.0], np.ones(terms), np.zeros(limits)])
    capped = np.eye(1 + terms + limits)[1 + terms :]
    solution = _maximise_first(
        np.vstack([below_each_placement, shares_sum, capped]),
        np.concatenate([np.zeros(len(totals)), [1.0], np.full(limits, _LARGEST)]),
    )
    shares = solution[1 : 1 + terms] / max(solution[1 : 1 + terms].sum(), 1.0)
    multipliers = solution[1 + terms :] * scale / spans
    weights = shares @ goal.terms + multipliers @ goal.limits
    return weights, float(multipliers @ goal.ceilings), float(solution[0] * scale)


def _maximise_first(rows: np.ndarray, ceilings: np.ndarray) -> np.ndarray:
    """The x >= 0 with `rows @ x <= ceilings` and the largest `x[0]`, by the simplex method from x = 0."""
    count, variables = rows.shape
    table = np.hstack([rows, np.eye(count), ceilings[:, None]])
    gains = np.eye(table.shape[1])[0]
    basis = np.arange(variables, variables + count)
    for _ in range(20 * count):
        improving = np.flatnonzero(gains[:-1] > 1e-11)
        if not len(improving):
            break
        column = improving[0]  # Bland's rule, which cannot cycle
        blocking = np.flatnonzero(table[:, column] > 1e-11)
        if not len(blocking):
            break
        row = blocking[np.lexsort((basis[blocking], table[blocking, -1] / table[blocking, column]))[0]]
        pivot = table[row] / table[row, column]
        table -= np.outer(table[:, column], pivot)
        table[row], basis[row] = pivot, column
        gains = gains - gains[column] * pivot
    solution = np.zeros(variables + count)
    solution[basis] = table[:, -1]
    return np.maximum(solution[:variables], 0.0)
