"""What a bundle stores of its open sizes. A stored format: add fields only with defaults.

Whatever differs from request to request is a *slot* in a list of 64-bit values. The symbols take the first
slots, and each formula the next one. `runtime/native/sizes.c` fills them for each request.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

Slot = int
# A "number" is its first operand. The others' operands are earlier slots.
# "div" rounds down, and a divisor of 0 counts as 1.
Formula = tuple[Literal["number", "add", "mul", "div", "min", "max"], int, int]
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": lambda a, b: a // max(b, 1),
    "min": min,
    "max": max,
}


class SymbolRecord(BaseModel):
    """The extent of a tensor's axis: of an input, or of what a unit on ONNX Runtime makes."""

    name: str
    tensor: str
    axis: int
    low: int
    high: int
    typical: int


class RequirementRecord(BaseModel):
    left: Slot
    relation: Literal["==", ">=", "<="]
    right: Slot
    cause: str
    symbols: int  # it is checked once this many are known


class OpenType(BaseModel):
    """A tensor of open shape, or else an open constant, which the runtime passes as it does an input."""

    shape: list[Slot]  # an open constant's is fixed, and is given in numbers
    dtype: str
    symbols: int  # it is known once this many are
    values: list[Slot] | None = None  # of an open constant


class SizesRecord(BaseModel):
    symbols: list[SymbolRecord]  # those of the inputs first, then the others in the order of their units
    formulas: list[Formula]
    requirements: list[RequirementRecord]
    types: dict[str, OpenType]
    unit_work: list[Slot]  # roughly, each unit's multiplications
    work: Slot  # their sum
    profiled: list[list[int]]  # the symbols' values in the requests that are measured beside the typical one

    @property
    def typical(self) -> list[int]:
        return [symbol.typical for symbol in self.symbols]

    def read(self, shapes: Mapping[str, Sequence[int]]) -> list[int]:
        """The symbols' values for inputs of these shapes. Those that depend on data are typical."""
        return [shapes[x.tensor][x.axis] if x.tensor in shapes else x.typical for x in self.symbols]

    def evaluate(self, symbols: Sequence[int]) -> list[int]:
        """Every slot's value."""
        values = list(symbols)
        for op, a, b in self.formulas:
            values.append(a if op == "number" else _OPERATIONS[op](values[a], values[b]))
        return values

    def tensor_bytes(self, values: Sequence[int], names: Iterable[str]) -> dict[str, int]:
        """Of those among `names` whose shapes are open."""
        tensors = ((name, self.types[name]) for name in names if name in self.types)
        return {
            name: math.prod(max(values[slot], 0) for slot in x.shape) * np.dtype(x.dtype).itemsize
            for name, x in tensors
            if x.values is None
        }

    def label(self, slot: Slot) -> int | str:
        """A fixed size's number, or else a name that only this open size has."""
        if slot < len(self.symbols):
            return self.symbols[slot].name
        op, number, _ = self.formulas[slot - len(self.symbols)]
        return number if op == "number" else f"size_{slot}"


class OpenPlacement(BaseModel):
    offset: Slot  # bytes
    shape: list[Slot]
    strides: list[Slot]
    counted: bool = False  # whether the kernel that makes it writes its length, an int64, just before it


class OpenArena(BaseModel):
    """A program's memory plan. Its slots are its own, and start with the variant's symbols."""

    typical: list[int]  # the symbols' values, for a memory that serves no request
    formulas: list[Formula]
    tensors: dict[str, OpenPlacement]
    memory_bytes: Slot
    scratch_bytes: Slot
