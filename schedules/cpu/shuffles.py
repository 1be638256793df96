"""Moves values between the lanes of vectors: short loads, transposes and sums across lanes."""

from collections.abc import Callable, Sequence

from tvm import tirx

from slicewright.schedules.cpu.loops import Index, Nest, Value, splat
from slicewright.schedules.operators.functions import dtype_of


def load_first(nest: Nest, buffer: tirx.Buffer, offset: Index, count: int, lanes: int) -> Value:
    """A vector of `count` values and then zeros. Nothing beyond those values is read."""
    if count == lanes:
        return nest.let(nest.load(buffer, offset, lanes))
    both = [nest.load(buffer, offset, count), splat(0.0, lanes)]
    return nest.let(tirx.Shuffle(both, [min(i, count) for i in range(lanes)]))


def transpose(nest: Nest, rows: Sequence[Value], lanes: int) -> list[Value]:
    """The `lanes` columns of up to `lanes` vectors. LLVM drops the work for a column that is not used."""
    values = [*rows, *[splat(0.0, lanes)] * (lanes - len(rows))]
    for span in _spans(lanes):
        for i in range(lanes):
            if not i & span:
                values[i], values[i + span] = _exchange(nest, values[i], values[i + span], span, lanes)
    return values


def sum_lanes(
    nest: Nest, vectors: Sequence[Value], lanes: int, add: Callable[[Value, Value], Value] = tirx.Add
) -> Value:
    """A vector whose lane i is the sum over all lanes of `vectors[i]`, or zero beyond the last."""
    values, zero = list(vectors), splat(0, lanes, dtype_of(vectors[0]))
    for span in reversed(_spans(lanes)):
        pairs = zip(values[::2], [*values[1::2], zero], strict=False)
        values = [nest.let(add(*_exchange(nest, a, b, span, lanes))) for a, b in pairs]
    return values[0]


def _spans(lanes: int) -> list[int]:
    return [lanes >> shift for shift in range(1, lanes.bit_length())]


def _exchange(nest: Nest, a: Value, b: Value, span: int, lanes: int) -> tuple[Value, Value]:
    """Swap the odd groups of `span` lanes in `a` with the even ones in `b`."""
    even = [lanes + i - span if i & span else i for i in range(lanes)]
    return nest.let(tirx.Shuffle([a, b], even)), nest.let(tirx.Shuffle([a, b], [i + span for i in even]))
