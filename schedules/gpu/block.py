"""Writes what one thread of a block does, in TIR.

Indices are 32 bits wide, which halves their registers. A *quad* is four neighbouring floats moved by one
access. A buffer of float16 is read and written as floats too. An open size is a parameter of the kernel, so
the host computes it once. The macros named here are defined for each language in `preambles`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import tvm
from tvm import te, tirx

from slicewright.schedules import sizes
from slicewright.schedules.gpu.spec import Language
from slicewright.schedules.sizes.algebra import EXPRESSION
from slicewright.schedules.sizes.expressions import expression
from slicewright.schedules.statements import Statements
from slicewright.targets.micro_kernels import element_bytes

Index = Any  # a Python int or an int32 expression
Value = Any  # a TIR expression
Condition = Any  # a Python bool or a TIR expression

STATUS = -1  # the number of the one-word buffer that a kernel sets when an index tensor is out of range
_UNBOUNDED = (1 << 31) - 1


def number(value: float) -> Value:
    return tirx.const(value, "float32")


def as_index(index: Index) -> Value:
    """As a TIR expression."""
    if isinstance(index, sizes.Size):
        return expression(index)
    return tirx.const(index, "int32") if isinstance(index, int) else index


def _tested(condition: Condition) -> Condition:
    return as_index(condition.margin) >= 0 if isinstance(condition, sizes.Condition) else condition


def both(*conditions: Condition) -> Condition:
    """Their conjunction, with what is known now left out."""
    if any(condition is False for condition in conditions):
        return False
    unknown = [_tested(condition) for condition in conditions if condition is not True]
    return tirx.all(*unknown) if unknown else True


def pick(condition: Condition, value: Value, otherwise: Value) -> Value:
    """Only the chosen value is evaluated, so it may be a load that is out of bounds when not chosen."""
    if isinstance(condition, bool):
        return value if condition else otherwise
    return tirx.call_pure_extern(value.ty.dtype, "pick", _tested(condition), value, otherwise)


def quad(values: Sequence[Value]) -> Value:
    return tirx.Shuffle(list(values), [0, 1, 2, 3])


def fma(a: Value, b: Value, c: Value) -> Value:
    return tirx.call_pure_extern("float32", "multiply_add", a, b, c)


class Run(NamedTuple):
    """Sixteen aligned bytes of a buffer, or a quad of float16. It reads as zeros where it is not `valid`."""

    buffer: tirx.Buffer
    offset: Index
    valid: Condition = True


class Block(Statements):
    """`index` is the block's number in the grid, and `thread` the thread's in the block."""

    def __init__(self, threads: int, language: Language) -> None:
        super().__init__()
        self.threads, self.language = threads, language
        self.shared_bytes = self._shared_end = 0  # that a CUDA launch must ask for, and that are in use
        self.axes = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
        self.index, self.thread = (axis.var for axis in self.axes)
        self.buffers: dict[int, tirx.Buffer] = {}
        self.sizes: dict[int, tirx.Var] = {}
        self._halves: list[tirx.Buffer] = []

    @contextmanager
    def taking_sizes(self) -> Iterator[None]:
        """Inside this, an open size can stand in any expression."""
        token = EXPRESSION.set(lambda size: self.sizes.setdefault(size, tirx.Var("size", "int32")))
        try:
            yield
        finally:
            EXPRESSION.reset(token)

    def _declare(self, size: int, dtype: str, name: str, **options: Any) -> tirx.Buffer:
        half = dtype == "float16"
        buffer = tirx.decl_buffer((size,), "uint16" if half else dtype, name, layout=None, **options)
        self._halves += [buffer] * half
        return buffer

    def _holds_halves(self, buffer: tirx.Buffer) -> bool:
        return any(buffer is other for other in self._halves)

    def buffer(self, position: int, dtype: str = "float32") -> tirx.Buffer:
        """One of the kernel's buffers. Only those asked for become parameters."""
        if position not in self.buffers:
            self.buffers[position] = self._declare(_UNBOUNDED, dtype, "buffer")
        return self.buffers[position]

    def hidden(self, value: Value) -> Value:
        """As `let`, but out of sight of TVM's range analysis.

        That takes exponential time on nested activations, and can abort on a user's integers.
        """
        return self.register(value).get()

    def shared(self, size: int, dtype: str = "float32") -> tirx.Buffer:
        """Shared memory. OpenCL wants it declared outside all loops and branches."""
        buffer = self._declare(size, dtype, "tile", scope="shared", data_alignment=16)
        if self.language == "opencl":
            self.emit(tirx.AllocBuffer(buffer))
            return buffer
        # Only memory that the launch asks for can exceed 48 KiB.
        pointer = tvm.ir.PointerType(tvm.ir.PrimType(str(buffer.dtype)), "shared")
        start = tirx.call_pure_extern(pointer, "shared_at", tirx.const(0, buffer.dtype), self._shared_end)
        self.emit(tirx.DeclBuffer(buffer, data=self.let(start)))
        self._shared_end += -(-size * element_bytes(dtype) // 16) * 16
        self.shared_bytes = max(self.shared_bytes, self._shared_end)
        return buffer

    def free_shared(self) -> None:
        """With CUDA, later calls of `shared` use the same memory again."""
        self.barrier()
        self._shared_end = 0

    def from_lane(self, value: Value, mask: int) -> Value:
        """With CUDA, the float of the warp's lane whose number differs in these bits. All lanes must ask."""
        return self.hidden(tirx.call_extern("float32", "from_lane", value, mask))

    def barrier(self) -> None:
        self.emit(tirx.Evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared")))

    @contextmanager
    def loop(self, extent: Index, unroll: bool = False, rolled: bool = False) -> Iterator[Index]:
        """The compiler may unroll any loop that is not `rolled`."""
        if isinstance(extent, int) and extent == 1:
            yield 0
            return
        variable = tirx.Var("i", "int32")
        self._blocks.append([])
        yield variable
        kind = tirx.ForKind.UNROLLED if unroll else tirx.ForKind.SERIAL
        body, notes = self.finish(), {"disable_unroll": True} if rolled else {}
        self.emit(tirx.For(variable, 0, as_index(extent), kind, body, annotations=notes))

    @contextmanager
    def item(self, count: int) -> Iterator[Index]:
        """One thread for each of `count` items. The body may hold no barrier."""
        item = self.let(self.index * self.threads + self.thread)
        with self.when(count % self.threads == 0 or item < count):
            yield item

    def unravel(self, index: Index, shape: Sequence[int]) -> list[Index]:
        """The coordinates of an `index` that is not negative. The first is not wrapped."""
        coordinates: list[Index] = []
        for position in reversed(range(len(shape))):
            extent = shape[position]
            if extent == 1:
                coordinates.append(0)
            elif all(outer == 1 for outer in shape[:position]):
                coordinates.append(index)
            elif isinstance(index, int | sizes.Size):
                index, remainder = divmod(index, extent)
                coordinates.append(remainder)
            else:
                index = self.let(index)
                quotient = self.let(tirx.call_pure_extern("int32", "quotient", index, as_index(extent)))
                coordinates.append(self.let(index - quotient * extent))
                index = quotient
        return coordinates[::-1]

    def offset(self, index: Index, shape: Sequence[int], strides: Sequence[int]) -> Index:
        """Where element number `index` of a strided array lies. Axes that run on need no division."""
        merged: list[tuple[int, int]] = []
        for extent, stride in zip(shape, strides, strict=True):
            if merged and merged[-1][1] == extent * stride:
                merged[-1] = (merged[-1][0] * extent, stride)
            elif extent != 1:
                merged.append((extent, stride))
        coordinates = self.unravel(index, [extent for extent, _ in merged])
        return self.let(sum(at * stride for at, (_, stride) in zip(coordinates, merged, strict=True)))

    def read(self, buffer: tirx.Buffer, offset: Index, valid: Condition = True) -> Value:
        """One element, or zero where not `valid`."""
        if self._holds_halves(buffer):
            value = tirx.call_extern("float32", "load_half", tirx.buffer_data(buffer), as_index(offset))
        else:
            value = tirx.BufferLoad(buffer, [as_index(offset)])
        return self.let(pick(valid, value, tirx.const(0, value.ty.dtype)))

    def write(self, buffer: tirx.Buffer, offset: Index, value: Value) -> None:
        if self._holds_halves(buffer):
            self.call("store_half", tirx.buffer_data(buffer), as_index(offset), value)
        else:
            self.emit(tirx.BufferStore(buffer, value, [as_index(offset)]))

    def call(self, macro: str, *arguments: Value) -> None:
        self.emit(tirx.Evaluate(tirx.call_extern("void", macro, *arguments)))

    def load(self, macro: str, buffer: tirx.Buffer, offset: Index, valid: Condition = True) -> Value:
        """The four registers that a macro fills from memory, or zeros where not `valid`."""
        # TVM only loads a vector whose alignment it can prove, and splits up calls that return one.
        target = self.register(quad([number(0)] * 4)).get()
        with self.when(_tested(valid)):
            self.call(macro, target, tirx.buffer_data(buffer), as_index(offset))
        return target

    def read_quad(
        self, buffer: tirx.Buffer, offset: Index, valid: Condition = True, raw: bool = False
    ) -> Value:
        """The quad at an `offset` that is a multiple of four. If `raw`, the bits of 16 aligned bytes."""
        converted = self._holds_halves(buffer) and not raw
        return self.load("load_halves" if converted else "load_quad", buffer, offset, valid)

    def copy(self, target: tirx.Buffer, offset: Index, run: Run) -> None:
        """Start copying 16 bytes to shared memory."""
        source = tirx.buffer_data(run.buffer), as_index(run.offset), _tested(run.valid)
        self.call("start_copy", tirx.buffer_data(target), as_index(offset), *source)

    def write_quad(self, buffer: tirx.Buffer, offset: Index, value: Value, raw: bool = False) -> None:
        macro = "store_halves" if self._holds_halves(buffer) and not raw else "store_quad"
        self.call(macro, tirx.buffer_data(buffer), as_index(offset), value)

    def read_lanes(
        self, buffer: tirx.Buffer, offset: Index, lanes: int, valid: Condition = True
    ) -> list[Value]:
        """One element, or the four of a quad."""
        return (
            [self.read(buffer, offset, valid)]
            if lanes == 1
            else self.lanes(self.read_quad(buffer, offset, valid))
        )

    def write_lanes(self, buffer: tirx.Buffer, offset: Index, values: Sequence[Value]) -> None:
        if len(values) == 1:
            self.write(buffer, offset, values[0])
        else:
            self.write_quad(buffer, offset, quad(values))

    def lanes(self, value: Value) -> list[Value]:
        """The four floats of a quad."""
        value = self.let(value)
        return [tirx.Shuffle([value], [lane]) for lane in range(4)]
