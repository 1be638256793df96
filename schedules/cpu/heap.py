"""A binary heap of a tensor's elements, for the operators that rank them."""

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.loops import Index, Nest, Value, index
from slicewright.schedules.operators.functions import bits_as, dtype_of, is_nan, like

Entry = tuple[Value, Value]  # a key and a position, both int64
ENTRY_BYTES = 16


def sort_key(nest: Nest, value: Value) -> Value:
    """An int64 that is ordered as the values are. The two zeros are equal, and a NaN is above all."""
    value, dtype = nest.let(value), dtype_of(value)
    if "float" not in dtype:
        return nest.let(value.astype("int64"))
    bits = nest.let(bits_as(value, dtype.replace("float", "int")))
    most = like(bits, np.iinfo(dtype_of(bits)).max)
    key = tirx.Select(bits < 0, -(bits & most), bits)
    return nest.let(tirx.Select(is_nan(value), most, key).astype("int64"))


class Heap:
    """An entry is better than another if its key is greater or, with equal keys, its position is earlier."""

    def __init__(self, nest: Nest, memory: tirx.Buffer, best_on_top: bool) -> None:
        self._nest, self._memory, self._best_on_top = nest, memory, best_on_top

    def __getitem__(self, slot: Index) -> Entry:
        key, position = (self._nest.let(self._nest.load(self._memory, 2 * slot + i)) for i in (0, 1))
        return key, position

    def __setitem__(self, slot: Index, entry: Entry) -> None:
        for i, value in enumerate(entry):
            self._nest.store(self._memory, 2 * slot + i, index(value))

    def _above(self, a: Entry, b: Entry) -> Value:
        (key, position), (other_key, other_position) = (a, b) if self._best_on_top else (b, a)
        return tirx.Or(key > other_key, tirx.And(tirx.EQ(key, other_key), position < other_position))

    def order(self, count: Index) -> None:
        """Make a heap of the first `count` slots."""
        with self._nest.loop(count // 2) as i:
            slot = self._nest.let(count // 2 - 1 - i)
            self.sink(self[slot], slot, count)

    def pop(self, count: Index) -> Entry:
        """The top of `count` entries, which leaves one fewer."""
        top = self[0]
        self.sink(self[count - 1], 0, count - 1)
        return top

    def sink(self, entry: Entry, slot: Index, count: Index) -> None:
        """Put `entry` in the place of `slot`, or as far below it as it belongs."""
        nest, count = self._nest, self._nest.let(index(count))
        hole, end = nest.register(index(slot)), nest.register(count)
        with nest.repeat_while(2 * hole.get() + 1 < end.get()):
            left = nest.let(2 * hole.get() + 1)
            right = nest.let(tirx.min(left + 1, count - 1))
            child = nest.let(tirx.Select(self._above(self[right], self[left]), right, left))
            below = self[child]
            with nest.when(self._above(below, entry)):
                self[hole.get()] = below
                hole.set(child)
            with nest.otherwise():
                end.set(index(0))
        self[hole.get()] = entry
