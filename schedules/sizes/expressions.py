"""Open sizes in TIR. Each is a variable, which the function computes on entry from the request's sizes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from tvm import tirx

from slicewright.schedules.sizes.algebra import EXPRESSION, Atom, Size, Symbol, of_atom, surely

Value = Any  # a TIR expression


class SizeScope:
    """The sizes that one function uses. `read` gives the int64 value of the symbol with a number."""

    def __init__(self, read: Callable[[int], Value]) -> None:
        self._read = read
        self._variables: dict[Size, tirx.Var] = {}
        self.bindings: list[tirx.Stmt] = []  # to put before the function's body; none if it is fixed

    def value(self, size: int) -> Value:
        if not isinstance(size, Size):
            return tirx.const(size, "int64")
        if size not in self._variables:
            value = self._polynomial(size) if size.atom is None else self._atom(size.atom)
            # The way through a register hides the formula from TVM's range analysis, which can take minutes.
            cell = tirx.decl_buffer((1,), "int64", "formula", scope="local", layout=None)
            variable = self._variables[size] = tirx.Var("size", "int64")
            self.bindings += [
                tirx.AllocBuffer(cell),
                tirx.BufferStore(cell, value, [0]),
                tirx.Bind(variable, tirx.BufferLoad(cell, [0])),
            ]
        return self._variables[size]

    def _polynomial(self, size: Size) -> Value:
        products = [[factor, *map(of_atom, monomial)] for monomial, factor in size.terms.items()]
        return reduce(tirx.Add, (reduce(tirx.Mul, map(self.value, factors)) for factors in products))

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Symbol):
            return self._read(atom.number)
        left, right = self.value(atom.left), self.value(atom.right)
        if atom.op != "div":
            return (tirx.Min if atom.op == "min" else tirx.Max)(left, right)
        right = right if surely(atom.right > 0) else tirx.Max(right, self.value(1))
        return (tirx.Div if surely(atom.left >= 0) else tirx.FloorDiv)(left, right)


@contextmanager
def size_scope(read: Callable[[int], Value]) -> Iterator[SizeScope]:
    """Write a function's body inside this."""
    scope = SizeScope(read)
    token = EXPRESSION.set(scope.value)
    try:
        yield scope
    finally:
        EXPRESSION.reset(token)


def expression(size: Size) -> Value:
    return size.__tvm_ffi_object__()
