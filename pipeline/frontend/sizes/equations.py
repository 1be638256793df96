"""Records what nodes require of open sizes, and rewrites the graph's shapes to make use of it.

Where two sizes must be equal, a part of one is replaced everywhere so that they become the same formula. A
U-Net's `height // 8`, say, becomes `2 * (height // 16)`. Later stages can then compare shapes with `==`.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.open_sizes import Requirement
from slicewright.schedules.sizes import (
    Size,
    Symbol,
    Undecided,
    at_sizes,
    exact_quotient,
    least,
    map_sizes,
    possibly,
    surely,
    symbols_in,
)
from slicewright.schedules.sizes.algebra import Atom, bounds, of_atom, terms_of

T = TypeVar("T")


def cause(node: Node) -> str:
    return f"node {node.origin}"


def settled(graph: Graph, value: T) -> T:
    """`value` in the terms that the graph's shapes use now."""
    symbols = {source.symbol.number: source.symbol for source in graph.sizes.sources}

    def current(atom: Atom) -> int | None:
        return of_atom(symbols[atom.number]) if isinstance(atom, Symbol) else None

    return map_sizes(map_sizes(value, _rewriter(current)), _rewriter(graph.sizes.replaced.get))


def require_equal(graph: Graph, node: Node, left: int, right: int) -> None:
    """Raises `ValueError` if they never are, and `Undecided` if they cannot be made one formula."""
    left, right = settled(graph, (left, right))
    if left == right:
        return
    if not possibly(left >= right) or not possibly(left <= right):
        raise ValueError(f"it needs two sizes to be equal, which are {graph.spell((left, right))}")
    for common in (left, right, *map(of_atom, next(iter(terms_of(left))))):
        parts = exact_quotient(left, common), exact_quotient(right, common)
        if isinstance(common, Size) and parts[0] is not None and parts[1] is not None and 0 not in parts:
            return require_equal(graph, node, parts[0], parts[1])
    for whole, part in ((left, right), (right, left)):
        # A table of 512 positions, cut to the length: that is a limit on the length, and best said so.
        symbol = whole.atom if isinstance(whole, Size) else None
        if (
            isinstance(symbol, Symbol)
            and part == least(whole, limit := bounds(part)[1])
            and limit > symbol.low
        ):
            narrower = replace(symbol, high=limit, typical=min(symbol.typical, limit))
            return change_symbols(graph, {symbol.number: narrower})
    for atom, value in _solutions(graph, left - right):
        rewrite = _rewriter({atom: value}.get)
        if map_sizes(left - right, rewrite) == 0 and map_sizes(value, rewrite) == value:
            graph.sizes.requirements.append(Requirement(left, "==", right, cause(node)))
            _rewrite_graph(graph, rewrite)
            graph.sizes.replaced[atom] = value
            return
    raise Undecided(f"{left} and {right} cannot be made one formula")


def require_at_least(graph: Graph, node: Node, left: int, right: int) -> None:
    """`left - right` must not fall as a symbol grows. If it has only one, that one's range is narrowed."""
    left, right = settled(graph, (left, right))
    if not possibly(left >= right):
        raise ValueError(
            f"it needs the first of these sizes to reach the second: {graph.spell((left, right))}"
        )
    if surely(left >= right):
        return
    graph.sizes.requirements.append(Requirement(left, ">=", right, cause(node)))
    symbol, *others = symbols_in(left - right)
    values = range(symbol.low, symbol.high)
    if not others and (
        skipped := bisect_left(values, True, key=lambda n: at_sizes(left - right, {symbol.number: n}) >= 0)
    ):
        low = symbol.low + skipped
        change_symbols(graph, {symbol.number: replace(symbol, low=low, typical=max(symbol.typical, low))})


def change_symbols(graph: Graph, symbols: Mapping[int, Symbol]) -> None:
    """Gives symbols, by number, a narrower range or another typical value."""
    sizes = graph.sizes
    sizes.sources = [replace(x, symbol=symbols.get(x.symbol.number, x.symbol)) for x in sizes.sources]
    rewrite = _rewriter(
        lambda x: of_atom(symbols[x.number]) if isinstance(x, Symbol) and x.number in symbols else None
    )
    _rewrite_graph(graph, rewrite)
    keys = ((map_sizes(of_atom(atom), rewrite), value) for atom, value in sizes.replaced.items())
    sizes.replaced = {key.atom: value for key, value in keys if isinstance(key, Size) and key.atom}


def _solutions(graph: Graph, zero: int) -> Iterator[tuple[Atom, int]]:
    """Each atom for which the equation can be solved, with its value. The simplest values come first."""
    found = []
    for monomial, factor in terms_of(zero).items():
        if (
            len(monomial) == 1
            and (value := exact_quotient(factor * of_atom(monomial[0]) - zero, factor)) is not None
        ):
            known, needed = (
                max((s.number for s in symbols_in(x)), default=0) for x in (of_atom(monomial[0]), value)
            )
            if needed <= known or not graph.sizes.wait(value):  # no size may wait for one that is known later
                shifted = any(factor < 0 for factor in terms_of(value).values())
                found.append(((shifted, isinstance(monomial[0], Symbol), -known), monomial[0], value))
    return ((atom, value) for _, atom, value in sorted(found, key=lambda item: item[0]))


def _rewriter(replacement: Callable[[Atom], int | None]) -> Callable[[Size], int]:
    return cache(lambda size: size.rebuild(replacement))


def _rewrite_graph(graph: Graph, rewrite: Callable[[Size], int]) -> None:
    for name, tensor in graph.types.items():
        if any(isinstance(extent, Size) for extent in tensor.shape):
            graph.types[name] = map_sizes(tensor, rewrite)
    for name, array in graph.open_constants.items():
        values = map_sizes(tuple(array.flat), rewrite)
        graph.open_constants[name] = np.array(values, object).reshape(array.shape)
    graph.sizes.replaced = {atom: map_sizes(value, rewrite) for atom, value in graph.sizes.replaced.items()}
