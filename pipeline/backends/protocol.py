"""What the compiler asks of a back end."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from slicewright.pipeline.bundle.manifest import SliceRecord
from slicewright.pipeline.ir.program import Program
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.precision import PRECISIONS
from slicewright.targets.processor import Processor

Kernel = TypeVar("Kernel")
Progress = Callable[[str], None]


@dataclass(frozen=True)
class KernelOptions:
    """What the user, tuning and repairs say of the kernels."""

    winograd: bool = True
    largest_tile: Mapping[str, int] = field(default_factory=dict)  # by layer name; 0 rules Winograd out
    tuned: Callable[[str], Mapping[str, Any] | None] = lambda key: None  # a config's fields, by problem key
    # By layer name: the ways in which earlier sets of shapes have stored its filters.
    packings: Mapping[str, frozenset[Hashable]] = field(default_factory=dict)
    precision: str = "float32"
    max_error: float = PRECISIONS["float32"]  # of the model's outputs, as a share of their peaks
    exact: Set[str] = frozenset()  # the layers that stay float32 whatever the precision

    def tile_limit(self, layer: str, default: int) -> int:
        return self.largest_tile.get(layer, default) if self.winograd else 0


@dataclass(frozen=True)
class Code:
    """A program as the bundle's folder holds it. Any run of its units can be run."""

    record: BaseModel  # for the manifest
    files: list[str]

    def with_slices(self, slices: Sequence[SliceRecord]) -> "Code":
        """With an entry point for each slice of its processors, if its runtime has any use for one."""
        return self


class Backend(Protocol[Kernel]):
    """Compiles one program for all of a model's processors of one kind."""

    def __init__(
        self, processors: Sequence[Processor], progress: Progress, earlier: Code | None = None
    ) -> None:
        """`earlier` is its code for the set of shapes before this one, whose weights it may share."""

    def lower(self, model: ModelView, options: KernelOptions) -> Program[Kernel]:
        """Choose each tensor's layout and each layer's kernels."""

    def generate(self, model: ModelView, program: Program[Kernel], folder: Path) -> Code:
        """Compile the kernels, pack the weights and plan the memory."""

    def sources(self, program: Program[Kernel]) -> dict[str, str]:
        """The kernels as text for people, by file name."""
