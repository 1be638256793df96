"""Shares each of many reductions between a team of threads, so that a few long ones still fill the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx

from slicewright.schedules.cpu.loops import Register
from slicewright.schedules.gpu.block import Block, Condition, Index, Value, both
from slicewright.schedules.gpu.kernel import ceil_div
from slicewright.schedules.gpu.spec import WARP, GpuSpec

Combine = Callable[[list[Value], list[Value]], Sequence[Value]]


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
        threads = 1 << (min(256, spec.block_threads).bit_length() - 1)
        # Where neighbouring teams read neighbouring memory, a block has enough to use whole 32-byte sectors.
        largest = threads if adjacent else max(threads // min(8 // lanes, count), 1)
        size = 1
        while 2 * size <= largest and extent >= 12 * size:
            idle = count * size < 512 * spec.multiprocessors
            # A long sum in one thread would also lose accuracy.
            if not (idle or (adjacent and size < WARP) or extent > 4096 * size):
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
        self.item: Index = item if whole else block.let(tirx.min(item, teams.count - 1))
        self.exists: Condition = whole or item < teams.count
        self.leads = both(self.exists, teams.size == 1 or tirx.EQ(self._rank, 0))

    @contextmanager
    def terms(self) -> Iterator[Index]:
        """Loop over this thread's terms."""
        teams = self._teams
        rounds = ceil_div(teams.extent, teams.size)
        with self._block.loop(rounds, unroll=rounds <= 12) as step:
            term = self._block.let(step * teams.size + self._rank)
            with self._block.when(teams.extent % teams.size == 0 or term < teams.extent):
                yield term

    def gather(self, totals: Sequence[Register], combine: Combine, to_all: bool = False) -> None:
        """Combine the team's totals, as a tree through shared memory, for the thread that `leads` or `to_all`."""
        block, teams = self._block, self._teams
        if teams.size == 1:
            return
        dtypes = [str(total.get().ty.dtype) for total in totals]
        shared = [block.shared(teams.threads, dtype) for dtype in dtypes]
        for buffer, total in zip(shared, totals, strict=True):
            block.write(buffer, block.thread, total.get())
        with block.loop(teams.size.bit_length() - 1, unroll=True) as level:
            block.barrier()
            distance = block.let(tirx.const(teams.size // 2, "int32") >> level)
            with block.when(self._rank < distance):
                theirs = [block.read(buffer, block.thread + distance * self._spacing) for buffer in shared]
                merged = [block.let(value) for value in combine([total.get() for total in totals], theirs)]
                for buffer, total, value in zip(shared, totals, merged, strict=True):
                    total.set(value)
                    block.write(buffer, block.thread, value)
        if to_all:
            block.barrier()
            for buffer, total in zip(shared, totals, strict=True):
                total.set(block.read(buffer, block.thread - self._rank * self._spacing))
