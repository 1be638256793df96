"""Runs any GPU `Kernel` on NumPy arrays, between margins of NaN that show stray reads and writes."""

import ctypes
from functools import cache

import numpy as np
import pytest
from support.cuda import build_for_host

from slicewright.pipeline.runtime.pocl import name_unknown_cpu
from slicewright.schedules.gpu.codegen import generate
from slicewright.schedules.gpu.preambles import PREAMBLES
from slicewright.schedules.sizes import at_sizes
from slicewright.schedules.workloads import TensorType, View
from slicewright.targets.devices import opencl_devices

needs_opencl = pytest.mark.skipif(not opencl_devices(), reason="needs pyopencl and an OpenCL device")

_MARGIN = 4096
_FAULTS = {1: "a misaligned quad", 2: "a barrier that only some threads reach", 3: "too little shared memory"}


class _Buffer:
    def __init__(self, view):
        self.view, self.size = view, max(view.span * np.dtype(view.dtype).itemsize, 1)
        memory = np.full(self.size + 2 * _MARGIN + 16, 0xFF, np.uint8)
        self.bytes = memory[-memory.ctypes.data % 16 :]

    def array(self):
        strides = [stride * np.dtype(self.view.dtype).itemsize for stride in self.view.strides]
        return np.ndarray(self.view.shape, self.view.dtype, self.bytes, _MARGIN, strides)


def run_kernel(kernel, inputs, outputs, language="opencl", sizes=()):
    """Run on `inputs`, each an (array, view) pair or a constant array, and return the `outputs`.

    OpenCL runs on the first device, and CUDA source on the host. A bad index raises IndexError.
    `sizes` are the values of the open sizes.
    """
    buffers = []
    for number, given in enumerate(inputs):
        array = given[0] if isinstance(given, tuple) else kernel.pack(number, given)
        view = given[1] if isinstance(given, tuple) else View.dense(TensorType(array.shape, array.dtype.name))
        buffers.append(_Buffer(at_sizes(view, sizes)))
        buffers[-1].array()[...] = array
    results = [_Buffer(at_sizes(view, sizes)) for view in outputs]
    status = _Buffer(View((1,), (1,), "int32"))
    status.array()[0] = 0
    temporaries = at_sizes(kernel.temporaries, sizes)
    buffers += [*results, *(_Buffer(View((size,), (1,), "uint8")) for size in temporaries), status]
    sources = at_sizes(_sources(kernel, language), sizes)
    (_run_opencl if language == "opencl" else _run_on_host)(sources, buffers)
    for buffer in buffers:
        margins = buffer.bytes[:_MARGIN], buffer.bytes[_MARGIN + buffer.size :]
        assert all((margin == 0xFF).all() for margin in margins), "the kernel wrote outside its memory"
    if status.array()[0]:
        raise IndexError("the kernel reported an index out of range")
    return [result.array().copy() for result in results]


@cache
def _sources(kernel, language):
    return tuple(generate(stage, language) for stage in kernel.stages())


@cache
def _opencl_context():
    import pyopencl as cl

    name_unknown_cpu(device := opencl_devices()[0])
    return cl.Context([device])


def _exact_division():
    import pyopencl as cl

    exact = _opencl_context().devices[0].single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)


def _run_opencl(sources, buffers):
    import pyopencl as cl

    text = PREAMBLES["opencl"] + "".join({source.symbol: source.text for source in sources}.values())
    # Not optimising is twice as quick. The bundles' tests do optimise.
    program = cl.Program(_opencl_context(), text).build(["-w", "-cl-opt-disable", *_exact_division()])
    queue = cl.CommandQueue(_opencl_context())
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    whole = [cl.Buffer(queue.context, flags, hostbuf=buffer.bytes) for buffer in buffers]
    parts = [memory.get_sub_region(_MARGIN, b.size) for memory, b in zip(whole, buffers, strict=True)]
    for source in sources:
        function = cl.Kernel(program, source.symbol)
        for position, number in enumerate(source.buffers):
            function.set_arg(position, parts[number])
        for position, size in enumerate(source.sizes, len(source.buffers)):
            function.set_arg(position, np.int32(size))
        if source.blocks:
            cl.enqueue_nd_range_kernel(queue, function, (source.blocks * source.threads,), (source.threads,))
    for memory, buffer in zip(whole, buffers, strict=True):
        cl.enqueue_copy(queue, buffer.bytes, memory)


def _run_on_host(sources, buffers):
    folder = build_for_host(PREAMBLES["cuda"], {source.symbol: source.text for source in sources})
    for source in sources:
        addresses = [buffers[number].bytes.ctypes.data + _MARGIN for number in source.buffers]
        addresses += source.sizes
        run = ctypes.CDLL(folder / source.symbol)[f"run_{source.symbol}"]
        fault = run(
            source.blocks, source.threads, source.shared, (ctypes.c_void_p * len(addresses))(*addresses)
        )
        assert not fault, _FAULTS[fault]
