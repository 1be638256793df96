"""Keeps `pmaddubsw` exact. It adds two products of bytes, and saturates their sum to 16 bits.

The weights are known when compiling. So each two neighbouring inputs have a limit on their sum, up to which
no filter of a panel saturates. A register tile compares its inputs with the limits, a vector at a time. In
the few steps where one is passed, it multiplies the even and the odd bytes separately.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.integer.instructions import multiply_bytes, seen_as
from slicewright.schedules.cpu.loops import Index, Nest, Value, index, splat
from slicewright.schedules.cpu.product import Accumulators
from slicewright.schedules.operators.functions import lanes_of

NO_LIMIT = 2 * 255
_EVEN_BYTES = 0x00FF00FF
_USUAL_EXCESS = 160  # two inputs together seldom lie further above their zero points
_MOST_AT_RISK = 0.3  # the share of doubled steps at which 16-bit operands are as fast


def limits(panel: np.ndarray) -> np.ndarray:
    """For each two rows of a matrix of weights with one filter a column."""
    first, second = panel[0::2].astype(np.int16), panel[1::2].astype(np.int16)
    rows, columns = np.nonzero(np.abs(first + second) > 128)
    pairs = np.abs([first[rows, columns], second[rows, columns]]).astype(np.int32)
    # The worst case is 255 for the larger weight, and the rest of the sum for the smaller.
    bounds = 255 + (np.iinfo(np.int16).max - 255 * pairs.max(axis=0)) // pairs.min(axis=0)
    found = np.full(len(first), NO_LIMIT, np.int32)
    np.minimum.at(found, rows, bounds)
    return found.astype(np.int16)


def often_passed(filters: np.ndarray, zero: int) -> bool:
    """An estimate, for inputs whose zero point is `zero` as an unsigned byte."""
    panel = np.moveaxis(filters[:64], (0, 1), (-1, -2)).reshape(-1, len(filters[:64]))
    steps = limits(np.pad(panel, [(0, -len(panel) % 4), (0, 0)])).reshape(-1, 2).min(axis=1)
    return bool(np.mean(steps < min(2 * zero + _USUAL_EXCESS, NO_LIMIT)) > _MOST_AT_RISK)


def excess(nest: Nest, rows: Sequence[Value], allowed: Value) -> Value:
    """A word for each step, which is 0 unless the bytes of one of the `rows` pass their limits there."""
    allowed, ones = nest.let(seen_as(allowed, "int16")), splat(1, lanes_of(rows[0]), "int8")
    largest = reduce(tirx.max, (multiply_bytes(row, ones) for row in rows), allowed)
    return nest.let(seen_as(largest ^ allowed, "int32"))


def any_bits(words: Value) -> Value:
    return tirx.call_llvm_pure_intrin("int32", "llvm.vector.reduce.or", words)


def add_products_apart(
    nest: Nest,
    tile: Accumulators,
    depth: int,
    scalar: Callable[[int, Index], Value],
    vector: Callable[[Index, int], Value],
    excess: Value,
) -> None:
    """As `tile.add_products`, but a step with an `excess` takes the even bytes, and an extra step the odd."""
    lanes = lanes_of(excess)
    zero, bits = splat(0, lanes, "int32"), splat(1, lanes, "int32") << tirx.Ramp(0, 1, lanes)
    marks = nest.let(any_bits(tirx.Select(tirx.NE(excess, zero), bits, zero)))
    left = nest.register(marks)
    with nest.loop(tirx.call_llvm_pure_intrin("int32", "llvm.ctpop", marks).astype("int64") + depth) as i:
        extra, waiting = i >= depth, nest.let(left.get())
        lowest = tirx.call_llvm_pure_intrin("int32", "llvm.cttz", waiting, tirx.const(False, "bool"))
        k = nest.let(tirx.Select(extra, lowest.astype("int64"), index(i)))
        left.set(tirx.Select(extra, waiting & (waiting - 1), waiting))
        marked = tirx.NE((marks >> k.astype("int32")) & 1, 0)
        mask = nest.let(splat(tirx.Select(extra, ~_EVEN_BYTES, tirx.Select(marked, _EVEN_BYTES, -1)), lanes))
        tile.add_products(1, lambda row, _: scalar(row, k), lambda _, column: vector(k, column) & mask, 1)
