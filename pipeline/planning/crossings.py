"""Which tensors cross each cut, and so what a stay in one memory must copy in and out.

A stay is a run of units in one memory. It copies in each tensor that it reads from outside, once, and copies
out each that it makes and that a later unit reads. What is still to pay depends on where the stay began only
through the few tensors that are live, so the possible beginnings at a cut fall into a few classes: its rows.
That makes the dynamic program linear in the number of units.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from slicewright.pipeline.planning.profile import ModelSummary
from slicewright.targets.errors import SlicewrightError


@dataclass(frozen=True)
class Crossings:
    """Cut `j` lies before unit `j`. Amounts are pairs: the number of tensors, and their bytes."""

    first_row: list[int]  # by cut, and one more; the last row of a cut is the stay that began latest
    next_row: np.ndarray  # by row: the row at the next cut, if the stay goes on
    copied_in: np.ndarray  # by row: for the next unit, if the stay goes on
    copied_out: np.ndarray  # by row: if the stay ends here
    read: np.ndarray  # by unit: all its inputs, which it copies in if it begins a stay
    returned: np.ndarray  # by unit: the model's outputs that it makes, which are copied out in any case
    live_bytes: np.ndarray  # by cut: made by earlier units, and read by later ones


def find_crossings(model: ModelSummary, one_memory: bool, most_rows: int) -> Crossings:
    size, outputs = model.tensor_bytes, set(model.outputs)
    last_reader = {name: index for index, unit in enumerate(model.units) for name in unit.inputs}
    makers: dict[str, int] = {}  # of the live tensors that would have to be copied out
    touched: dict[str, int] = {}  # the last unit that made or read each live tensor
    marks = [0]  # a row stands for the beginnings after the previous mark, up to its own
    first_row, next_row, live_bytes = [0], [], [0]
    copied_in: list[tuple[int, int]] = []
    copied_out: list[tuple[int, int]] = []
    read, returned = [], []

    def amount(names: list[str]) -> tuple[int, int]:
        return len(names), sum(size[name] for name in names)

    for index, unit in enumerate(model.units):
        inputs = list(dict.fromkeys(unit.inputs))
        read.append(amount(inputs))
        returned.append(amount([name for name in unit.outputs if name in outputs]))
        copied_in += [amount([name for name in inputs if touched.get(name, -1) < mark]) for mark in marks]
        copied_out += [(0, 0)] if one_memory else _made_since(marks, makers, size)

        change = 0
        for name in inputs:
            touched[name] = index
            if last_reader[name] == index:
                del touched[name]
                change -= size[name] if makers.pop(name, None) is not None else 0
        for name in unit.outputs:
            if name in last_reader:
                touched[name] = index
                if name not in outputs:
                    makers[name] = index
                    change += size[name]
        live_bytes.append(live_bytes[-1] + change)

        later = [0] if one_memory else sorted({index, *makers.values(), *touched.values()})
        first_row.append(first_row[-1] + len(marks))
        next_row += [first_row[-1] + bisect_left(later, mark) for mark in marks]
        marks = later
        if first_row[-1] > most_rows:
            raise SlicewrightError(
                f"This model keeps too many tensors alive at once ({len(touched)} after unit {unit.name!r}) "
                "to be planned over several memories. Use fewer targets or frequencies."
            )

    nothing = [(0, 0)] * len(marks)
    return Crossings(
        first_row=[*first_row, first_row[-1] + len(marks)],
        next_row=np.array(next_row, np.intp),
        copied_in=_pairs(copied_in + nothing),
        copied_out=_pairs(copied_out + nothing),
        read=_pairs(read),
        returned=_pairs(returned),
        live_bytes=np.array(live_bytes, float),
    )


def _made_since(marks: list[int], makers: dict[str, int], size: dict[str, int]) -> list[tuple[int, int]]:
    amounts, count, total = [], 0, 0
    pending = list(makers.items())  # in the order of their making
    for mark in reversed(marks):
        while pending and pending[-1][1] >= mark:
            count, total = count + 1, total + size[pending.pop()[0]]
        amounts.append((count, total))
    return amounts[::-1]


def _pairs(amounts: list[tuple[int, int]]) -> np.ndarray:
    return np.array(amounts, float).reshape(-1, 2)
