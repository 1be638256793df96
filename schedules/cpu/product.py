"""The register-tiled product at the heart of every convolution and matrix kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.integer import instructions
from slicewright.schedules.cpu.loops import Index, Nest, Value, fma, line_elements, splat
from slicewright.schedules.sizes import Size
from slicewright.targets.micro_kernels import MicroKernel

# By a micro-kernel's name: the new sums, given a vector each of its left and right operands and the sums.
EMITTERS: dict[str, Callable[[Value, Value, Value], Value]] = {"fma": fma, **instructions.EMITTERS}


@dataclass(frozen=True)
class Stream:
    """Memory to prefetch while multiplying: `rate` values for each step of the reduction, from `start` on."""

    buffer: tirx.Buffer
    start: Index
    rate: int
    level: int = 2

    def after(self, steps: Index) -> "Stream":
        return Stream(self.buffer, self.start + steps * self.rate, self.rate, self.level)


class Accumulators:
    """`rows` x `vectors` registers. A step broadcasts a scalar for each row over a vector of each column."""

    def __init__(
        self,
        nest: Nest,
        micro: MicroKernel,
        rows: int,
        vectors: int,
        lanes: int,
        starts: Sequence[Value] = (),
    ) -> None:
        """`starts` are each column's first value, in place of zero."""
        self.vectors = vectors
        self._nest, self._lanes, self._multiply_add = nest, lanes, EMITTERS[micro.name]
        starts = starts or [splat(0, lanes, micro.sums)] * vectors
        self._registers = [[nest.register(start) for start in starts] for _ in range(rows)]

    def __getitem__(self, position: tuple[int, int]) -> Value:
        return self._registers[position[0]][position[1]].get()

    def __setitem__(self, position: tuple[int, int], value: Value) -> None:
        self._registers[position[0]][position[1]].set(value)

    def add_products(
        self,
        depth: int,
        scalar: Callable[[int, Index], Value],
        vector: Callable[[Index, int], Value],
        unroll: int,
        streams: Sequence[Stream] = (),
    ) -> None:
        """Add `scalar(row, k) * vector(k, column)` for each of `depth` steps k of the micro-kernel."""
        rounds, rest = divmod(depth, unroll)
        if rounds != 0:
            with self._nest.loop(rounds + self._nest.zero if rounds != 1 else 1) as i:
                self._steps(self._nest.let(i * unroll), unroll, scalar, vector, streams)
        if isinstance(rest, Size):
            with self._nest.loop(rest) as i:
                self._steps(self._nest.let(rounds * unroll + i), 1, scalar, vector, streams)
        else:
            self._steps(rounds * unroll, rest, scalar, vector, streams)

    def _steps(
        self,
        first: Index,
        count: int,
        scalar: Callable[[int, Index], Value],
        vector: Callable[[Index, int], Value],
        streams: Sequence[Stream],
    ) -> None:
        nest = self._nest
        for stream in streams:
            for offset in range(0, count * stream.rate, line_elements(stream.buffer)):
                nest.prefetch(stream.buffer, stream.after(first).start + offset, stream.level)
        for step in range(count):
            k = first + step
            columns = [nest.let(vector(k, column)) for column in range(self.vectors)]
            for row, registers in enumerate(self._registers):
                broadcast = nest.let(splat(scalar(row, k), self._lanes))
                for register, column in zip(registers, columns, strict=True):
                    register.set(self._multiply_add(broadcast, column, register.get()))


def pack_panels(matrix: np.ndarray, q: int, lanes: int) -> list[np.ndarray]:
    """Cut the last axis into panels of `q` columns. The last is filled with zeros to whole vectors only."""
    panels = [matrix[..., start : start + q] for start in range(0, matrix.shape[-1], q)]
    panels[-1] = np.pad(panels[-1], [(0, 0)] * (matrix.ndim - 1) + [(0, -matrix.shape[-1] % lanes)])
    return panels
