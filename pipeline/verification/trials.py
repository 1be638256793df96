"""The values at which open sizes are checked: the ends of their ranges, and awkward ones between."""

from collections.abc import Iterator, Sequence

from slicewright.pipeline.frontend.sizes.requests import nearest_accepted
from slicewright.pipeline.ir.graph import Graph
from slicewright.schedules.sizes import LARGEST, Symbol, at_sizes

# A trial's tensors, added up, take at most the larger of these, so ONNX Runtime needs a second or so.
_AFFORDABLE_BYTES = 256 << 20
_TIMES_TYPICAL = 4
_MOST_ENDS = 8
_FATAL_IF_EMPTY = ("Einsum", "InstanceNormalization")  # ONNX Runtime can end the process on an empty operand


def trial_sizes(graph: Graph) -> list[list[int]]:
    """Each is a request that the model accepts. A range's end that is too costly to try is halved."""
    symbols = [source.symbol for source in graph.sizes.sources if not source.late]
    late = graph.sizes.typical[len(symbols) :]
    nbytes = sum(tensor.nbytes for name, tensor in graph.types.items() if name not in graph.constants)
    budget = max(_AFFORDABLE_BYTES, _TIMES_TYPICAL * at_sizes(nbytes, graph.sizes.typical))
    operands = (name for node in graph.nodes if node.origin.op in _FATAL_IF_EMPTY for name in node.inputs)
    fragile = {graph.types[name].size for name in operands if name in graph.types}
    trials = {}
    for wanted in _wanted(symbols):
        sizes = [*(min(max(size, x.low), x.high) for x, size in zip(symbols, wanted, strict=True)), *late]
        while at_sizes(nbytes, sizes) > budget and (large := _furthest(symbols, sizes)):
            sizes[large.number] = max(sizes[large.number] // 2, large.typical)
        accepted = nearest_accepted(graph, sizes, roundest=False)
        if accepted and all(at_sizes(count, accepted) for count in fragile):
            trials[tuple(accepted)] = accepted
    return list(trials.values()) if symbols else []


def _wanted(symbols: Sequence[Symbol]) -> Iterator[list[int]]:
    yield [x.low for x in symbols]
    yield [1 for _ in symbols]
    # These differ from each other, and fill neither a vector nor a tile.
    yield [2 + x.number if x.typical < 8 else x.typical // 5 + 2 * x.number | 1 for x in symbols]
    yield [x.typical + 1 if x.typical < 8 else x.typical * 2 // 3 + 2 * x.number | 1 for x in symbols]
    for end in symbols[:_MOST_ENDS]:
        yield [x.low if x is end else 3 for x in symbols]
        high = end.high if end.high < LARGEST else 2 * end.typical + 5
        yield [high if x is end else max(x.typical // 4, 1) for x in symbols]


def _furthest(symbols: Sequence[Symbol], sizes: Sequence[int]) -> Symbol | None:
    above = (symbol for symbol in symbols if sizes[symbol.number] > symbol.typical)
    return max(above, key=lambda symbol: sizes[symbol.number] / max(symbol.typical, 1), default=None)
