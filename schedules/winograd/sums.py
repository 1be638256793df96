"""Turns a constant matrix into straight-line sums that share work. No TVM is imported here.

Interpolation points come in pairs p and -p. Two rows of an input or filter transform are then E + O and
E - O, and two columns of an output transform only ever appear as their sum or their difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Terms = tuple[tuple[float, int], ...]  # (coefficient, value number), a coefficient of 1 first if there is one


@dataclass(frozen=True)
class Sums:
    """Values are numbered: the inputs, then the steps."""

    inputs: int
    steps: tuple[Terms, ...]
    outputs: tuple[int, ...]

    def evaluate(self, inputs: Sequence[T], add_up: Callable[[list[tuple[float, T]]], T]) -> list[T]:
        values = list(inputs)
        for terms in self.steps:
            values.append(add_up([(coefficient, values[number]) for coefficient, number in terms]))
        return [values[number] for number in self.outputs]

    @property
    def operations(self) -> int:
        """Adds, multiplies and fused multiply-adds."""
        return sum(len(terms) - (terms[0][0] == 1) for terms in self.steps if terms)

    @property
    def live(self) -> int:
        """The most values alive at once, when each output is stored as soon as it is made."""
        last_use = {number: step for step, terms in enumerate(self.steps) for _, number in terms}
        return max(
            1 + sum(end >= step for number, end in last_use.items() if number < self.inputs + step)
            for step in range(len(self.steps))
        )


def shared_sums(matrix: np.ndarray) -> Sums:
    """A program for `matrix @ inputs`."""
    return _shared_sums(tuple(map(tuple, matrix.tolist())))


@cache
def _shared_sums(rows: tuple[tuple[float, ...], ...]) -> Sums:
    return min(_by_rows(np.array(rows)), _by_columns(np.array(rows)), key=lambda sums: sums.operations)


class _Writer:
    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.steps: list[Terms] = []

    def add(self, coefficients: Sequence[float] | np.ndarray, numbers: Sequence[int]) -> int:
        terms = [(float(c), number) for c, number in zip(coefficients, numbers, strict=True) if c]
        self.steps.append(tuple(sorted(terms, key=lambda term: term[0] != 1)))
        return self.inputs + len(self.steps) - 1


def _mirrored(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the two differ in some of their signs, and in nothing else."""
    return bool(
        np.allclose(np.abs(a), np.abs(b), rtol=1e-12, atol=0) and (a * b > 0).any() and (a * b < 0).any()
    )


def _by_rows(matrix: np.ndarray) -> Sums:
    inputs = range(matrix.shape[1])
    writer, outputs = _Writer(len(inputs)), list[int]()
    while len(outputs) < len(matrix):
        row, *rest = matrix[len(outputs) :]
        if rest and _mirrored(row, rest[0]):
            even, odd = row * (row * rest[0] > 0), row * (row * rest[0] < 0)
            scale = odd[np.flatnonzero(odd)[-1]]
            halves = writer.add(even, inputs), writer.add(odd / scale, inputs)
            outputs += [writer.add((1, scale), halves), writer.add((1, -scale), halves)]
        else:
            outputs.append(writer.add(row, inputs))
    return Sums(len(inputs), tuple(writer.steps), tuple(outputs))


def _by_columns(matrix: np.ndarray) -> Sums:
    writer, numbers = _Writer(matrix.shape[1]), list(range(matrix.shape[1]))
    for i in range(matrix.shape[1] - 1):
        left, right = matrix[:, i].copy(), matrix[:, i + 1].copy()
        if _mirrored(left, right):
            numbers[i : i + 2] = writer.add((1, 1), (i, i + 1)), writer.add((1, -1), (i, i + 1))
            matrix[:, i], matrix[:, i + 1] = left * (left * right > 0), left * (left * right < 0)
    outputs = tuple(writer.add(row, numbers) for row in matrix)
    return Sums(writer.inputs, tuple(writer.steps), outputs)
