"""Indices that are linear in loop counters, and the boxes of a tensor over which they stay so."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from slicewright.schedules.sizes import Size, Undecided, exact_quotient, greatest, least, magnitude, surely


@dataclass(frozen=True, eq=False)
class Loop:
    extent: int


@dataclass(frozen=True)
class Affine:
    offset: int = 0
    steps: Mapping[Loop, int] = field(default_factory=dict)

    @staticmethod
    def counting(extent: int) -> "Affine":
        return Affine(0, {Loop(extent): 1} if extent != 1 else {})

    def __hash__(self) -> int:
        return hash((self.offset, frozenset(self.steps.items())))

    def __add__(self, other: "Affine | int") -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.offset + other, self.steps)
        steps = {loop: self.step(loop) + other.step(loop) for loop in (*self.steps, *other.steps)}
        return Affine(self.offset + other.offset, {loop: step for loop, step in steps.items() if step != 0})

    def __mul__(self, factor: int) -> "Affine":
        return Affine(
            self.offset * factor, {loop: s * factor for loop, s in self.steps.items() if factor != 0}
        )

    def step(self, loop: Loop | None) -> int:
        return 0 if loop is None else self.steps.get(loop, 0)

    @property
    def low(self) -> int:
        return self.offset + sum(least(step, 0) * (loop.extent - 1) for loop, step in self.steps.items())

    @property
    def high(self) -> int:
        return self.offset + sum(greatest(step, 0) * (loop.extent - 1) for loop, step in self.steps.items())

    @property
    def is_open(self) -> bool:
        numbers = (self.offset, *self.steps.values(), *(loop.extent for loop in self.steps))
        return any(isinstance(number, Size) for number in numbers)

    def substitute(self, loop: Loop, value: "Affine") -> "Affine":
        others = {other: step for other, step in self.steps.items() if other is not loop}
        return Affine(self.offset, others) + value * self.step(loop)

    def divide(self, divisor: int) -> tuple["Affine", "Affine"]:
        """Quotient and remainder. Raises `Refine` if they are not linear over the whole box."""
        if self.is_open or isinstance(divisor, Size):
            return self._divide_open(divisor)
        wholes = {loop: int(math.copysign(abs(s) // divisor, s)) for loop, s in self.steps.items()}
        quotient = Affine(0, {loop: whole for loop, whole in wholes.items() if whole})
        rest = self + quotient * -divisor
        carried = rest.low // divisor
        if rest.high // divisor == carried:
            return quotient + carried, rest + -carried * divisor
        loop = rest.coarsest()
        period = divisor // math.gcd(divisor, rest.step(loop))
        if loop.extent > period:
            raise Refine.split(loop, period)
        raise rest.crossing((carried + 1) * divisor)

    def _divide_open(self, divisor: int) -> tuple["Affine", "Affine"]:
        """Raises `Undecided` unless the loops fall into whole multiples of the divisor and parts of one."""
        wholes = {loop: exact_quotient(step, divisor) for loop, step in self.steps.items()}
        carried = (
            exact_quotient(self.offset, divisor) if isinstance(divisor, Size) else self.offset // divisor
        )
        quotient = Affine(
            0 if carried is None else carried,
            {loop: whole for loop, whole in wholes.items() if whole is not None},
        )
        rest = self + quotient * -divisor
        if not rest.is_open and not isinstance(divisor, Size):
            more, rest = rest.divide(divisor)
            return quotient + more, rest
        if surely(rest.low >= 0) and surely(rest.high < divisor):
            return quotient, rest
        for loop, step in rest.steps.items():
            period = exact_quotient(divisor, step)
            if (
                period is not None
                and period != loop.extent
                and exact_quotient(loop.extent, period) is not None
            ):
                raise Refine.split(loop, period)
        raise Undecided(f"an index does not divide by {divisor}")

    def coarsest(self) -> Loop:
        return max(self.steps, key=lambda loop: magnitude(self.step(loop)))

    def crossing(self, boundary: int) -> "Refine":
        """A cut towards boxes that lie wholly below `boundary`, or wholly from it on."""
        loop = self.coarsest()
        first, step = self.substitute(loop, Affine()), self.step(loop)
        room = boundary - 1 - first.high if step > 0 else first.low - boundary
        return Refine.cut(loop, min(max(room // abs(step) + 1, 1), loop.extent - 1))


class Refine(Exception):
    """Asks to trace again in smaller boxes, with each of `values` in place of `loop`."""

    def __init__(self, loop: Loop, values: list[Affine]) -> None:
        self.loop, self.values = loop, values

    @staticmethod
    def cut(loop: Loop, at: int) -> "Refine":
        return Refine(loop, [Affine.counting(at), Affine.counting(loop.extent - at) + at])

    @staticmethod
    def split(loop: Loop, inner: int) -> "Refine":
        outer, left = divmod(loop.extent, inner)
        whole = Affine.counting(outer) * inner + Affine.counting(inner)
        return Refine(loop, [whole, Affine.counting(left) + outer * inner] if left != 0 else [whole])
