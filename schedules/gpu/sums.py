"""A block's tile of sums, in registers, and the code that adds a product of two tiles in shared memory to it.

Each micro-kernel has a class here. The layouts of the tensor cores' fragments are those of the PTX ISA's
sections "Matrix Fragments for mma.m16n8k8", "... mma.m16n8k16" and "ldmatrix". In them a warp's lane is one
of four *members* in one of eight *groups*.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tvm import tirx

from slicewright.schedules.gpu.block import Block, Index, Value, fma, number, pick, quad
from slicewright.schedules.gpu.spec import WARP
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.statements import Register


class Sums(ABC):
    """The left tile's rows are `tiling.pitch` apart, and the right one's `tiling.right_pitch`."""

    def __init__(self, block: Block, tiling: Tiling) -> None:
        self._block, self._tiling = block, tiling

    @staticmethod
    def of(block: Block, tiling: Tiling) -> "Sums":
        """All zero."""
        return _EMITTERS[tiling.micro_kernel.name](block, tiling)

    @abstractmethod
    def add_product(self, left: tirx.Buffer, right: tirx.Buffer, slots: tuple[Index, Index] = (0, 0)) -> None:
        """One step. Each buffer may hold several tiles, of which `slots` pick one each."""

    def write(self, tile: tirx.Buffer, pitch: int) -> None:
        """All the sums, into shared memory."""
        rows = self.rows()
        for column, quads in self.quads():
            for row, values in zip(rows, quads, strict=True):
                self._block.write_quad(tile, row * pitch + column, quad(values))

    @abstractmethod
    def rows(self, top: Index = 0) -> list[Index]:
        """This thread's, for a tile that starts at row `top`."""

    @abstractmethod
    def quads(self, first: Index = 0) -> Iterator[tuple[Index, list[list[Value]]]]:
        """A column, and each of `rows`' four sums from there on. All threads must take all of them."""

    @abstractmethod
    def scale(self, factors: Sequence[Value]) -> None:
        """Multiply each of `rows` by its factor."""


class _Threads(Sums):
    """Of four neighbouring lanes, two share each row and two each column, which halves the reads' cycles."""

    def __init__(self, block: Block, tiling: Tiling) -> None:
        super().__init__(block, tiling)
        pairs = tiling.down // 2, tiling.across // 2, 2, 2
        y_pair, x_pair, y_odd, x_odd = block.unravel(block.thread, pairs)
        self._y, self._x = block.let(2 * y_pair + y_odd), block.let(2 * x_pair + x_odd)
        self._sums = [[block.register(number(0)) for _ in range(tiling.columns)] for _ in range(tiling.rows)]

    def add_product(self, left: tirx.Buffer, right: tirx.Buffer, slots: tuple[Index, Index] = (0, 0)) -> None:
        block, tiling = self._block, self._tiling
        left_start = block.let((slots[0] * tiling.height + self._y) * tiling.pitch)
        right_start = block.let(slots[1] * tiling.step * tiling.right_pitch + 4 * self._x)
        with block.loop(tiling.step // 4, unroll=True) as k:
            offsets = [left_start + 4 * k + i * tiling.down * tiling.pitch for i in range(tiling.rows)]
            lefts = [block.lanes(block.read_quad(left, offset)) for offset in offsets]
            for lane in range(4):
                start, rights = right_start + (4 * k + lane) * tiling.right_pitch, []
                for j in range(0, tiling.columns, 4):
                    rights += block.lanes(block.read_quad(right, start + j * tiling.across))
                for row_sums, row_values in zip(self._sums, lefts, strict=True):
                    for total, value in zip(row_sums, rights, strict=True):
                        total.set(fma(row_values[lane], value, total.get()))

    def rows(self, top: Index = 0) -> list[Index]:
        return [self._block.let(top + i * self._tiling.down + self._y) for i in range(self._tiling.rows)]

    def quads(self, first: Index = 0) -> Iterator[tuple[Index, list[list[Value]]]]:
        for j in range(0, self._tiling.columns, 4):
            column = self._block.let(first + j * self._tiling.across + 4 * self._x)
            yield column, [[total.get() for total in row[j : j + 4]] for row in self._sums]

    def scale(self, factors: Sequence[Value]) -> None:
        for row, factor in zip(self._sums, factors, strict=True):
            for total in row:
                total.set(total.get() * factor)


class _Warps(Sums):
    """A warp's part of the tile is cut into matrices of 16 x 8.

    Of each, a lane holds the columns `2 * member` and the next, first in row `group` and then in `group + 8`.
    """

    def __init__(self, block: Block, tiling: Tiling) -> None:
        super().__init__(block, tiling)
        down, across, self._lane = block.unravel(block.thread, (tiling.down // 8, tiling.across // 4, WARP))
        self._top, self._first = block.let(down * (8 * tiling.rows)), block.let(across * (4 * tiling.columns))
        self._group, self._member = block.unravel(self._lane, (8, 4))
        zeros, matrices = quad([number(0)] * 4), range(tiling.columns // 2)
        self._sums = [[block.register(zeros) for _ in matrices] for _ in range(tiling.rows // 2)]

    @abstractmethod
    def _right_fragments(self, right: tirx.Buffer, slot: Index, k: Index) -> list[list[Value]]:
        """Two registers for each matrix of a row, for 32 bytes of the depth from `k` on."""

    def _right_start(self, slot: Index, k: Index) -> Index:
        return (slot * self._tiling.step + k) * self._tiling.right_pitch + self._first

    def add_product(self, left: tirx.Buffer, right: tirx.Buffer, slots: tuple[Index, Index] = (0, 0)) -> None:
        block, tiling = self._block, self._tiling
        # Lanes 0 to 15 point at the first 16 bytes of 16 rows, and the others at the next 16 bytes.
        row = slots[0] * tiling.height + self._top + (self._lane & 15)
        left_start = block.let(row * tiling.pitch + (self._lane >> 4) * tiling.run)
        with block.loop(tiling.step // (2 * tiling.run), unroll=True) as turn:
            k = block.let(turn * (2 * tiling.run))
            rights = self._right_fragments(right, slots[1], k)
            for i, row_sums in enumerate(self._sums):
                fragment = block.load("load_matrices", left, left_start + k + 16 * i * tiling.pitch)
                if tiling.micro_kernel.rounds_to == "tf32" and tiling.ahead:  # copies round nothing
                    fragment = block.hidden(quad([rounded(tiling, x) for x in block.lanes(fragment)]))
                self._multiply(row_sums, fragment, rights)

    def _multiply(self, sums: Sequence[Register], left: Value, rights: Sequence[Sequence[Value]]) -> None:
        for total, pair in zip(sums, rights, strict=True):
            self._block.call(self._tiling.micro_kernel.name, total.get(), left, *pair)

    def rows(self, top: Index = 0) -> list[Index]:
        return [self._block.let(top + self._top + 8 * i + self._group) for i in range(self._tiling.rows)]

    def scale(self, factors: Sequence[Value]) -> None:
        for i, row_sums in enumerate(self._sums):
            for total in row_sums:
                values = enumerate(self._block.lanes(total.get()))
                total.set(quad([value * factors[2 * i + place // 2] for place, value in values]))

    def pairs(self, matrix: int) -> list[list[Value]]:
        """Each row's two sums in the matrices of one column."""
        lanes = [self._block.lanes(row_sums[matrix].get()) for row_sums in self._sums]
        return [pair for values in lanes for pair in (values[:2], values[2:])]


class _Tf32(_Warps):
    """Four matrices share 32 columns, so that a lane both reads and ends with whole quads.

    Column `c` of matrix `j` stands for column `16 * (c % 2) + 4 * (c // 2) + j`.
    """

    def _right_fragments(self, right: tirx.Buffer, slot: Index, k: Index) -> list[list[Value]]:
        block, pitch = self._block, self._tiling.right_pitch
        within = self._member * pitch + 16 * (self._group & 1) + 4 * (self._group >> 1)
        start = block.let(self._right_start(slot, k) + within)
        fragments: list[list[Value]] = []
        for column in range(0, 4 * self._tiling.columns, 32):
            depths = [block.read_lanes(right, start + (down * pitch + column), 4) for down in (0, 4)]
            fragments += map(list, zip(*depths, strict=True))
        return fragments

    def quads(self, first: Index = 0) -> Iterator[tuple[Index, list[list[Value]]]]:
        for matrix in range(0, self._tiling.columns // 2, 4):
            rows = list(zip(*(self.pairs(matrix + j) for j in range(4)), strict=True))
            for odd in (0, 1):
                column = self._block.let(first + self._first + (8 * matrix + 16 * odd) + 4 * self._member)
                yield column, [[pair[odd] for pair in row] for row in rows]


class Float16Sums(_Warps):
    def _right_fragments(self, right: tirx.Buffer, slot: Index, k: Index) -> list[list[Value]]:
        block, tiling = self._block, self._tiling
        start = block.let(self._right_start(slot, k + (self._lane & 15)) + 8 * (self._lane >> 4))
        fragments = []
        for column in range(0, 4 * tiling.columns, 16):
            registers = block.lanes(block.load("load_transposed", right, start + column))
            fragments += [registers[:2], registers[2:]]
        return fragments

    def quads(self, first: Index = 0) -> Iterator[tuple[Index, list[list[Value]]]]:
        """Neighbours trade pairs: the even lane ends with a quad of one matrix, the odd with the next's."""
        block, odd = self._block, self._block.let(tirx.NE(self._member & 1, 0))
        for matrix in range(0, self._tiling.columns // 2, 2):
            rows = []
            for near, far in zip(self.pairs(matrix), self.pairs(matrix + 1), strict=True):
                given = [pick(odd, a, b) for a, b in zip(near, far, strict=True)]
                taken = [block.from_lane(x, 1) for x in given]
                rows.append([pick(odd, a, b) for a, b in zip(taken + far, near + taken, strict=True)])
            within = 8 * (self._member & 1) + 4 * (self._member >> 1)
            yield block.let(first + self._first + 8 * matrix + within), rows

    def write(self, tile: tirx.Buffer, pitch: int) -> None:
        start = self._block.let(self.rows()[0] * pitch + self._first + 2 * self._member)
        for matrix in range(self._tiling.columns // 2):
            for i, pair in enumerate(self.pairs(matrix)):
                self._block.call(
                    "store_pair", tirx.buffer_data(tile), start + 8 * (i * pitch + matrix), *pair
                )


_EMITTERS: dict[str, type[Sums]] = {
    "fma": _Threads,
    "mma_tf32": _Tf32,
    "mma_float16": Float16Sums,
    "mma_float16_twice": Float16Sums,
}


def rounded(tiling: Tiling, value: Value) -> Value:
    """As the micro-kernel takes it. A tensor core would only cut a float's last bits off."""
    tf32 = tiling.micro_kernel.rounds_to == "tf32"
    return tirx.call_pure_extern("float32", "round_to_tf32", value) if tf32 else value


def write_operand(block: Block, tiling: Tiling, tile: tirx.Buffer, offset: Index, values: Value) -> None:
    """Store a quad in shared memory, `rounded`."""
    if tiling.micro_kernel.rounds_to == "tf32":
        values = quad([rounded(tiling, value) for value in block.lanes(values)])
    block.write_quad(tile, offset, values)
