"""Arithmetic on open sizes.

A `Size` is a polynomial with whole coefficients. Its variables, the atoms, are symbols, and the quotients,
minima and maxima that do not simplify. A result that is constant is a plain `int`, so code that computes
with sizes does for a fixed model exactly what it would do without them.

`==` asks whether two sizes are the same formula. `<` and its kin give a `bool` where the symbols' ranges
decide it, and otherwise a `Condition`, whose truth value raises `Undecided`. So no code takes a branch that
is only right for some requests.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

LARGEST = 2**31 - 2  # of any open extent, so that a position along it fits 32 bits
_PROOF_DEPTH = 4  # the atoms that one proof looks into
EXPRESSION: ContextVar[Callable[[int], Any]] = ContextVar("expression")  # set by `expressions.size_scope`


class Undecided(Exception):
    """The answer differs from request to request, or could not be shown not to."""


@dataclass(frozen=True)
class Symbol:
    """Entry `number` of a request's sizes. Kernels are chosen for its `typical` value."""

    number: int
    low: int
    high: int
    typical: int

    def __repr__(self) -> str:
        return f"s{self.number}[{self.low}:{self.high}~{self.typical}]"


@dataclass(frozen=True)
class Applied:
    """A quotient rounds down. Its divisor is never negative, and 0 counts as 1."""

    op: Literal["div", "min", "max"]
    left: int
    right: int

    def __repr__(self) -> str:
        return f"{self.op}({self.left!r}, {self.right!r})"


Atom = Symbol | Applied
Monomial = tuple[Atom, ...]  # sorted factors; the constant term has none

# A size stands wherever a fixed extent does, so type checkers see it as an `int`.
if TYPE_CHECKING:
    _Whole = int
else:
    _Whole = object


def _method(name: str, function: Callable[[int, int], Any]) -> Any:
    """An operator of `Size`. With a TIR expression on its other side, it gives a TIR expression."""

    def method(size: "Size", other: Any) -> Any:
        if isinstance(other, Size | Integral):
            return function(size, other if isinstance(other, Size) else int(other))
        if isinstance(other, float):
            raise Undecided(f"{size} is open")
        return getattr(size.__tvm_ffi_object__(), name)(other) if hasattr(other, "ty") else NotImplemented

    return method


class Size(_Whole):
    """Make one with `new_symbol`, and others from it by arithmetic."""

    terms: dict[Monomial, int]  # highest first

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return self.spell(repr)

    def spell(self, name: Callable[[Atom], str]) -> str:
        words = []
        for monomial, factor in self.terms.items():
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            words += ["-" if factor < 0 else "+", "*".join([*number, *map(name, monomial)])]
        return ("-" if words[0] == "-" else "") + " ".join(words[1:])

    @property
    def atom(self) -> Atom | None:
        """The atom that this size is, if it is nothing more."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 and not others else None

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        found: set[Symbol] = set()
        for atom in (atom for monomial in self.terms for atom in monomial):
            if isinstance(atom, Symbol):
                found.add(atom)
            else:
                found.update(*(x.symbols for x in (atom.left, atom.right) if isinstance(x, Size)))
        return frozenset(found)

    @cached_property
    def typical(self) -> int:
        return self.rebuild(lambda atom: atom.typical if isinstance(atom, Symbol) else None)

    def rebuild(self, replacement: Callable[[Atom], int | None]) -> int:
        """This size with each atom's replacement, where there is one, in its place."""

        def value(atom: Atom) -> int:
            if (new := replacement(atom)) is not None:
                return new
            if isinstance(atom, Symbol):
                return of_atom(atom)
            left, right = (
                x.rebuild(replacement) if isinstance(x, Size) else x for x in (atom.left, atom.right)
            )
            return OPERATIONS[atom.op](left, right)

        return sum(factor * math.prod(map(value, monomial)) for monomial, factor in self.terms.items())

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._text == other._text

    def __bool__(self) -> bool:
        return surely(self > 0) or surely(self < 0) or bool(self.__index__())

    def __index__(self) -> int:
        raise Undecided(f"{self} is open")

    def __tvm_ffi_object__(self) -> Any:
        """TVM calls this, so a size can stand in any TIR expression."""
        if (expression := EXPRESSION.get(None)) is None:
            raise Undecided(f"{self} is open, and this kernel takes no sizes")
        return expression(self)

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return greatest(self, -self)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    __add__ = _method("__add__", lambda a, b: _sum(a, b))
    __radd__ = _method("__radd__", lambda a, b: _sum(a, b))
    __sub__ = _method("__sub__", lambda a, b: a + -b)
    __rsub__ = _method("__rsub__", lambda a, b: -a + b)
    __mul__ = _method("__mul__", lambda a, b: _product(a, b))
    __rmul__ = _method("__rmul__", lambda a, b: _product(a, b))
    __floordiv__ = _method("__floordiv__", lambda a, b: _quotient(a, b))
    __rfloordiv__ = _method("__rfloordiv__", lambda a, b: _quotient(b, a))
    __mod__ = _method("__mod__", lambda a, b: a - a // b * b)
    __rmod__ = _method("__rmod__", lambda a, b: b - b // a * a)
    __ge__ = _method("__ge__", lambda a, b: _not_negative(a - b))
    __gt__ = _method("__gt__", lambda a, b: _not_negative(a - b - 1))
    __le__ = _method("__le__", lambda a, b: _not_negative(b - a))
    __lt__ = _method("__lt__", lambda a, b: _not_negative(b - a - 1))


@dataclass(frozen=True)
class Condition:
    """A comparison that holds for the requests whose `margin` is 0 or more."""

    margin: Size

    def __bool__(self) -> bool:
        raise Undecided(f"{self.margin} may or may not be negative")

    def __tvm_ffi_object__(self) -> Any:
        return self.margin.__tvm_ffi_object__() >= 0


def new_symbol(number: int, typical: int, low: int = 0, high: int = LARGEST) -> int:
    return low if low == high else of_atom(Symbol(number, low, high, typical))


def of_atom(atom: Atom) -> int:
    return _polynomial({(atom,): 1})


def terms_of(size: int) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def surely(comparison: bool | Condition) -> bool:
    """Whether it holds for every request."""
    return not isinstance(comparison, Condition) and bool(comparison)


def possibly(comparison: bool | Condition) -> bool:
    return isinstance(comparison, Condition) or bool(comparison)


def indicator(comparison: bool | Condition) -> int:
    """1 for the requests for which it holds, and 0 for the others."""
    if isinstance(comparison, Condition):
        return least(greatest(comparison.margin + 1, 0), 1)
    return int(comparison)


def least(a: int, b: int) -> int:
    return (
        a if surely(a <= b) else b if surely(b <= a) else of_atom(Applied("min", *sorted((a, b), key=repr)))
    )


def greatest(a: int, b: int) -> int:
    return (
        a if surely(a >= b) else b if surely(b >= a) else of_atom(Applied("max", *sorted((a, b), key=repr)))
    )


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """The size that gives `dividend` when it is multiplied by `divisor`, if there is one."""
    if dividend == 0 or divisor == 0:
        return 0 if dividend == 0 else None
    (lead, factor), (first, unit) = (next(iter(terms_of(x).items())) for x in (dividend, divisor))
    atoms = list(lead)
    for atom in first:
        if atom not in atoms:
            return None
        atoms.remove(atom)
    if factor % unit:
        return None
    part = _polynomial({tuple(atoms): factor // unit})
    rest = exact_quotient(dividend - part * divisor, divisor)
    return None if rest is None else part + rest


def _sum(a: int, b: int) -> int:
    total = defaultdict(int, terms_of(a))
    for monomial, factor in terms_of(b).items():
        total[monomial] += factor
    return _polynomial(total)


def _product(a: int, b: int) -> int:
    total: dict[Monomial, int] = defaultdict(int)
    for (first, x), (second, y) in product(terms_of(a).items(), terms_of(b).items()):
        total[tuple(sorted(first + second, key=repr))] += x * y
    return _polynomial(total)


def _polynomial(terms: Mapping[Monomial, int]) -> int:
    kept = [monomial for monomial, factor in terms.items() if factor]
    if not any(kept):
        return terms.get((), 0)
    size = Size()
    size.terms = {m: terms[m] for m in sorted(kept, key=lambda m: (-len(m), [*map(repr, m)]))}
    return size


def _quotient(dividend: int, divisor: int) -> int:
    if isinstance(divisor, Size):
        exact = exact_quotient(dividend, divisor)
        return of_atom(Applied("div", dividend, divisor)) if exact is None else exact
    divisor = max(int(divisor), 1) if divisor >= 0 else _refuse(divisor)
    if not isinstance(dividend, Size):
        return dividend // divisor
    terms = {monomial: factor for monomial, factor in dividend.terms.items() if monomial and factor % divisor}
    rest = _polynomial({**terms, (): dividend.terms.get((), 0) % divisor})
    whole = _polynomial({m: factor // divisor for m, factor in terms_of(dividend - rest).items()})
    if not isinstance(rest, Size):
        return whole
    if next(iter(terms.values())) < 0:
        return whole - (divisor - 1 - rest) // divisor
    if (common := math.gcd(divisor, *terms.values())) > 1:
        return whole + _polynomial({m: factor // common for m, factor in rest.terms.items()}) // (
            divisor // common
        )
    for (inner, *others), factor in terms.items():
        nested = isinstance(inner, Applied) and inner.op == "div" and not isinstance(inner.right, Size)
        if isinstance(inner, Applied) and nested and factor == 1 and not others:
            return whole + (inner.left + (rest - of_atom(inner)) * inner.right) // (inner.right * divisor)
    low, high = (bound // divisor for bound in bounds(rest))
    return whole + (low if low == high else of_atom(Applied("div", rest, divisor)))


def _refuse(divisor: int) -> int:
    raise Undecided(f"a size cannot be divided by {divisor}")


OPERATIONS: dict[str, Callable[[int, int], int]] = {"div": _quotient, "min": least, "max": greatest}


def _not_negative(margin: int) -> bool | Condition:
    if not isinstance(margin, Size):
        return margin >= 0
    holds = margin.typical >= 0
    return holds if _proves(margin if holds else -1 - margin, _PROOF_DEPTH) else Condition(margin)


@lru_cache(maxsize=1 << 14)
def _proves(margin: int, depth: int) -> bool:
    """Whether `margin` can be shown never to be negative."""
    if bounds(margin)[0] >= 0:
        return True
    if not isinstance(margin, Size) or margin.typical < 0 or not depth:
        return False
    return any(all(_proves(x, depth - 1) for x in enough) for enough in _weaker_margins(margin))


def _weaker_margins(margin: Size) -> Iterator[list[int]]:
    """Lists of simpler sizes. If none in a list is ever negative, neither is `margin`."""
    for monomial, factor in margin.terms.items():
        if len(monomial) == 1 and isinstance(atom := monomial[0], Applied):
            rest = margin - factor * of_atom(atom)
            sides = [rest + factor * atom.left, rest + factor * atom.right]
            if atom.op != "div":
                yield from [sides] if (atom.op == "min") == (factor > 0) else ([side] for side in sides)
            elif not isinstance(atom.right, Size):
                # A whole number above -1 is not negative, which is worth `atom.right - 1` at this scale.
                yield [rest * atom.right + factor * atom.left + (1 - max(factor, 0)) * (atom.right - 1)]
    # Counted from its lowest value, a symbol's terms often all have one sign: n * m - n, where m >= 1.
    shifted = {
        atom: of_atom(Symbol(atom.number, 0, atom.high - atom.low, atom.typical - atom.low)) + atom.low
        for monomial in margin.terms
        for atom in monomial
        if isinstance(atom, Symbol) and atom.low
    }
    if shifted:
        yield [margin.rebuild(lambda atom: shifted.get(atom) if isinstance(atom, Symbol) else None)]


@lru_cache(maxsize=1 << 14)
def bounds(size: int) -> tuple[int, int]:
    """A range that holds every value of `size`."""
    low = high = 0
    for monomial, factor in terms_of(size).items():
        ends = [factor]
        for atom in monomial:
            ends = [a * b for a in (min(ends), max(ends)) for b in _atom_bounds(atom)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    divides = atom.op == "div"
    ends = [
        OPERATIONS[atom.op](a, max(b, 1) if divides else b)
        for a in bounds(atom.left)
        for b in bounds(atom.right)
    ]
    return min(ends), max(ends)
