"""What a bundle stores of its open sizes. A stored format: add fields only with defaults.

Whatever differs from request to request is a *slot* in a list of 64-bit values. The symbols take the first
slots, and each formula the next one. `runtime/native/sizes.c` fills them for each request.
"""

from typing import Literal

from pydantic import BaseModel

Slot = int
# A "number" is its first operand. The others' operands are earlier slots.
# "div" rounds down, and a divisor of 0 counts as 1.
Formula = tuple[Literal["number", "add", "mul", "div", "min", "max"], int, int]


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


class OpenArena(BaseModel):
    """A program's memory plan. Its slots are its own, and start with the variant's symbols."""

    typical: list[int]  # the symbols' values, for a memory that serves no request
    formulas: list[Formula]
    tensors: dict[str, OpenPlacement]
    memory_bytes: Slot
    scratch_bytes: Slot
