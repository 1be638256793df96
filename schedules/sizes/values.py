"""Finds and replaces the sizes in shapes, views, workloads and kernels: tuples and frozen dataclasses."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from slicewright.schedules.sizes.algebra import Atom, Size, Symbol, bounds

T = TypeVar("T")


def map_sizes(value: T, function: Callable[[Size], int]) -> T:
    """A value that holds no open size is returned as it is."""
    given: Any = value
    if isinstance(given, Size):
        given = function(given)
    elif isinstance(given, tuple):
        items = [map_sizes(item, function) for item in given]
        if any(new is not old for new, old in zip(items, given, strict=True)):
            given = given._make(items) if hasattr(given, "_make") else tuple(items)
    elif dataclasses.is_dataclass(given) and not isinstance(given, type):
        fields = {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
        changes = {name: new for name, old in fields.items() if (new := map_sizes(old, function)) is not old}
        given = dataclasses.replace(given, **changes) if changes else given
    return given


def typical(value: T) -> T:
    """The fixed value that searches, cost models and heuristics work on. Never base correctness on it."""
    return map_sizes(value, lambda size: size.typical)


def magnitude(size: int) -> tuple[int, int]:
    """A key that sorts strides. Of two that are typically equal, the one that can grow comes last."""
    return abs(typical(size)), max(map(abs, bounds(size)))


def at_sizes(value: T, sizes: Sequence[int] | Mapping[int, int]) -> T:
    """The value for one request, whose `sizes` are by symbol number."""
    return map_sizes(
        value, lambda size: size.rebuild(lambda x: sizes[x.number] if isinstance(x, Symbol) else None)
    )


def spell(size: int, names: Sequence[str] | Mapping[int, str]) -> str:
    """For people. `names` are the symbols', by number."""

    def name(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return names[atom.number]
        left, right = spell(atom.left, names), spell(atom.right, names)
        if atom.op != "div":
            return f"{atom.op}({left}, {right})"
        return "({} // {})".format(
            *(f"({text})" if " " in text or "*" in text else text for text in (left, right))
        )

    return size.spell(name) if isinstance(size, Size) else str(size)


def symbols_in(value: object) -> set[Symbol]:
    found: set[Symbol] = set()

    def note(size: Size) -> Size:
        found.update(size.symbols)
        return size

    map_sizes(value, note)
    return found


def is_open(value: object) -> bool:
    return bool(symbols_in(value))
