"""The kernel of attention: its operands, its tasks and its scratch memory.

A vector's lanes are queries. So keys and values are read where they lie, one scalar at a time, and the
softmax's maximum and sum need nothing from other lanes. Only queries and results are transposed. A few
queries that would leave most of a vector empty are taken singly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.attention.problem import AttentionConfig, AttentionProblem
from slicewright.schedules.cpu.attention.scores import Matrix
from slicewright.schedules.cpu.attention.single import SingleWriter, single_vectors
from slicewright.schedules.cpu.attention.tile import TileWriter, scratch_vectors
from slicewright.schedules.cpu.generic.memory import storage_type
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Nest, Value, define, divide, index, share
from slicewright.schedules.sizes import greatest, least, possibly


@dataclass(frozen=True)
class BlockedAttention:
    """Operands: those of `problem.views`."""

    problem: AttentionProblem
    config: AttentionConfig

    @property
    def temporary(self) -> int:
        return 0

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    @property
    def _vectors(self) -> int:
        """Of queries."""
        return self.problem.query_vectors(self.problem.length)

    @property
    def _tiles(self) -> int:
        return -(-self._vectors // self.config.vectors)

    @property
    def _parts(self) -> int:
        """Of one head."""
        return greatest(-(-self._tiles // self.config.tiles), least(self.problem.length, 1))

    def stages(self) -> list[Stage]:
        problem = self.problem
        operands = [storage_type(view.dtype) for view in problem.views]
        scratch = (
            max(scratch_vectors(problem, self.config), single_vectors(problem))
            * problem.spec.isa.vector_bytes
        )
        return [Stage(lambda: define(operands, self._task), problem.heads * self._parts, scratch)]

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, scratch: tirx.Buffer, task: Value
    ) -> None:
        head, part = map(nest.let, divide(task, self._parts))
        matrices = [Matrix.of(nest, *pair, head) for pair in zip(operands, self.problem.views, strict=True)]

        queries, next_head = matrices[0], Matrix.of(nest, operands[0], self.problem.queries, head + 1)

        def attend(first: Value, vectors: int) -> None:
            end = index((first + vectors) * self.problem.spec.isa.lanes)
            start = tirx.Select(end < self.problem.length, index(queries.at(end, 0)), index(next_head.start))
            following = replace(queries, start=nest.let(start))
            TileWriter(self.problem, self.config, nest, matrices, scratch, first, vectors).write(following)

        width, tiles = self.config.vectors, share(self._tiles, self._parts, part)
        nest.runs(self._vectors, width, *tiles, attend, tails=range(1, width))
        tiled = self._vectors * self.problem.spec.isa.lanes
        if possibly(self.problem.length > tiled):
            with (
                nest.when(index(part) >= index(self._parts - 1)),
                nest.loop(self.problem.length - tiled) as i,
            ):
                SingleWriter(self.problem, nest, matrices, scratch, nest.let(tiled + i)).write()
