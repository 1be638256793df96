"""Takes one query through all the keys, a block at a time: a class token, or the new token of a decoder.

A vector's lanes are keys in the scores, and channels in the results.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from tvm import tirx

from slicewright.schedules.cpu.attention.problem import AttentionProblem
from slicewright.schedules.cpu.attention.scores import Matrix, modify_scores
from slicewright.schedules.cpu.attention.weights import FIRST_PEAK, Softmax
from slicewright.schedules.cpu.generic.evaluate import across_lanes
from slicewright.schedules.cpu.generic.memory import bind
from slicewright.schedules.cpu.loops import Index, Nest, Value, divide, fma, index, minimum, splat
from slicewright.schedules.cpu.shuffles import load_first, sum_lanes
from slicewright.schedules.operators.functions import InlineFunctions, spread

_KEYS = 128  # in a block
_SUMS = 8  # vectors: as many as keep the multiply-adds from waiting for each other


def single_vectors(problem: AttentionProblem) -> int:
    """Of the scratch: a block's weights, the results and the query."""
    return sum(-(-n // problem.spec.isa.lanes) for n in (_KEYS, problem.width, problem.depth))


class SingleWriter:
    """`matrices` go with `problem.views`. Keys and values have their channels innermost."""

    def __init__(
        self,
        problem: AttentionProblem,
        nest: Nest,
        matrices: Sequence[Matrix],
        scratch: tirx.Buffer,
        query: Index,
    ) -> None:
        self._problem, self._nest, self._scratch, self._query = problem, nest, scratch, query
        self._queries, self._keys, self._values, *self._operands, self._output = matrices
        self._lanes = lanes = problem.spec.isa.lanes
        self._results, self._packed = _KEYS, _KEYS + -(-problem.width // lanes) * lanes
        self._functions = InlineFunctions(partial(bind, nest))
        self._softmax, self._zero = Softmax(problem, self._functions), splat(0.0, lanes)
        # All lanes hold the same peak, and each its own part of the other two.
        self._peak = nest.register(splat(FIRST_PEAK, lanes))
        self._total, self._kept = nest.register(self._zero), nest.register(self._zero)

    def write(self) -> None:
        nest, problem, lanes = self._nest, self._problem, self._lanes
        for channel in range(0, problem.depth, lanes):
            value = self._channels(self._queries, self._query, channel) * self._softmax.query_scale
            nest.store(self._scratch, self._packed + channel, value)
        for channel in range(0, problem.width, lanes):
            nest.store(self._scratch, self._results + channel, self._zero)
        with nest.loop(-(-problem.context // _KEYS)) as block:
            first = nest.let(block * _KEYS)
            count = nest.let(minimum(problem.context - first, _KEYS))
            earlier = self._functions.let(self._peak.get())
            self._score(first, count)
            fade = self._softmax.weigh(earlier, self._peak.get())
            self._weigh(count, fade)
            for start in range(0, problem.width, _SUMS * lanes):
                channels = range(start, min(start + _SUMS * lanes, problem.width), lanes)
                self._gather_values(first, count, channels, self._softmax.usable(fade))
        factor = self._softmax.factor(*(self._across(x.get(), tirx.Add) for x in (self._total, self._kept)))
        for channel in range(0, problem.width, lanes):
            at, result = self._output.at(self._query, channel), self._get(self._results + channel)
            nest.store(self._output.buffer, at, nest.let(result * factor), problem.width - channel)

    def _get(self, offset: Index) -> Value:
        return self._nest.load(self._scratch, offset, self._lanes)

    def _channels(self, matrix: Matrix, row: Index, first: int) -> Value:
        count = min(matrix.view.shape[-1] - first, self._lanes)
        return load_first(self._nest, matrix.buffer, matrix.at(row, first), count, self._lanes)

    def _across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return spread(across_lanes(self._nest, vector, combine), self._lanes)

    def _score(self, first: Index, count: Index) -> None:
        """Lanes beyond the last key repeat it."""
        nest, lanes, workload = self._nest, self._lanes, self._problem.workload
        last = self._problem.context - 1
        with nest.loop(divide(count + lanes - 1, lanes)[0] + nest.zero) as vector:
            start = nest.let(first + vector * lanes)
            keys = [self._keys.below(nest, minimum(start + lane, last)) for lane in range(lanes)]
            sums = [self._zero] * lanes
            for channel in range(0, self._problem.depth, lanes):
                query = nest.let(self._get(self._packed + channel))
                sums = [
                    nest.let(fma(query, self._channels(key, 0, channel), total))
                    for key, total in zip(keys, sums, strict=True)
                ]
            scores = self._functions.let(sum_lanes(nest, sums, lanes))
            numbers = tirx.min(tirx.Ramp(index(start), index(1), lanes), splat(index(last), lanes))
            values = modify_scores(nest, workload, self._operands, scores, self._query, numbers)
            if workload.dropped is not None:
                self._kept.set(tirx.Select(values[workload.dropped], self._kept.get(), splat(1.0, lanes)))
            nest.store(self._scratch, vector * lanes, values[workload.result])
            self._peak.set(tirx.max(self._peak.get(), values[workload.result]))
        self._peak.set(self._across(self._peak.get(), tirx.max))

    def _weigh(self, count: Index, fade: Value) -> None:
        nest, lanes, total = self._nest, self._lanes, self._total
        lane = tirx.Ramp(tirx.const(0, "int32"), tirx.const(1, "int32"), lanes)
        total.set(total.get() * fade)
        with nest.loop(divide(count + lanes - 1, lanes)[0] + nest.zero) as vector:
            weight = self._softmax.weigh(self._get(vector * lanes), self._peak.get())
            real = lane < splat(index(count - vector * lanes).astype("int32"), lanes)
            total.set(total.get() + tirx.Select(real, weight, self._zero))
            nest.store(self._scratch, vector * lanes, self._softmax.usable(weight))

    def _gather_values(self, first: Index, count: Index, channels: range, fade: Value) -> None:
        nest, values = self._nest, self._values.below(self._nest, first)
        chains = [[nest.register(self._zero) for _ in channels] for _ in range(_SUMS // len(channels))]

        def add(key: Index, chain: int) -> None:
            weight = nest.let(splat(nest.load(self._scratch, key), self._lanes))
            for channel, total in zip(channels, chains[chain], strict=True):
                total.set(fma(weight, self._channels(values, key, channel), total.get()))

        rounds, rest = map(nest.let, divide(count, len(chains)))
        with nest.loop(rounds + nest.zero) as i:
            for chain in range(len(chains)):
                add(i * len(chains) + chain, chain)
        with nest.loop(rest + nest.zero) as i:
            add(rounds * len(chains) + i, 0)
        for channel, *totals in zip(channels, *chains, strict=True):
            at, total = self._results + channel, reduce(tirx.Add, (x.get() for x in totals))
            nest.store(self._scratch, at, fma(self._get(at), fade, total))
