"""Compiles any CPU `Kernel` and runs it on NumPy arrays, checking that it writes nothing but its outputs."""

import ctypes
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
from support.vnni import write_emulated

from slicewright.schedules.cpu.codegen import generate
from slicewright.schedules.cpu.kernel import OVERREAD
from slicewright.schedules.sizes import at_sizes
from slicewright.schedules.workloads import TensorType, View
from slicewright.targets.cpu import runs_here

_FILLER = 0xFF  # as a float32, a NaN


def channels_last(shape, dtype="float32", gap=0):
    """A view with axis 1 innermost, and `gap` foreign elements after each pixel."""
    if len(shape) < 2:
        return View.dense(TensorType(shape, dtype))
    padded = TensorType((shape[0], shape[1] + gap, *shape[2:]), dtype)
    return View(shape, View.dense(padded, (0, *range(2, len(shape)), 1)).strides, dtype)


class Block:
    """Memory that starts `skew` bytes after a cache line, between margins that must stay as they are."""

    def __init__(self, nbytes, skew=0):
        self.bytes = np.full(nbytes + 2 * OVERREAD + 128, _FILLER, np.uint8)
        self.start = OVERREAD + -self.bytes.ctypes.data % 64 + skew
        self.address = self.bytes.ctypes.data + self.start
        self.nbytes = nbytes

    def array(self, view):
        strides = [stride * np.dtype(view.dtype).itemsize for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, self.bytes, self.start, strides)

    def assert_only_wrote(self, view):
        size = np.dtype(view.dtype).itemsize
        self.array(View(view.shape, view.strides, f"uint{8 * size}"))[...] = 2 ** (8 * size) - 1
        assert (self.bytes == _FILLER).all(), "the kernel wrote outside its memory"


@lru_cache(maxsize=2)
def compile_kernel(kernel, isa):
    """Each stage with its C function."""
    stages = list(kernel.stages())
    with tempfile.TemporaryDirectory() as folder:
        objects = [str(Path(folder, f"{number}.o")) for number in range(len(stages))]
        for number, stage in enumerate(stages):
            module = generate(stage.define(), f"stage{number}", isa)
            if runs_here(isa):
                module.write_to_file(objects[number])
            else:
                write_emulated(module, Path(objects[number]))
        library = str(Path(folder, "kernel.so"))
        subprocess.run(["cc", "-shared", "-nostdlib", "-o", library, *objects], check=True)
        loaded = ctypes.CDLL(library)
    return [(stage, loaded[f"stage{number}"]) for number, stage in enumerate(stages)]


def run_kernel(kernel, isa, inputs, outputs, sizes=()):
    """Run on `inputs`, each an (array, view) pair or a constant array; return an array for each output view.

    Tasks run last first. A stage that reports a bad index raises IndexError. `sizes` are the values of the
    symbols, for a kernel with open sizes, which is compiled once for successive runs.
    """
    outputs = at_sizes(tuple(outputs), sizes)
    blocks = []
    for number, given in enumerate(inputs):
        array = given[0] if isinstance(given, tuple) else kernel.pack(number, given)
        view = (
            at_sizes(given[1], sizes)
            if isinstance(given, tuple)
            else View.dense(TensorType(array.shape, array.dtype.name))
        )
        blocks.append(
            Block(view.span * array.itemsize, skew=array.itemsize if isinstance(given, tuple) else 0)
        )
        blocks[-1].array(view)[...] = array
    results = [Block(view.nbytes, skew=np.dtype(view.dtype).itemsize) for view in outputs]
    private = [Block(max(at_sizes(kernel.temporary, sizes), 0))]
    for stage, function in compile_kernel(kernel, isa):
        private.append(Block(at_sizes(stage.scratch, sizes)))
        pointers = [ctypes.c_void_p(block.address) for block in (*blocks, *results, private[0], private[-1])]
        tasks, rounds = at_sizes((stage.tasks, stage.rounds), sizes)
        for task in np.arange(rounds * tasks).reshape(rounds, tasks)[:, ::-1].flat:
            if function(*pointers, ctypes.c_int64(task), (ctypes.c_int64 * len(sizes))(*sizes)):
                raise IndexError("the kernel reported an index out of range")
    arrays = [block.array(view).copy() for block, view in zip(results, outputs, strict=True)]
    for block, view in zip(results, outputs, strict=True):
        block.assert_only_wrote(view)
    for block in private:
        block.assert_only_wrote(View((block.nbytes,), (1,), "uint8"))
    return arrays
