"""Which processors can run each unit of a model, and where a subgraph may usefully end."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence


class Analysis:
    """Neighbours that the same processors can run are merged into a segment; a subgraph is a run of segments.

    A request that is stopped goes on from any unit, so a subgraph may also begin inside a segment.
    `cuts` are further ends of segments: where the plan found it worthwhile to change processor.
    """

    def __init__(self, units: int, able: Mapping[str, Sequence[bool]], cuts: Iterable[int] = ()) -> None:
        self.units = units
        self.able = {name: list(flags) for name, flags in able.items() if any(flags)}
        changes = {
            unit for flags in self.able.values() for unit in range(1, units) if flags[unit] != flags[unit - 1]
        }
        self.ends = sorted(changes | {cut for cut in cuts if 0 < cut < units} | {units})
        self._reach = {name: _reach(flags) for name, flags in self.able.items()}

    def segment_end(self, unit: int) -> int:
        return self.ends[bisect_right(self.ends, unit)]

    def reach(self, processor: str, unit: int) -> int:
        """The end of the longest subgraph that begins at `unit`, or `unit` if the processor cannot run it."""
        reach = self._reach.get(processor)
        return unit if reach is None else reach[unit]

    def unsupported(self) -> list[int]:
        return [unit for unit in range(self.units) if not any(flags[unit] for flags in self.able.values())]


def _reach(able: Sequence[bool]) -> list[int]:
    reach = list(range(len(able) + 1))
    for unit in reversed(range(len(able))):
        if able[unit]:
            reach[unit] = reach[unit + 1]
    return reach
