"""Takes one tile of queries through all the keys, a block at a time."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np
from tvm import tirx

from slicewright.schedules.composites import Triangle
from slicewright.schedules.cpu.attention.problem import AttentionConfig, AttentionProblem
from slicewright.schedules.cpu.attention.scores import Matrix, modify_scores
from slicewright.schedules.cpu.attention.weights import FIRST_PEAK, Softmax
from slicewright.schedules.cpu.generic.memory import bind
from slicewright.schedules.cpu.loops import LINE, Index, Nest, Value, divide, fma, index, minimum, splat
from slicewright.schedules.cpu.product import Accumulators
from slicewright.schedules.cpu.shuffles import load_first, sum_lanes, transpose
from slicewright.schedules.operators.functions import InlineFunctions, at_least
from slicewright.schedules.sizes import possibly
from slicewright.targets.micro_kernels import FMA

_NEGLIGIBLE = -88.0  # a score this far below the largest has a weight of exactly 0
# Rows of a query's running state.
_PEAK, _EARLIER_PEAK, _TOTAL, _FADE, _KEPT, _SQUARES = range(6)


def _region_rows(problem: AttentionProblem, config: AttentionConfig) -> list[int]:
    """Of the scratch: the state, the queries, a block's weights and the results. A row has one per query."""
    lanes = problem.spec.isa.lanes
    return [_SQUARES + 1, -(-problem.depth // lanes) * lanes, config.keys, -(-problem.width // lanes) * lanes]


def scratch_vectors(problem: AttentionProblem, config: AttentionConfig) -> int:
    return sum(_region_rows(problem, config)) * config.vectors


class TileWriter:
    """For `vectors` vectors of queries from vector `first` on. `matrices` go with `problem.views`."""

    def __init__(
        self,
        problem: AttentionProblem,
        config: AttentionConfig,
        nest: Nest,
        matrices: Sequence[Matrix],
        scratch: tirx.Buffer,
        first: Index,
        vectors: int,
    ) -> None:
        self._problem, self._workload, self._config, self._nest = problem, problem.workload, config, nest
        self._queries, self._keys, self._values, *self._operands, self._output = matrices
        self._scratch, self._vectors, self._lanes = scratch, vectors, problem.spec.isa.lanes
        self._first = nest.let(first * self._lanes)
        self._packed, self._weights, self._results, _ = accumulate(_region_rows(problem, config))
        self._functions = InlineFunctions(partial(bind, nest))
        self._softmax = Softmax(problem, self._functions)

    def write(self, following: Matrix) -> None:
        """`following` are the queries of the next tile."""
        nest, context, size = self._nest, self._problem.context, self._config.keys
        self._begin()
        with nest.loop(-(-context // size)) as block:
            first = nest.let(block * size)
            count = nest.let(minimum(context - first, size))
            with nest.when(self._matters(first, count) if self._may_skip() else True):
                self._score(block, first, count)
                self._weigh(first, count, following)
                self._gather_values(first, count)
        self._finish()

    def _get(self, row: Index, vector: Index) -> Value:
        return self._nest.load(self._scratch, (row * self._vectors + vector) * self._lanes, self._lanes)

    def _set(self, row: Index, vector: Index, value: Value | float) -> None:
        value = splat(value, self._lanes) if isinstance(value, float) else value
        self._nest.store(self._scratch, (row * self._vectors + vector) * self._lanes, value)

    def _query_rows(self, vector: Index) -> list[Index]:
        """The query of each lane. Lanes beyond the end repeat the last one."""
        first = self._nest.let(self._first + vector * self._lanes)
        return [self._nest.let(minimum(first + i, self._problem.length - 1)) for i in range(self._lanes)]

    def _begin(self) -> None:
        """Scales and transposes the queries, and clears the state."""
        nest, lanes, queries, depth = self._nest, self._lanes, self._queries, self._problem.depth
        with nest.loop(self._vectors + nest.zero) as vector:
            rows = self._query_rows(vector)
            with nest.loop(-(-depth // lanes) + nest.zero) as i:
                lines = [
                    nest.let(nest.load(queries.buffer, queries.at(row, i * lanes), lanes)) for row in rows
                ]
                for j, column in enumerate(transpose(nest, lines, lanes)):
                    self._set(self._packed + i * lanes + j, vector, column * self._softmax.query_scale)
            with nest.loop(self._problem.width) as channel:
                self._set(self._results + channel, vector, 0.0)
            self._set(_PEAK, vector, FIRST_PEAK)
            for row in (_TOTAL, _KEPT, _SQUARES):
                self._set(row, vector, 0.0)
            with nest.when(self._may_skip()), nest.loop(depth) as channel:
                value = nest.let(self._get(self._packed + channel, vector))
                self._set(_SQUARES, vector, fma(value, value, self._get(_SQUARES, vector)))

    def _modified(self, score: Value, vector: int, key: Index) -> Value:
        """What the softmax takes. Notes the queries that are not dropped."""
        workload, query = self._workload, self._first + vector * self._lanes
        values = modify_scores(self._nest, workload, self._operands, self._functions.let(score), query, key)
        if workload.dropped is not None:
            kept = tirx.Select(values[workload.dropped], self._get(_KEPT, vector), splat(1.0, self._lanes))
            self._set(_KEPT, vector, kept)
        return values[workload.result]

    def _score(self, block: Index, start: Index, count: Index) -> None:
        nest, config, problem = self._nest, self._config, self._problem
        for vector in range(self._vectors):
            self._set(_EARLIER_PEAK, vector, self._get(_PEAK, vector))

        def score(first: Index, rows: int) -> None:
            keys, values = self._keys.below(nest, first), self._values.below(nest, first)
            tile = Accumulators(nest, FMA, rows, self._vectors, self._lanes)

            def add(channel: Index, steps: int) -> None:
                part, queries = keys.below(nest, 0, channel), self._packed + channel
                tile.add_products(steps, part.scalar, lambda k, i: self._get(queries + k, i), steps)

            rounds, rest = divmod(problem.depth, self._config.unroll)
            with nest.loop(rounds + nest.zero) as i:
                self._prefetch((keys.below(nest, config.rows), values), rows, i)
                add(i * self._config.unroll, self._config.unroll)
            if rest:
                add(rounds * self._config.unroll, rest)
            for row, vector in np.ndindex(rows, self._vectors):
                self._set(self._weights + first - start + row, vector, tile[row, vector])
            for vector in range(0 if self._softmax.masked else self._vectors):
                peak = reduce(tirx.max, (tile[row, vector] for row in range(rows)))
                self._set(_PEAK, vector, tirx.max(self._get(_PEAK, vector), peak))

        groups = config.keys // config.rows
        nest.runs(problem.context, config.rows, block * groups, (block + 1) * groups, score)
        if self._softmax.masked:
            self._modify(start, count)

    def _modify(self, first: Index, count: Index) -> None:
        nest = self._nest
        peaks = [nest.register(self._get(_PEAK, vector)) for vector in range(self._vectors)]
        with nest.loop(count + nest.zero) as key:
            for vector, peak in enumerate(peaks):
                value = self._modified(self._get(self._weights + key, vector), vector, first + key)
                self._set(self._weights + key, vector, value)
                peak.set(tirx.max(peak.get(), value))
        for vector, peak in enumerate(peaks):
            self._set(_PEAK, vector, peak.get())

    def _prefetch(self, matrices: Sequence[Matrix], rows: int, step: Index) -> None:
        """The steps of a product share out the lines of `rows` rows. Asked for at once, they would stall."""
        line, turn = divide(step, LINE // self._config.unroll)
        each = -(-rows * self._config.unroll // LINE)
        for matrix in (matrix for matrix in matrices if matrix.view.strides[-1] == 1):
            first = self._nest.let(matrix.at(turn * each, line * LINE))
            for row in range(each):
                self._nest.prefetch(matrix.buffer, first + row * matrix.view.strides[-2], 2)

    def _weigh(self, first: Index, count: Index, following: Matrix) -> None:
        """Turns scores into weights, relative to the largest score so far."""
        nest, functions, vectors = self._nest, self._functions, range(self._vectors)
        weigh, usable = self._softmax.weigh, self._softmax.usable
        peaks, totals = [functions.let(self._get(_PEAK, vector)) for vector in vectors], []
        for vector, peak in enumerate(peaks):
            fade = weigh(self._get(_EARLIER_PEAK, vector), peak)
            self._set(_FADE, vector, usable(fade))
            self._set(_TOTAL, vector, self._get(_TOTAL, vector) * fade)
            totals.append(nest.register(splat(0.0, self._lanes)))
        with nest.loop(count + nest.zero) as key:
            with nest.when(index(first + key) < self._vectors * self._lanes):
                self._prefetch_ends(following, nest.let(first + key))
            for vector, (peak, total) in enumerate(zip(peaks, totals, strict=True)):
                weight = weigh(self._get(self._weights + key, vector), peak)
                total.set(total.get() + weight)
                self._set(self._weights + key, vector, usable(weight))
        for vector, total in enumerate(totals):
            self._set(_TOTAL, vector, self._get(_TOTAL, vector) + total.get())

    def _prefetch_ends(self, following: Matrix, row: Index) -> None:
        """A row each of what `_finish` and the next `_begin` would wait for, while memory is idle."""
        for matrix, at in (self._output, self._first + row), (following, row):
            for channel in range(0, matrix.view.shape[-1], LINE):
                self._nest.prefetch(matrix.buffer, matrix.at(at, channel), 2)

    def _gather_values(self, first: Index, count: Index) -> None:
        nest, size, width = self._nest, self._config.rows, self._problem.width
        rounds, rest = map(nest.let, divide(count, self._config.unroll))

        def gather(channel: Index, rows: int) -> None:
            tile = Accumulators(nest, FMA, rows, self._vectors, self._lanes)

            def add(key: Index, steps: int) -> None:
                values, weights = self._values.below(nest, first + key, channel), self._weights + key
                tile.add_products(
                    steps, lambda row, k: values.scalar(k, row), lambda k, i: self._get(weights + k, i), steps
                )

            with nest.loop(rounds + nest.zero) as i:
                add(i * self._config.unroll, self._config.unroll)
            with nest.loop(rest + nest.zero) as i:
                add(rounds * self._config.unroll + i, 1)
            for vector, row in np.ndindex(self._vectors, rows):
                at = self._results + channel + row
                self._set(at, vector, fma(self._get(at, vector), self._get(_FADE, vector), tile[row, vector]))

        nest.runs(width, size, nest.zero, -(-width // size), gather)

    def _finish(self) -> None:
        """Divides by the weights' total, and transposes."""
        nest, lanes, output = self._nest, self._lanes, self._output
        with nest.loop(self._vectors + nest.zero) as vector:
            factor = self._softmax.factor(self._get(_TOTAL, vector), self._get(_KEPT, vector))
            rows = self._query_rows(vector)

            def store(block: Index, width: int) -> None:
                first = self._results + block * lanes
                columns = [nest.let(self._get(first + i, vector) * factor) for i in range(width)]
                # The last query's own lane is stored after those that repeat it.
                for row, line in reversed(list(zip(rows, transpose(nest, columns, lanes), strict=True))):
                    nest.store(output.buffer, output.at(row, block * lanes), line, width)

            nest.blocks(self._problem.width, lanes, nest.zero, -(-self._problem.width // lanes), store)

    def _may_skip(self) -> bool:
        problem = self._problem
        masked = any(isinstance(x, Triangle) for x in self._workload.operands) or any(
            view.strides[-1] != 0 for view in problem.operands
        )
        plain = problem.keys.strides[-1] == problem.values.strides[-1] == 1
        return masked and plain and self._workload.rising and possibly(problem.context > self._config.keys)

    def _matters(self, first: Index, count: Index) -> Value:
        """False if the masks leave every weight of the block 0, so that skipping it changes nothing.

        No score exceeds the product of its query's and its key's lengths. A block in which a key or a value
        is not finite is never skipped, since its NaN passes through masks and weights of 0.
        """
        nest, lanes = self._nest, self._lanes
        matters = nest.register(splat(0.0, lanes))

        def test(key: Index, score: Callable[[int], Value]) -> None:
            for vector in range(self._vectors):
                excess = self._modified(score(vector), vector, key) - self._get(_PEAK, vector)
                matters.set(tirx.Select(excess < _NEGLIGIBLE, matters.get(), splat(1.0, lanes)))

        def total(vector: Value) -> Value:
            return tirx.Shuffle([sum_lanes(nest, [nest.let(vector)], lanes)], [0])

        test(first, lambda _: splat(0.0, lanes))  # a first look, which is all that most blocks cost
        with nest.when(total(matters.get()) < 1.0):
            squares = splat(nest.let(total(self._squares(first, count))), lanes)
            bounds = []
            for vector in range(self._vectors):
                product = at_least(self._get(_SQUARES, vector), 1.0) * (squares + 1.0)
                bounds.append(self._functions.let(tirx.sqrt(product) * 1.01))
                matters.set(tirx.Select(bounds[-1] < np.inf, matters.get(), splat(1.0, lanes)))
            with nest.loop(count + nest.zero) as key:
                test(first + key, bounds.__getitem__)
        return total(matters.get()) > 0.0

    def _squares(self, first: Index, count: Index) -> Value:
        """Its lanes add up to the sum of the squares of a block's keys and values."""
        nest, lanes = self._nest, self._lanes
        squares = nest.register(splat(0.0, lanes))
        with nest.loop(count + nest.zero) as key:
            of_key = splat(0.0, lanes)
            for matrix in (self._keys, self._values):
                for start in range(0, width := matrix.view.shape[-1], lanes):
                    at = matrix.at(first + key, start)
                    value = load_first(nest, matrix.buffer, at, min(width - start, lanes), lanes)
                    of_key = fma(value, value, of_key)
            squares.set(squares.get() + of_key)
        return squares.get()
