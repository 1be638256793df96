"""Writes a CPU kernel's loop nest in TIR, with explicit vectors and registers.

TE's schedule primitives cannot give a border its own code, keep shared sums in registers or prefetch, and
lowering an unrolled transform through them takes seconds. A nest written here goes to LLVM as it is.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tvm
from tvm import tirx

from slicewright.schedules.sizes import Size, greatest, least
from slicewright.schedules.sizes.expressions import expression, size_scope
from slicewright.schedules.statements import Statements, bind_to_pointers
from slicewright.targets.micro_kernels import element_bytes

Index = Any  # a Python int or an int64 expression
Value = Any  # a TIR expression
LINE_BYTES = 64  # of a cache line
LINE = LINE_BYTES // element_bytes("float32")
_UNBOUNDED = 1 << 30  # the declared extent of a flat buffer; nothing checks it


def line_elements(buffer: tirx.Buffer) -> int:
    return LINE_BYTES // element_bytes(str(buffer.dtype))


def index(value: Index) -> Value:
    if isinstance(value, Size):
        return expression(value)
    return tirx.const(value, "int64") if isinstance(value, int) else value


def _is_size(value: Index) -> bool:
    return isinstance(value, int | Size)


def minimum(a: Index, b: Index) -> Index:
    return least(a, b) if _is_size(a) and _is_size(b) else tirx.min(index(a), index(b))


def maximum(a: Index, b: Index) -> Index:
    return greatest(a, b) if _is_size(a) and _is_size(b) else tirx.max(index(a), index(b))


def divide(a: Index, b: int) -> tuple[Index, Index]:
    """Quotient and remainder of an index that is not negative."""
    if _is_size(a):
        return divmod(a, b)
    if isinstance(b, Size):
        # Exact below 2^50, and several times as fast as a 64-bit division. LLVM hoists the reciprocal.
        reciprocal = tirx.const(1, "float64") / index(b).astype("float64")
        quotient = ((a.astype("float64") + tirx.const(0.5, "float64")) * reciprocal).astype("int64")
        return quotient, a - quotient * b
    return (a, 0) if b == 1 else (tirx.truncdiv(a, index(b)), tirx.truncmod(a, index(b)))


def unravel(index: Index, shape: Sequence[int]) -> list[Index]:
    """The coordinates of an `index` that is not negative. The first is not wrapped."""
    coordinates = []
    for extent in reversed(shape[1:]):
        index, remainder = divide(index, extent)
        coordinates.append(remainder)
    return [index, *reversed(coordinates)]


def share(total: int, parts: int, part: Index) -> tuple[Index, Index]:
    """The start and the end of one of `parts` nearly equal ranges that cover `total`."""
    return divide(part * total, parts)[0], divide((part + 1) * total, parts)[0]


def splat(value: Value | float, lanes: int, dtype: str = "float32") -> Value:
    """`value` in every lane. `dtype` is for a Python number."""
    scalar = tirx.const(value, dtype) if isinstance(value, int | float) else value
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


def fma(a: Value, b: Value, c: Value) -> Value:
    return tirx.call_llvm_pure_intrin(a.ty.dtype, "llvm.fmuladd", a, b, c)


class Nest(Statements):
    """Statements with 64-bit indices, vector loads and stores, and prefetches."""

    def __init__(self, zero: Index = 0) -> None:
        super().__init__()
        self.zero = zero  # is 0, but LLVM cannot tell: add it to a loop's extent to prevent unrolling

    @contextmanager
    def loop(self, extent: Index) -> Iterator[Index]:
        if isinstance(extent, int) and extent == 1:
            yield 0
            return
        variable = tirx.Var("i", "int64")
        self._blocks.append([])
        yield variable
        body = self.finish()
        self.emit(tirx.For(variable, index(0), index(extent), tirx.ForKind.SERIAL, body))

    @contextmanager
    def repeat_while(self, condition: Value) -> Iterator[None]:
        """`condition` reads registers, which the body changes."""
        self._blocks.append([])
        yield
        body = self.finish()
        self.emit(tirx.While(condition, body))

    def blocks(
        self, total: int, size: int, start: Index, end: Index, body: Callable[[Index, int], None]
    ) -> None:
        """Write `body(block, its size)` for blocks `start` to `end - 1` of a range cut into blocks of `size`.

        A short last block gets code of its own, so that no loop tests for it. Its size is open if
        `total` is: see `runs` for a body that needs a number.
        """
        whole, rest = divmod(total, size)
        start, end = self.let(start), self.let(end)
        if whole != 0:
            with self.loop(minimum(end, whole) - start) as i:
                body(self.let(start + i), size)
        if rest != 0:
            with self.when(end > whole):
                body(whole, rest)

    def runs(
        self,
        total: int,
        size: int,
        start: Index,
        end: Index,
        body: Callable[[Index, int], None],
        tails: Sequence[int] = (),
    ) -> None:
        """As `blocks`, but writes `body(first position, count)`, and each count is a fixed number.

        What is left of an open `total` is cut into runs of the lengths in `tails`, longest first, then of 1.
        Each length costs code. The default suits a register tile that is seldom the last.
        """
        whole, rest = divmod(total, size)
        if not isinstance(rest, Size):
            self.blocks(total, size, start, end, lambda block, count: body(block * size, count))
            return
        start, end = self.let(start), self.let(end)
        with self.loop(minimum(end, whole) - start) as i:
            body(self.let((start + i) * size), size)
        with self.when(tirx.all(index(start) <= whole, index(end) > whole)):
            first = index(whole * size)
            for count in sorted({*(tails or [-(-size // 3)]), 1}, reverse=True):
                repeats = self.let(divide(index(total) - first, count)[0])
                with self.loop(repeats + self.zero) as i:
                    body(self.let(first + i * count), count)
                first = self.let(first + repeats * count)

    def shifted(self, buffer: tirx.Buffer, offset: Index) -> tirx.Buffer:
        """The same memory from `offset` on."""
        alias = tirx.decl_buffer(buffer.shape, buffer.dtype, "shifted", layout=None, data_alignment=1)
        pointer = tvm.ir.PointerType(tvm.ir.PrimType(str(buffer.dtype)), "global")
        self.emit(
            tirx.DeclBuffer(alias, data=tirx.reinterpret(pointer, tirx.address_of(self.load(buffer, offset))))
        )
        return alias

    def load(self, buffer: tirx.Buffer, offset: Index, lanes: int = 1) -> Value:
        return tirx.BufferLoad(buffer, [_span(offset, lanes)])

    def store(self, buffer: tirx.Buffer, offset: Index, value: Value, lanes: int | None = None) -> None:
        """Store `value`, or only its first `lanes`."""
        width = value.ty.dtype.lanes
        if isinstance(lanes, Size):
            mask = tirx.Ramp(index(0), index(1), width) < tirx.Broadcast(index(lanes), width)
            self.emit(tirx.Evaluate(tirx.op.masked_store(buffer, value, _span(offset, width), mask)))
            return
        if lanes is not None and lanes < width:
            value, width = tirx.Shuffle([value], list(range(lanes))), lanes
        self.emit(tirx.BufferStore(buffer, value, [_span(offset, width)]))

    def prefetch(self, buffer: tirx.Buffer, offset: Index, level: int = 1, write: bool = False) -> None:
        """Ask for a line in cache `level`. The address need not be valid."""
        address = tirx.address_of(self.load(buffer, offset))
        self.emit(tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", address, int(write), 4 - level, 1)))


def _span(offset: Index, lanes: int) -> Value:
    return index(offset) if lanes == 1 else tirx.Ramp(index(offset), index(1), lanes)


Body = Callable[[Nest, Sequence[tirx.Buffer], tirx.Buffer, tirx.Buffer, Value], None]


def define(
    operands: Sequence[str], body: Body, temporary: str = "float32", scratch: str = "float32"
) -> tirx.PrimFunc:
    """A stage's function from `body(nest, operands, temporary, scratch, task)`, given its buffers' types."""
    dtypes, task = [*operands, temporary, scratch], tirx.Var("task", "int64")
    buffers = [
        tirx.decl_buffer((_UNBOUNDED,), dtype, f"buffer{i}", layout=None, data_alignment=1)
        for i, dtype in enumerate(dtypes)
    ]
    nest = Nest(task >> 62)
    sizes = tirx.decl_buffer((_UNBOUNDED,), "int64", "sizes", layout=None, data_alignment=1)
    with size_scope(partial(nest.load, sizes)) as scope:
        body(nest, buffers[:-2], buffers[-2], buffers[-1], task)
    nest.emit(tirx.Return(tirx.const(0, "int32")))
    pointers, statement = bind_to_pointers(buffers, nest.finish(), "pointer")
    last: list[tirx.Var] = []
    if scope.bindings:
        last, statement = bind_to_pointers([sizes], tirx.SeqStmt([*scope.bindings, statement]), "sizes")
    function = tirx.PrimFunc([*pointers, task, *last], statement, tvm.ir.PrimType("int32"))
    return function.with_attr("tirx.noalias", True)
