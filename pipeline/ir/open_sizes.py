"""Where a model's open sizes come from, and what they must satisfy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from slicewright.schedules.sizes import Symbol, at_sizes, symbols_in
from slicewright.schedules.sizes.algebra import Atom
from slicewright.schedules.workloads import Shape


@dataclass(frozen=True)
class Source:
    """A symbol is the extent of an axis: of an input or, if it is `late`, of what ONNX Runtime makes."""

    symbol: Symbol
    name: str  # for messages
    tensor: str
    axis: int
    late: bool = False


@dataclass(frozen=True)
class Requirement:
    left: int
    relation: Literal["==", ">=", "<="]
    right: int
    cause: str  # who needs it, as the subject of a sentence

    def holds(self, sizes: Sequence[int]) -> bool:
        left, right = at_sizes((self.left, self.right), sizes)
        return {"==": left == right, ">=": left >= right, "<=": left <= right}[self.relation]


@dataclass
class OpenSizes:
    """Empty for a model of fixed sizes."""

    sources: list[Source] = field(default_factory=list)  # by symbol number; the late ones come last, in order
    requirements: list[Requirement] = field(default_factory=list)
    # Given the requirements, each of these equals its value, which stands for it in every shape.
    replaced: dict[Atom, int] = field(default_factory=dict)
    unchecked: set[str] = field(default_factory=set)  # only ONNX Runtime can tell if their operands fit

    @property
    def typical(self) -> list[int]:
        return [source.symbol.typical for source in self.sources]

    @property
    def late_tensors(self) -> set[str]:
        """Those whose shapes are read while a request runs."""
        return {source.tensor for source in self.sources if source.late}

    def wait(self, value: object) -> int:
        """0 if the inputs tell every size in `value`, and otherwise the larger the later they are known."""
        return max((x.number + 1 for x in symbols_in(value) if self.sources[x.number].late), default=0)

    def read(self, shapes: Mapping[str, Shape]) -> list[int]:
        """The sizes of a request whose tensors have these shapes. Those that they leave out are typical."""
        return [
            shapes[source.tensor][source.axis] if source.tensor in shapes else source.symbol.typical
            for source in self.sources
        ]

    def unmet(self, sizes: Sequence[int]) -> Requirement | None:
        return next((requirement for requirement in self.requirements if not requirement.holds(sizes)), None)
