"""The model that is being tuned, for one set of input shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from slicewright.pipeline.backends.cpu.integer.layers import with_integer_layers
from slicewright.pipeline.backends.cpu.lower import lower_cpu
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.compiler import model_passes, run_passes
from slicewright.pipeline.frontend.import_graph import import_graph
from slicewright.pipeline.ir.graph import Graph
from slicewright.pipeline.ir.layers import Layer, Unit
from slicewright.pipeline.ir.program import Program
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.schedules.tuning.problems import AnyConfig, AnyProblem, key_of
from slicewright.targets.cpu import CpuSpec, common_spec
from slicewright.targets.processor import Processor

Choices = Mapping[AnyProblem, AnyConfig]  # a problem that is missing has its default


@dataclass(frozen=True)
class TunableModel:
    graph: Graph
    processors: Sequence[Processor]  # CPUs, which all run the same kernels
    winograd: bool

    @cached_property
    def model(self) -> ModelView:
        return with_integer_layers(read_model(run_passes(import_graph(self.graph), model_passes())))

    @property
    def units(self) -> list[Unit]:
        return self.model.units

    @property
    def spec(self) -> CpuSpec:
        return common_spec([processor.cpu for processor in self.processors if processor.cpu])

    @property
    def cores(self) -> tuple[int, ...]:
        """Where it is measured: on the first of the largest processors, which `spec` has the threads of."""
        return max((processor.cores for processor in self.processors), key=len)

    @cached_property
    def default(self) -> Program:
        return self.lower({})

    @cached_property
    def units_of(self) -> dict[AnyProblem, list[int]]:
        """Each distinct problem, with the numbers of the units that it occurs in."""
        numbers: dict[AnyProblem, list[int]] = {}
        for number, unit in enumerate(self.units):
            for problem in dict.fromkeys(
                p for x in unit.layers for p in self.default.problems.get(x.name, ())
            ):
                numbers.setdefault(problem, []).append(number)
        return numbers

    def layer_of(self, problem: AnyProblem) -> Layer:
        """The first that it occurs in."""
        layers = self.units[self.units_of[problem][0]].layers
        return next(layer for layer in layers if problem in self.default.problems.get(layer.name, ()))

    def lower(self, choices: Choices, only: Unit | None = None) -> Program:
        by_key = {key_of(problem): vars(config) for problem, config in choices.items()}
        return lower_cpu(self.model, self.spec, KernelOptions(self.winograd, tuned=by_key.get), only)
