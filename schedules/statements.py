"""Collects TIR statements for a hand-written kernel. CPU nests and GPU blocks each add their own loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import tirx

from slicewright.schedules.sizes import Size

Value = Any  # a TIR expression


class Register:
    """A mutable value that the compiler keeps in a register."""

    def __init__(self, statements: "Statements", value: Value) -> None:
        self._statements = statements
        self._buffer = tirx.decl_buffer((1,), value.ty.dtype, "register", scope="local", layout=None)
        statements.emit(tirx.AllocBuffer(self._buffer))
        self.set(value)

    def get(self) -> Value:
        return tirx.BufferLoad(self._buffer, [0])

    def set(self, value: Value) -> None:
        self._statements.emit(tirx.BufferStore(self._buffer, value, [0]))


class Statements:
    """Loops and branches are `with` blocks."""

    def __init__(self) -> None:
        self._blocks: list[list[tirx.Stmt]] = [[]]

    def emit(self, statement: tirx.Stmt) -> None:
        self._blocks[-1].append(statement)

    def finish(self) -> tirx.Stmt:
        """Close the innermost block."""
        block = self._blocks.pop() or [tirx.Evaluate(0)]
        return block[0] if len(block) == 1 else tirx.SeqStmt(block)

    def let(self, value: Value) -> Value:
        """Compute `value` here, once."""
        if isinstance(value, int | Size | tirx.Var):
            return value
        variable = tirx.Var("v", value.ty)
        self.emit(tirx.Bind(variable, value))
        return variable

    def register(self, value: Value) -> Register:
        return Register(self, value)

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


def bind_to_pointers(
    buffers: Sequence[tirx.Buffer], body: tirx.Stmt, prefix: str
) -> tuple[list[tirx.Var], tirx.Stmt]:
    """A plain pointer parameter for each buffer, and `body` with the buffers declared on them."""
    types = [tvm.ir.PointerType(tvm.ir.PrimType(str(buffer.dtype)), "global") for buffer in buffers]
    pointers = [tirx.Var(f"{prefix}{i}", pointer) for i, pointer in enumerate(types)]
    declarations = [tirx.DeclBuffer(b, data=p) for b, p in zip(buffers, pointers, strict=True)]
    return pointers, tirx.SeqStmt([*declarations, body])
