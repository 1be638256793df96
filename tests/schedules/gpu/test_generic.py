"""The generic operators on a GPU, against ONNX Runtime."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.cuda import needs_toolkit
from support.gpu import needs_opencl, run_kernel
from support.gpu_layers import view_of
from support.operators import Case, Known, Node, assert_same, floats, ints, rand

from slicewright.pipeline.runtime.cuda.compiler import compile_kernels
from slicewright.schedules.gpu.codegen import generate
from slicewright.schedules.gpu.generic import GenericKernel
from slicewright.schedules.gpu.preambles import PREAMBLES
from slicewright.schedules.gpu.spec import cuda_spec, opencl_spec
from slicewright.schedules.workloads import TensorType, View

X = rand(2, 6, 5, 7)
ROWS = rand(3, 5, 300)
BYTES = rand(4, 9, dtype="uint8") + np.uint8(100)
SPECIAL = np.float32([np.nan, -np.inf, np.inf, -1.5, 2.5, 0])

CASES = {
    "functions": Node(
        "Pow", Node("Softplus", Node("Sin", Node("Gelu", Node("Tanh", X)))), Node("Sigmoid", X)
    ),
    "special values": Node("Round", Node("Relu", SPECIAL)),
    "constant to the last bit": Node("LeakyRelu", X, alpha=0.123456789),
    "bytes and booleans": Node(
        "Where", Node("Less", Node("Div", BYTES, BYTES[:1]), Node("Abs", BYTES[::-1])), BYTES, BYTES[:1]
    ),
    "boolean result": Node("Xor", Node("Greater", X, X[:1]), rand(5, 7, dtype="bool")),
    "shuffle": Node(
        "Transpose",
        Node("Reshape", Node("Concat", X, X[:, :2], axis=1), ints(2, 2, 4, 35)),
        perm=[0, 2, 1, 3],
    ),
    "resize": Node("Resize", X, None, floats(1, 1, 2, 1.5), mode="linear"),
    "gather": Node("Gather", X, np.int64([[-6, 5], [0, 2]]), axis=1),
    "softmax across channels": Node("Softmax", rand(1, 40, 3, 5), axis=1),
    "layer norm": Node("LayerNormalization", ROWS, Known(rand(300)), Known(rand(300, seed=1))),
    "unlike reductions": Node(
        "ReduceMean", Node("Sub", ROWS, Node("ReduceMax", ROWS, ints(1))), ints(0, 2), keepdims=0
    ),
}


def prepare(node):
    generic, arrays, expected = Case(node).prepare()
    inputs = tuple(View(array.shape, view_of(array.shape).strides, array.dtype.name) for array in arrays)
    outputs = tuple(View.dense(TensorType(array.shape, array.dtype.name)) for array in expected)
    return GenericKernel(generic, inputs, outputs, opencl_spec()), arrays, expected


def run(kernel, arrays):
    return run_kernel(kernel, list(zip(arrays, kernel.inputs, strict=True)), kernel.outputs)


@needs_opencl
@pytest.mark.parametrize("name", CASES)
def test_operators(name):
    kernel, arrays, expected = prepare(CASES[name])
    assert_same(run(kernel, arrays), expected, 0 if "bit" in name else 2e-6)


@needs_opencl
def test_a_long_sum_keeps_its_small_terms():
    kernel, arrays, _ = prepare(Node("ReduceSum", np.full((1, 2_000_000), 0.1, np.float32), ints(1)))
    np.testing.assert_allclose(run(kernel, arrays)[0], 200_000, rtol=2e-6)


@needs_toolkit
@pytest.mark.parametrize(
    "node",
    [
        Node("ReduceMax", rand(1, 3, 131, 101), ints(2, 3)),
        Node("ReduceMean", rand(2, 3, 5, 9001), ints(3, 0)),
        Node("Softmax", rand(2, 40_001)),
    ],
)
def test_long_rows_are_shared_between_blocks(node):
    kernel, arrays, expected = prepare(node)
    kernel = replace(kernel, spec=cuda_spec(90))
    assert kernel.stages()[0].blocks >= 8 and kernel.temporaries
    found = run_kernel(kernel, list(zip(arrays, kernel.inputs, strict=True)), kernel.outputs, "cuda")
    assert_same(found, expected, 1e-5)


@needs_toolkit
@pytest.mark.parametrize("node", [CASES["layer norm"], Node("Softmax", rand(3, 1000))])
def test_a_row_within_a_warp_and_over_several(node):
    kernel, arrays, expected = prepare(node)
    kernel = replace(kernel, spec=cuda_spec(90))
    found = run_kernel(kernel, list(zip(arrays, kernel.inputs, strict=True)), kernel.outputs, "cuda")
    assert_same(found, expected, 2e-6)


@needs_opencl
@pytest.mark.parametrize("index", [6, -7, 2**32])
def test_an_index_out_of_range_is_reported(index):
    kernel, (x, indices), _ = prepare(CASES["gather"])
    with pytest.raises(IndexError):
        run(kernel, [x, np.where(indices == 2, index, indices)])


@pytest.mark.parametrize("name", ["softmax across channels", "layer norm"])
def test_a_normalisation_is_one_launch(name):
    kernel, _, _ = prepare(CASES[name])
    assert (len(kernel.stages()), kernel.temporaries) == (1, ())


@needs_opencl
def test_a_cast_to_float16_rounds_and_overflows():
    kernel, arrays, expected = prepare(Node("Cast", X * 3e4, to=10))
    np.testing.assert_array_equal(run(kernel, arrays)[0], expected[0])


@needs_toolkit
def test_nvcc_accepts_them_and_uses_no_fast_math():
    sources = [generate(stage, "cuda") for node in CASES.values() for stage in prepare(node)[0].stages()]
    text = "".join(source.text for source in sources)
    assert not re.search(r"__(exp|log|sin|cos|pow|fdivide)f", text)
    ptx = compile_kernels(PREAMBLES["cuda"], [text], "sm_90")[0].ptx.decode()
    assert "div.rn.f32" in ptx
    assert not re.search(r"div\.(approx|full)|sin\.approx|tanh\.approx|(add|mul|fma\.rn)\.ftz", ptx)
