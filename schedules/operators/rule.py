"""What the project knows of one operator: when it is native, and what it computes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slicewright.schedules.operators.tensors import Tensor
from slicewright.schedules.sizes import LARGEST, Size
from slicewright.schedules.workloads import Operation, TensorType

FLOAT32 = frozenset({"float32"})
FLOATS = FLOAT32 | {"float64"}
INTEGERS = frozenset({"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"})
NUMBERS = FLOATS | INTEGERS
STORABLE = NUMBERS | {"bool", "float16", "uint64"}


class NotNative(Exception):
    """This form of the operator is left to ONNX Runtime."""


def require(condition: object) -> None:
    if not condition:
        raise NotNative


def fits_int32(extent: int) -> bool:
    """A request in which an open extent does not is refused."""
    return isinstance(extent, Size) or extent <= LARGEST


@dataclass(frozen=True)
class Call:
    """A node as a rule sees it."""

    op: str
    attributes: Mapping[str, Any]
    opset: int
    inputs: Sequence[TensorType | None]
    constants: Sequence[np.ndarray | None]
    outputs: Sequence[TensorType]

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def type(self, position: int = 0) -> TensorType:
        found = self.inputs[position] if position < len(self.inputs) else None
        if found is None:
            raise NotNative
        return found

    @property
    def rank(self) -> int:
        return len(self.type().shape)

    def get(self, name: str, default: Any = None) -> Any:
        value = self.attributes.get(name)
        return default if value is None else value

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """A flat list that is an attribute in old opsets, and in new ones an input that must be constant."""
        if self.has(position):
            require(self.constants[position] is not None or self.type(position).size == 0)
        value = self.constants[position] if self.has(position) else self.get(name)
        return default if value is None or np.size(value) == 0 else np.ravel(value).tolist()

    def axis(self, value: int, rank: int | None = None) -> int:
        rank = self.rank if rank is None else rank
        require(-rank <= value < rank)
        return int(value % rank)

    def accept(self, dtypes: Collection[str], *positions: int) -> None:
        require(all(self.type(position).dtype in dtypes for position in positions or (0,)))

    def operation(self, inputs: Sequence[int] = (0,), op: str = "", **attributes: Any) -> Operation:
        return Operation(op or self.op, tuple(inputs), tuple(self.outputs), tuple(sorted(attributes.items())))


Matcher = Callable[[Call], Operation]
Definition = Callable[..., Tensor | list[Tensor]]  # of the operation and its operands
