"""A forward pass over partial placements (labels), for goals that are no plain sum.

Each run of the dynamic program gives the least weighted cost from any state to the end, and so a lower bound
on every way of finishing a label. A label is dropped if its bound shows that it must break a limit or cannot
beat the best placement known. If too many are left, those with the highest bounds are dropped too, and the
least of their bounds says how good a placement may have been missed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slicewright.pipeline.planning.cheapest import Cheapest
from slicewright.pipeline.planning.costs import TIME, Costs
from slicewright.pipeline.planning.goal import ROUNDING, Goal, Solution


class LowerBound(NamedTuple):
    """An admitted placement's weighted cost, less `offset`, is at most its value (or 0, for a limit)."""

    run: Cheapest
    offset: float


class Labels(NamedTuple):
    totals: np.ndarray
    options: np.ndarray  # of the last unit
    rows: np.ndarray


def search_labels(
    costs: Costs,
    goal: Goal,
    lower_bounds: Sequence[LowerBound],
    limits: Sequence[LowerBound],
    to_beat: float,
    width: int,
) -> Solution:
    """The best placement with a value below `to_beat`. Its lower bound is at most `to_beat`."""
    every = [*lower_bounds, *limits]
    weights = np.array([lower_bound.run.weights for lower_bound in every])
    slack = [lower_bound.offset * (1 + ROUNDING) for lower_bound in limits]
    offsets = np.array([*(lower_bound.offset for lower_bound in lower_bounds), *slack])
    remaining = np.stack([lower_bound.run.remaining.ravel() for lower_bound in every]) - offsets[:, None]
    options = len(costs.options)

    lost, history = to_beat, []
    labels = _first(costs)
    for unit in range(costs.count):
        if unit:
            labels = _extend(costs, labels, unit)
        least = weights @ labels.totals.T + remaining.take(labels.rows * options + labels.options, axis=1)
        lower_bound = least[: len(lower_bounds)].max(axis=0)
        viable = costs.allowed[unit, labels.options] & (lower_bound < to_beat * (1 - ROUNDING))
        kept = np.flatnonzero(viable & (least[len(lower_bounds) :] <= 0).all(axis=0))
        if len(kept) > width:
            # Many labels can have the same highest bound, so the mean of their bounds breaks the tie.
            rank = lower_bound[kept] + 1e-4 * least[: len(lower_bounds), kept].mean(axis=0)
            ranked = kept[np.argpartition(rank, width)]
            kept, lost = ranked[:width], min(lost, lower_bound[ranked[width:]].min())
        if not len(kept):
            return Solution(None, np.inf, lost)
        labels = Labels(*(array[kept] for array in labels))
        history.append(kept)

    values = (labels.totals @ goal.terms.T).max(axis=1)
    for label in np.lexsort((labels.totals[:, TIME], values)):
        placement = _trace(history, label, options)
        total = costs.total(placement)
        if goal.admits(total):
            return Solution(placement, goal.value(total), min(lost, goal.value(total)))
    return Solution(None, np.inf, lost)


def _first(costs: Costs) -> Labels:
    totals = costs.start + costs.arriving[0, :, None] * costs.per_second[0] + costs.held[0]
    return Labels(totals, np.arange(len(totals)), np.full(len(totals), costs.crossings.first_row[2] - 1))


def _extend(costs: Costs, labels: Labels, unit: int) -> Labels:
    """Label `i` with option `o` becomes label `i * options + o`."""
    stays = costs.same_memory[labels.options]
    staying = costs.staying[labels.rows] + costs.change(unit)[labels.options]
    seconds = np.where(stays, staying, costs.arriving[unit])
    leaving = costs.leaving[labels.rows, labels.options, None] * costs.per_second[unit - 1, labels.options]
    totals = np.where(stays[..., None], labels.totals[:, None], (labels.totals + leaving)[:, None])
    totals += seconds[..., None] * costs.per_second[unit] + costs.held[unit]
    fresh_row = costs.crossings.first_row[unit + 2] - 1
    rows = np.where(stays, costs.crossings.next_row[labels.rows, None], fresh_row)
    options = np.tile(np.arange(len(costs.options)), len(stays))
    return Labels(totals.reshape(len(options), -1), options, rows.ravel())


def _trace(history: list[np.ndarray], label: int, options: int) -> np.ndarray:
    placement = np.empty(len(history), np.intp)
    for unit in reversed(range(len(history))):
        label, placement[unit] = divmod(history[unit][label], options)
    return placement
