"""Writes the loop nest of a TE extern operation, with explicit vectors and registers.

TE's schedule primitives cannot give a border its own code, keep shared sums in registers or prefetch, and
lowering an unrolled transform through them takes seconds. A nest written here goes to LLVM as it is.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import te, tirx

Index = Any  # a Python int or an int64 expression
Value = Any  # a TIR expression
LINE = 16  # float32 values in a cache line
_UNBOUNDED = 1 << 30  # the declared extent of a flat buffer; nothing checks it


def index(value: Index) -> Value:
    return tirx.const(value, "int64") if isinstance(value, int) else value


def minimum(a: Index, b: Index) -> Index:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.min(index(a), index(b))


def maximum(a: Index, b: Index) -> Index:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.max(index(a), index(b))


def divide(a: Index, b: int) -> tuple[Index, Index]:
    """Quotient and remainder of an index that is not negative."""
    if isinstance(a, int):
        return divmod(a, b)
    return (a, 0) if b == 1 else (tirx.truncdiv(a, index(b)), tirx.truncmod(a, index(b)))


def share(total: int, parts: int, part: Index) -> tuple[Index, Index]:
    """The start and the end of one of `parts` nearly equal ranges that cover `total`."""
    return divide(part * total, parts)[0], divide((part + 1) * total, parts)[0]


def splat(value: Value | float, lanes: int) -> Value:
    scalar = tirx.const(value, "float32") if isinstance(value, int | float) else value
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


def fma(a: Value, b: Value, c: Value) -> Value:
    return tirx.call_llvm_pure_intrin(a.ty.dtype, "llvm.fmuladd", a, b, c)


class Register:
    """A mutable value that LLVM keeps in a register."""

    def __init__(self, nest: "Nest", value: Value) -> None:
        self._nest = nest
        self._buffer = tirx.decl_buffer((1,), value.ty.dtype, "register", scope="local", layout=None)
        nest.emit(tirx.AllocBuffer(self._buffer))
        self.set(value)

    def get(self) -> Value:
        return tirx.BufferLoad(self._buffer, [0])

    def set(self, value: Value) -> None:
        self._nest.emit(tirx.BufferStore(self._buffer, value, [0]))


class Nest:
    """Collects statements. Loops and branches are `with` blocks."""

    def __init__(self, zero: Index = 0) -> None:
        self.zero = zero  # one that LLVM cannot see through: a loop whose extent has it is not unrolled
        self._blocks: list[list[tirx.Stmt]] = [[]]

    def emit(self, statement: tirx.Stmt) -> None:
        self._blocks[-1].append(statement)

    def finish(self) -> tirx.Stmt:
        """Close the innermost block."""
        block = self._blocks.pop() or [tirx.Evaluate(0)]
        return block[0] if len(block) == 1 else tirx.SeqStmt(block)

    def let(self, value: Value) -> Value:
        """Compute `value` here, once."""
        if isinstance(value, int | tirx.Var):
            return value
        variable = tirx.Var("v", value.ty)
        self.emit(tirx.Bind(variable, value))
        return variable

    def register(self, value: Value) -> Register:
        return Register(self, value)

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

    def blocks(
        self, total: int, size: int, start: Index, end: Index, body: Callable[[Index, int], None]
    ) -> None:
        """Write `body(block, its size)` for blocks `start` to `end - 1` of a range cut into blocks of `size`.

        A short last block gets code of its own, so that no loop tests for it.
        """
        whole, rest = divmod(total, size)
        start, end = self.let(start), self.let(end)
        if whole:
            with self.loop(minimum(end, whole) - start) as i:
                body(self.let(start + i), size)
        if rest:
            with self.when(end > whole):
                body(whole, rest)

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = self.finish()
        if not isinstance(condition, bool):
            self.emit(tirx.IfThenElse(condition, body, None))
        elif condition:
            self.emit(body)

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just before, whose condition was an expression."""
        branch = self._blocks[-1].pop()
        self._blocks.append([])
        yield
        body = self.finish()
        self.emit(tirx.IfThenElse(branch.condition, branch.then_case, body))

    def load(self, buffer: tirx.Buffer, offset: Index, lanes: int = 1) -> Value:
        return tirx.BufferLoad(buffer, [_span(offset, lanes)])

    def store(self, buffer: tirx.Buffer, offset: Index, value: Value, lanes: int | None = None) -> None:
        """Store `value`, or only its first `lanes`."""
        width = value.ty.dtype.lanes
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


def define(operands: Sequence[str], body: Body) -> tirx.PrimFunc:
    """A stage's function from `body(nest, operands, temporary, scratch, task)`, given the operands' dtypes.

    The temporary and the scratch are float32 buffers.
    """
    dtypes = [*operands, "float32", "float32"]
    tensors = [te.placeholder((_UNBOUNDED,), dtype, f"buffer{i}") for i, dtype in enumerate(dtypes)]
    buffers = [tirx.decl_buffer(t.shape, t.dtype, t.name, layout=None, data_alignment=1) for t in tensors]
    task = tirx.Var("task", "int64")

    def write(inputs: list[tirx.Buffer], outputs: list[tirx.Buffer]) -> tirx.Stmt:
        nest = Nest(task >> 62)
        body(nest, inputs[:-1], inputs[-1], outputs[0], task)
        nest.emit(tirx.Return(tirx.const(0, "int32")))
        return nest.finish()

    stage = te.extern(
        [tensors[-1].shape], tensors[:-1], write, in_buffers=buffers[:-1], out_buffers=buffers[-1:]
    )
    return _with_pointer_parameters(stage.op, task)


def _with_pointer_parameters(operation: te.ExternOp, task: tirx.Var) -> tirx.PrimFunc:
    buffers = [*operation.input_placeholders, *operation.output_placeholders]
    types = [tvm.ir.PointerType(tvm.ir.PrimType(str(buffer.dtype)), "global") for buffer in buffers]
    pointers = [tirx.Var(f"pointer{i}", pointer) for i, pointer in enumerate(types)]
    declarations = [tirx.DeclBuffer(b, data=p) for b, p in zip(buffers, pointers, strict=True)]
    body = tirx.SeqStmt([*declarations, operation.body])
    return tirx.PrimFunc([*pointers, task], body, tvm.ir.PrimType("int32")).with_attr("tirx.noalias", True)
