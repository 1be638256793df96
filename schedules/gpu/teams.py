"""Shares each of many reductions between a team of threads, so that a few long ones still fill the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx

from slicewright.schedules.gpu.block import Block, Condition, Index, Value, as_index, both
from slicewright.schedules.gpu.kernel import ceil_div
from slicewright.schedules.gpu.spec import WARP, GpuSpec
from slicewright.schedules.sizes import is_open, least, surely, typical
from slicewright.schedules.statements import Register

Combine = Callable[[list[Value], list[Value]], Sequence[Value]]

_MOST_HELD = 24
_LONGEST_RUN = 128
_LONGEST_OPEN_RUN = 512


@dataclass(frozen=True)
class Teams:
    """`count` reductions over `extent` terms each. A team has `size` threads, a power of two."""

    count: int
    extent: int
    size: int
    threads: int
    adjacent: bool  # a reduction's terms are neighbours in memory, and so are its threads in the block

    @staticmethod
    def choose(count: int, extent: int, adjacent: bool, spec: GpuSpec, lanes: int = 1) -> "Teams":
        usual_count, usual_extent = max(typical(count), 1), typical(extent)
        threads = 1 << (min(256, spec.block_threads).bit_length() - 1)
        # Where neighbouring teams read neighbouring memory, a block has enough to use whole 32-byte sectors.
        largest = threads if adjacent else max(threads // min(8 // lanes, usual_count), 1)
        size = 1
        while 2 * size <= largest and usual_extent >= 12 * size:
            idle = usual_count * size < 512 * spec.multiprocessors
            if not (idle or (adjacent and size < WARP)):
                break
            size *= 2
        return Teams(count, extent, size, threads if size > 1 else min(threads, 128), adjacent)

    @property
    def blocks(self) -> int:
        return ceil_div(self.count * self.size, self.threads)


class Team:
    """One thread's part. Threads past the last reduction repeat it, since all must reach the barriers."""

    def __init__(self, block: Block, teams: Teams) -> None:
        self._block, self._teams = block, teams
        per_block = teams.threads // teams.size
        if teams.adjacent:
            team, self._rank = block.unravel(block.thread, (per_block, teams.size))
        else:
            self._rank, team = block.unravel(block.thread, (teams.size, per_block))
        self._spacing = 1 if teams.adjacent else per_block
        item = block.let(block.index * per_block + team)
        whole = teams.count % per_block == 0
        self.item: Index = item if whole else block.let(tirx.min(item, as_index(teams.count - 1)))
        self.exists: Condition = whole or item < teams.count
        self.leads = both(self.exists, teams.size == 1 or tirx.EQ(self._rank, 0))

    @contextmanager
    def terms(self, first: Index = 0, rounds: int | None = None) -> Iterator[Index]:
        """Loop over this thread's terms, or over `rounds` of them from its `first`."""
        teams = self._teams
        rounds = ceil_div(teams.extent, teams.size) if rounds is None else rounds
        with self._block.loop(rounds, unroll=not is_open(rounds) and rounds <= 12) as step:
            term = self._block.let((first + step) * teams.size + self._rank)
            with self._block.when(teams.extent % (rounds * teams.size) == 0 or term < teams.extent):
                yield term

    def few_terms(self) -> list[tuple[Index, Condition]]:
        """This thread's terms, if its registers can hold them, and which exist. Others repeat the last."""
        teams, rounds = self._teams, ceil_div(self._teams.extent, self._teams.size)
        if is_open(rounds) or rounds > _MOST_HELD or teams.size == 1:
            return []
        *whole, last = (self._block.let(self._rank + step * teams.size) for step in range(rounds))
        if teams.extent % teams.size == 0:
            return [(term, True) for term in (*whole, last)]
        clamped = self._block.let(tirx.min(last, teams.extent - 1))
        return [*((term, True) for term in whole), (clamped, last < teams.extent)]

    def reduce(
        self,
        neutral: Sequence[Value],
        read: Callable[[Index], list[Value]],
        combine: Combine,
        to_all: bool = False,
    ) -> list[Value]:
        """The team's totals of `read(term)`, for the thread that `leads`, or else `to_all`."""
        block = self._block
        # A long sum is split into runs, because small terms added to one large total are rounded away.
        rounds = ceil_div(self._teams.extent, self._teams.size)
        if surely(rounds <= _LONGEST_RUN):
            run = rounds
        else:
            run = least(rounds, _LONGEST_OPEN_RUN) if is_open(rounds) else math.isqrt(rounds)
        totals = [block.register(value) for value in neutral]
        with block.loop(1 if run == rounds else ceil_div(rounds, run)) as number:
            partial = totals if run == rounds else [block.register(value) for value in neutral]
            with self.terms(number * run, run) as term:
                self._accumulate(combine, partial, read(term))
            if partial is not totals:
                self._accumulate(combine, totals, [total.get() for total in partial])
        return self.gather([total.get() for total in totals], combine, to_all)

    def gather(self, values: Sequence[Value], combine: Combine, to_all: bool) -> list[Value]:
        """Combines the values of the team's threads."""
        totals = [self._block.register(value) for value in values]
        floats = all(str(value.ty.dtype) == "float32" for value in values)
        if self._block.language == "cuda" and self._teams.adjacent and floats:
            self._in_warps(totals, combine)
        elif self._teams.size > 1:
            self._as_tree(totals, combine, to_all)
        return [total.get() for total in totals]

    def _accumulate(self, combine: Combine, totals: Sequence[Register], values: list[Value]) -> None:
        merged = [self._block.let(value) for value in combine([total.get() for total in totals], values)]
        for total, value in zip(totals, merged, strict=True):
            total.set(value)

    def _in_warps(self, totals: Sequence[Register], combine: Combine) -> None:
        """Lanes trade their totals, and a team of several warps then needs one barrier."""
        block, size = self._block, self._teams.size
        for level in range(min(size, WARP).bit_length() - 1):
            self._accumulate(combine, totals, [block.from_lane(total.get(), 1 << level) for total in totals])
        if size <= WARP:
            return
        shared, first = [block.shared(block.threads) for _ in totals], block.let(block.thread - self._rank)
        for buffer, total in zip(shared, totals, strict=True):
            block.write(buffer, block.thread, total.get())
        block.barrier()
        for buffer, total in zip(shared, totals, strict=True):
            total.set(block.read(buffer, first))
        for warp in range(WARP, size, WARP):
            self._accumulate(combine, totals, [block.read(buffer, first + warp) for buffer in shared])

    def _as_tree(self, totals: Sequence[Register], combine: Combine, to_all: bool) -> None:
        """Through shared memory."""
        block, teams = self._block, self._teams
        dtypes = [str(total.get().ty.dtype) for total in totals]
        shared = [block.shared(teams.threads, dtype) for dtype in dtypes]
        for buffer, total in zip(shared, totals, strict=True):
            block.write(buffer, block.thread, total.get())
        with block.loop(teams.size.bit_length() - 1, unroll=True) as level:
            block.barrier()
            distance = block.let(tirx.const(teams.size // 2, "int32") >> level)
            with block.when(self._rank < distance):
                theirs = block.thread + distance * self._spacing
                self._accumulate(combine, totals, [block.read(buffer, theirs) for buffer in shared])
                for buffer, total in zip(shared, totals, strict=True):
                    block.write(buffer, block.thread, total.get())
        if to_all:
            block.barrier()
            for buffer, total in zip(shared, totals, strict=True):
                total.set(block.read(buffer, block.thread - self._rank * self._spacing))
