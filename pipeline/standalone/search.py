"""The search for a stand-alone kernel on any target: its candidates, the winner, their times, its library."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from slicewright.pipeline.standalone import cpu_build, gpu_build
from slicewright.pipeline.standalone.description import read_description
from slicewright.pipeline.standalone.kernel import new_array, open_library
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import write_file
from slicewright.targets.processor import Processor

_ROUNDS = 15


class KernelSearch:
    def __init__(self, layer: KernelLayer, processor: Processor, registers: int | None = None) -> None:
        self.layer, self.processor = layer, processor
        self._target = cpu_build if processor.cpu else gpu_build
        self.unit: str = self._target.F_UNIT
        found = self._target.candidates(layer, processor, registers)
        self.candidates: list[Option] = sorted(found, key=lambda option: option.f)
        self.best = next((option for option in self.candidates if option.usable), None)

    @property
    def winner(self) -> Option:
        if self.best:
            return self.best
        exact = [option for option in self.candidates if option.eligible]
        if not exact:
            raise SlicewrightError(
                f"No candidate meets the accuracy limit of {ERROR_LIMIT:g} of the result's peak. "
                "A filter of this size needs a direct convolution."
            )
        least = min(exact, key=lambda option: option.g - option.capacity)
        raise SlicewrightError(
            f"No candidate fits the registers: the smallest needs {least.g}, of {least.capacity}."
        )

    def leaders(self) -> list[Option]:
        """For each t, q and mapping the usable candidate of least f, or else the one that comes nearest."""
        ranked = sorted(self.candidates, key=lambda one: (not one.eligible, max(one.g - one.capacity, 0)))
        best = {(option.t, option.q, option.mapping): option for option in reversed(ranked)}
        return sorted(best.values(), key=lambda option: (not option.usable, option.f))

    def build(self, option: Option) -> bytes:
        return self._target.build(self.layer, option, self.processor)

    def open(self, option: Option) -> Callable[[Sequence[np.ndarray | None]], float]:
        library = self.build(option)
        return open_library(library, read_description(library, Path()), self.processor)

    def export(self, path: Path) -> None:
        """The file appears whole, so a program that has the old one loaded is not harmed."""
        library = self.build(self.winner)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, library)

    def timers(self, options: Iterable[Option]) -> list[Callable[[], float]]:
        """For each, a function that runs it once on random inputs and returns the seconds."""
        if not self.processor.present:
            raise SlicewrightError(f"{self.processor.name} cannot be measured: {self.processor.description}.")
        generator, arrays = np.random.default_rng(0), [new_array(one.view) for one in self.layer.arguments]
        for array in arrays:
            array[...] = generator.standard_normal(array.shape, np.float32)
        later = [None if self.layer.fixed_filters and i == 1 else array for i, array in enumerate(arrays)]

        def timer(option: Option) -> Callable[[], float]:
            run = self.open(option)
            run(arrays)
            return lambda: run(later)

        return [timer(option) for option in options]

    def measure(self, options: Sequence[Option]) -> list[float]:
        """Median seconds. The candidates take turns of two runs, of which the first warms the caches."""
        timers = self.timers(options)
        rounds = [[min(timer(), timer()) for timer in timers] for _ in range(_ROUNDS)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]
