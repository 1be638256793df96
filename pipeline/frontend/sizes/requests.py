"""Finds sizes that a model accepts: the typical ones, and others to verify and measure it at."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.frontend.sizes.equations import change_symbols
from slicewright.pipeline.ir.graph import Graph
from slicewright.schedules.sizes import Symbol, at_sizes, symbols_in, typical

_FURTHEST = 1024  # how far from a wanted size, each way, one that suits the model is looked for
_FACTORS = (1 / 64, 1 / 8, 4, 64, 1024)
_QUICK_WORK = 3e8  # multiplications: a few hundredths of a second


def choose_typical(graph: Graph) -> None:
    """Moves the symbols' typical values to the nearest that the model accepts."""
    sizes = nearest_accepted(graph, graph.sizes.typical)
    if sizes is None:
        named = ", ".join(f"{x.name}={x.symbol.typical}" for x in graph.sizes.sources if not x.late)
        unmet = graph.sizes.unmet(graph.sizes.typical)
        raise ModelError(
            f"No sizes near {named} suit {unmet.cause if unmet else 'the model'}. "
            "Give some that the model takes, with --sample-inputs or --input-shape."
        )
    symbols = (source.symbol for source in graph.sizes.sources)
    change_symbols(graph, {x.number: replace(x, typical=n) for x, n in zip(symbols, sizes, strict=True)})


def requests_by_work(graph: Graph, work: int) -> list[list[int]]:
    """Accepted sizes at which `work` is some fractions and some multiples of the typical, as ranges allow."""
    usual = typical(work)

    def scaled(step: int) -> list[int]:
        """Every size of the inputs, times the same power of 2 ** (1 / 8)."""
        return [
            x.symbol.typical
            if x.late
            else min(max(round(x.symbol.typical * 2 ** (step / 8)), x.symbol.low, 1), x.symbol.high)
            for x in graph.sizes.sources
        ]

    found = {usual: graph.sizes.typical}
    for factor in (factor for factor in _FACTORS if factor <= 4 or factor * usual <= _QUICK_WORK):
        steps = range(-128, 128)
        step = steps[bisect_left(steps[:-1], factor * usual, key=lambda step: at_sizes(work, scaled(step)))]
        sizes = nearest_accepted(graph, scaled(step))
        if sizes and not any(other / 1.5 <= at_sizes(work, sizes) <= other * 1.5 for other in found):
            found[at_sizes(work, sizes)] = sizes
    return list(found.values())[1:]


def nearest_accepted(graph: Graph, wanted: Sequence[int], roundest: bool = True) -> list[int] | None:
    """Each requirement in turn is met by changing one size. With `roundest`, 256 is preferred to 255."""
    sizes = _consistent(graph, wanted)
    for count, requirement in enumerate(graph.sizes.requirements, 1):
        if not requirement.holds(sizes):
            numbers = [
                x.number
                for side in (requirement.left, requirement.right)
                for x in sorted(symbols_in(side), key=lambda x: -x.number)
            ]
            tried = (
                _consistent(graph, [*sizes[:number], value, *sizes[number + 1 :]])
                for number in numbers
                for value in _near(graph.sizes.sources[number].symbol, sizes[number], roundest)
            )
            earlier = graph.sizes.requirements[:count][::-1]
            sizes = next((x for x in tried if all(each.holds(x) for each in earlier)), [])
            if not sizes:
                return None
    inside = all(
        x.symbol.low <= size <= x.symbol.high for x, size in zip(graph.sizes.sources, sizes, strict=True)
    )
    return sizes if inside and graph.sizes.unmet(sizes) is None else None


def _consistent(graph: Graph, sizes: Sequence[int]) -> list[int]:
    """A size that follows from others, as a mask's length does from the cache's, takes that value."""
    return [
        at_sizes(graph.types[x.tensor].shape[x.axis], sizes) if x.tensor in graph.types else size
        for x, size in zip(graph.sizes.sources, sizes, strict=True)
    ]


def _near(symbol: Symbol, wanted: int, roundest: bool) -> Iterator[int]:
    def distance(value: int) -> float:
        return abs(math.log((value + 1) / (wanted + 1))) - (
            math.gcd(value, 64).bit_length() / 8 if roundest else 0
        )

    near = range(max(wanted - _FURTHEST, 0), wanted + _FURTHEST)
    values = {*near, *(wanted >> halvings for halvings in range(32))}
    return iter(sorted((value for value in values if symbol.low <= value <= symbol.high), key=distance))
