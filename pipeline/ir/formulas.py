"""Turns open sizes into the rows of arithmetic that the runtime evaluates."""

from collections.abc import Iterable
from functools import reduce

from slicewright.pipeline.bundle.sizes_record import Formula, Slot
from slicewright.schedules.sizes import Size, Symbol
from slicewright.schedules.sizes.algebra import Atom


class Formulas:
    """A row that several sizes share is stored once."""

    def __init__(self, symbols: int) -> None:
        self.symbols = symbols
        self._rows: dict[Formula, Slot] = {}
        self._slots: dict[int, Slot] = {}

    @property
    def rows(self) -> list[Formula]:
        return list(self._rows)

    def slot(self, size: int) -> Slot:
        if not isinstance(size, Size):
            return self._row(("number", int(size), 0))
        if size not in self._slots:
            terms = [
                [*map(self._atom, atoms), *([] if atoms and factor == 1 else [self.slot(factor)])]
                for atoms, factor in size.terms.items()
            ]
            products = [reduce(lambda a, b: self._row(("mul", a, b)), factors) for factors in terms]
            self._slots[size] = reduce(lambda a, b: self._row(("add", a, b)), products)
        return self._slots[size]

    def slots(self, sizes: Iterable[int]) -> list[Slot]:
        return [self.slot(size) for size in sizes]

    def _atom(self, atom: Atom) -> Slot:
        if isinstance(atom, Symbol):
            return atom.number
        return self._row((atom.op, self.slot(atom.left), self.slot(atom.right)))

    def _row(self, row: Formula) -> Slot:
        return self._rows.setdefault(row, self.symbols + len(self._rows))
