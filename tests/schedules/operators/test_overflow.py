"""Integers wrap around, and no compiler reasons as if they did not. Python's integers are the reference."""

import numpy as np
import pytest
from support.cuda import needs_toolkit
from support.gpu import needs_opencl, run_kernel
from support.operators import ISAS, assert_same, make_kernel, run_generic

from slicewright.schedules.cpu.codegen import generate
from slicewright.schedules.gpu.generic import GenericKernel
from slicewright.schedules.gpu.spec import opencl_spec
from slicewright.schedules.operators.rule import INTEGERS
from slicewright.schedules.workloads import Generic, Operation, TensorType, View
from slicewright.targets.cpu import INSTRUCTION_SETS


class Graph:
    """Builds a kernel on two integer inputs, values 0 and 1, beside the exact results."""

    def __init__(self, dtype):
        limits = np.iinfo(dtype)
        edges = [limits.min, limits.min + 1, limits.max - 1, limits.max, 0, 1, 3, -1 if limits.min else 2]
        drawn = np.random.default_rng(0).integers(limits.min, limits.max, 5, dtype).tolist()
        self.inputs = [grid.astype(dtype) for grid in np.meshgrid(*[np.array(edges + drawn, dtype)] * 2)]
        self.dtype, self.values, self.operations = dtype, list(self.inputs), []

    def add(self, op, operands, exact, dtype=None, **attributes):
        result = exact(*(self.values[number].astype(object) for number in operands))
        dtype = dtype or self.dtype
        self.values.append((result.astype(object) % 2**64).astype(np.uint64).astype(dtype))
        output = TensorType(self.values[-1].shape, dtype)
        self.operations.append(Operation(op, tuple(operands), (output,), tuple(attributes.items())))
        return len(self.values) - 1

    def compare(self, op, a, b):
        return self.add(op, (a, b), {"Greater": np.greater, "Less": np.less}[op], "bool")

    def generic(self, outputs):
        types = tuple(TensorType(array.shape, self.dtype) for array in self.inputs)
        return Generic(types, tuple(self.operations), tuple(outputs)), [self.values[n] for n in outputs]


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def elementwise(graph):
    """Each result is also compared with an operand, which a compiler may decide without computing it."""
    results = [
        graph.add("Add", (0, 1), np.add),
        graph.add("Sub", (0, 1), np.subtract),
        graph.add("Mul", (0, 1), np.multiply),
        square := graph.add("Mul", (0, 0), np.multiply),
        graph.add("Sum", (0, 1, 1), lambda *terms: sum(terms)),
        graph.add("Neg", (0,), np.negative),
        graph.add("Abs", (0,), np.abs),
        graph.add("Pow", (0,), lambda x: x**5, exponent=5.0),
        graph.add("PRelu", (0, 1), lambda x, slope: np.where(x < 0, x * slope, x)),
        graph.add("Div", (0, 1), np.frompyfunc(quotient, 2, 1)),
        graph.add("Mod", (square, 1), np.frompyfunc(lambda a, b: a % b if b else a, 2, 1), fmod=0),
        graph.add("Mod", (0, 1), np.frompyfunc(lambda a, b: a - quotient(a, b) * b, 2, 1), fmod=1),
    ]
    outputs = [graph.compare("Greater", result, 0) for result in results[:7]]
    outputs += [
        graph.add("Cast", (n,), np.positive, to, source=graph.dtype) for n, to in [(2, "int64"), (3, "int8")]
    ]
    return [
        *results,
        *outputs,
        graph.add("Sign", (square,), np.sign),
        graph.add("Sign", (results[6],), np.sign),
    ]


def reductions(graph):
    results = [
        graph.add("ReduceSum", (0,), lambda x: x.sum(1), axes=(1,)),
        graph.add("ReduceProd", (0,), lambda x: x.prod(0), axes=(0,)),
        graph.add("ReduceL1", (0,), lambda x: abs(x).sum(0), axes=(0,)),
        graph.add("ReduceSumSquare", (0,), lambda x: (x * x).sum(0), axes=(0,)),
        graph.add("CumSum", (0,), lambda x: x.cumsum(1), axis=1, exclusive=False, reverse=False),
    ]
    results.append(graph.add("MatMul", (1, results[1]), np.dot))
    return [*results, *(graph.add("Sign", (result,), np.sign) for result in results[2:4])]


CASES = [*((elementwise, dtype) for dtype in sorted(INTEGERS)), (reductions, "int32"), (reductions, "int64")]
ON_A_GPU = ("int8", "uint16", "int32", "int64")  # C promotes the first two to int


@pytest.mark.parametrize(("build", "dtype"), CASES)
def test_on_a_cpu(build, dtype):
    graph = Graph(dtype)
    generic, expected = graph.generic(build(graph))
    assert_same(run_generic(generic, graph.inputs, isa=ISAS[0]), expected, 0)


@pytest.mark.parametrize(
    ("build", "dtype", "language"),
    [
        *(pytest.param(*case, "opencl", marks=needs_opencl) for case in CASES if case[1] in ON_A_GPU),
        *(pytest.param(elementwise, dtype, "cuda", marks=needs_toolkit) for dtype in ("int8", "int64")),
    ],
)
def test_on_a_gpu(build, dtype, language):
    graph = Graph(dtype)
    generic, expected = graph.generic(build(graph))
    inputs = tuple(map(View.dense, generic.inputs))
    outputs = tuple(View.dense(TensorType(array.shape, array.dtype.name)) for array in expected)
    kernel = GenericKernel(generic, inputs, outputs, opencl_spec())
    assert_same(
        run_kernel(kernel, list(zip(graph.inputs, inputs, strict=True)), outputs, language), expected, 0
    )


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
def test_wrapping_needs_no_wide_arithmetic(isa):
    graph = Graph("int64")
    generic, _ = graph.generic([graph.add("Mul", (graph.add("Add", (0, 1), np.add), 1), np.multiply)])
    (stage,) = make_kernel(generic, isa=INSTRUCTION_SETS[isa]).stages()
    code = generate(stage.define(), "kernel", INSTRUCTION_SETS[isa]).inspect_source("ll")
    assert "mul <" in code and " x i128>" not in code
