"""Formulas of open sizes against the same arithmetic on numbers."""

import itertools
import operator
import pickle
import random

import pytest

from slicewright.schedules.sizes import (
    Condition,
    Undecided,
    at_sizes,
    exact_quotient,
    greatest,
    indicator,
    least,
    new_symbol,
    surely,
    typical,
)
from slicewright.schedules.workloads import TensorType, View

N, M = new_symbol(0, typical=3, high=9), new_symbol(1, typical=8, low=2, high=12)
REQUESTS = list(itertools.product(range(10), range(2, 13)))


def random_formula(rng, depth):
    """A function that computes alike on symbols and on numbers."""
    if depth == 0:
        choice, number = rng.randrange(3), rng.randint(-4, 9)
        return lambda *sizes: (*sizes, number)[choice]
    a, b, divisor = random_formula(rng, depth - 1), random_formula(rng, depth - 1), rng.randint(1, 6)
    function = rng.choice(
        [
            *(operator.add, operator.sub, operator.mul, least, greatest),
            lambda x, _: x // divisor,
            lambda x, y: (x + y) // divisor,
            lambda x, _: x % divisor,
            lambda x, y: x // greatest(y, 1),
            lambda x, y: indicator(x < y),
        ]
    )
    return lambda *sizes: function(a(*sizes), b(*sizes))


def test_simplifying_keeps_values_and_decides_only_what_always_holds():
    rng = random.Random(0)
    for _ in range(150):
        formula = random_formula(rng, rng.randint(1, 3))
        size, values = formula(N, M), [formula(*request) for request in REQUESTS]
        assert [at_sizes(size, request) for request in REQUESTS[::3]] == values[::3]
        for bound in (min(values), min(values) + 1, max(values), max(values) + 1):
            if not isinstance(verdict := size >= bound, Condition):
                assert {value >= bound for value in values} == {verdict}


def test_equal_sizes_are_one_formula():
    def strided(extent):
        return (extent + 2 - 3) // 2 + 1

    h = new_symbol(0, 224)
    assert strided(strided(h)) == -(-h // 4) == (h + 3) // 4
    assert (N + M) * 12 * N // (4 * N) == exact_quotient((N + M) * (N - 1) * 3, N - 1) == 3 * M + 3 * N
    assert type(N - N) is int and N * 6 % 3 == 0 and exact_quotient(N + 1, M) is None
    assert pickle.loads(pickle.dumps(N // 2)) == N // 2


def test_comparisons_never_guess():
    assert surely((M - 1) // 2 * 2 + 1 <= M) and surely(N * M >= N) and least(N, 9) == N
    for use in (lambda: bool(N > 1), lambda: bool(N), lambda: range(N), lambda: min(N, M), lambda: float(N)):
        with pytest.raises(Undecided):
            use()


def test_typical_and_actual_values_of_a_view():
    view = View.dense(TensorType((N, 4, M)))
    assert typical(view) == View((3, 4, 8), (32, 8, 1))
    assert at_sizes(view, [0, 5]) == View((0, 4, 5), (20, 5, 1))
