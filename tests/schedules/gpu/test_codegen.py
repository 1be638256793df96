import os

import tvm
import tvm_ffi
from support.gpu_layers import view_of

from slicewright.schedules.gpu.block import number
from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.codegen import generate
from slicewright.schedules.gpu.kernel import Stage
from slicewright.schedules.gpu.spec import cuda_spec
from slicewright.schedules.workloads import Dense, Epilogue, Generic, Operation, TensorType


def fill(value, blocks=1):
    return Stage("fill", blocks, 32, lambda block: block.write(block.buffer(3), block.thread, number(value)))


def test_a_symbol_stands_for_its_code_and_only_used_buffers_are_parameters():
    first, again, other = (generate(stage, "cuda") for stage in (fill(1), fill(1, blocks=2), fill(2)))
    assert first.symbol == again.symbol != other.symbol
    assert first.buffers == (3,)


def test_nested_activations_stay_short():
    """TVM's analysis of them never ended."""
    tensor, views = TensorType((1, 4)), [view_of((1, 4))]
    chain = tuple(Operation("Mish", (number,), (tensor,)) for number in range(10))
    for workload in (Generic((tensor,), chain, (10,)), Dense((1, 4), (1, 4), Epilogue((), chain))):
        for stage in choose_kernel(workload, views, views, cuda_spec(80)).kernel.stages():
            assert len(generate(stage, "cuda").text) < 50_000


def test_tvm_does_not_compile_the_source_where_it_has_a_driver():
    """With a driver, TVM registers this function and hands it the source."""
    name, calls, environment = "ffi.Module.create.cuda", [], dict(os.environ)
    real = tvm.get_global_func(name, allow_missing=True)
    tvm.register_global_func(name, lambda *arguments: calls.append(arguments), override=True)
    try:
        assert "__global__" in generate(fill(1), "cuda").text
    finally:
        tvm_ffi.remove_global_func(name)
        if real is not None:
            tvm.register_global_func(name, real)
    assert (calls, dict(os.environ)) == ([], environment)
