"""Checks any chain of ONNX nodes, run as one native kernel, against ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from support.kernels import channels_last, run_kernel

from slicewright.schedules.cpu.generic import generic_kernel
from slicewright.schedules.operators.match import match
from slicewright.schedules.workloads import Generic, Operation, TensorType, View
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec, runs_here

ISAS = [isa for isa in INSTRUCTION_SETS.values() if runs_here(isa)]
LAYOUTS = {
    "dense": View.dense,
    "last": lambda tensor: channels_last(tensor.shape, tensor.dtype),
    "gapped": lambda tensor: channels_last(tensor.shape, tensor.dtype, gap=3),
}


def rand(*shape, dtype="float32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype:
        return np.asarray(rng.integers(0 if dtype[0] == "u" else -100, 100, shape)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


@dataclass
class Known:
    """An operand that is a constant of the model."""

    array: np.ndarray


def ints(*values):
    return Known(np.array(values, np.int64))


def floats(*values):
    return Known(np.array(values, np.float32))


class Node:
    """Operands are arrays (inputs), `Known`, other nodes or None. `node[i]` is output i."""

    def __init__(self, op, *operands, outputs=1, **attributes):
        self.op, self.operands, self.count, self.attributes = op, operands, outputs, attributes

    def __getitem__(self, number):
        return (self, number)

    def __repr__(self):
        return self.op


class Case:
    """The nodes behind `results` as a `Generic` (None if one is not native), and ONNX Runtime's answer."""

    def __init__(self, *results, opset=21):
        self.opset, self._nodes, self._feeds, self._known = opset, {}, {}, {}
        self._results = [self._name(result) for result in results]

    def _name(self, operand):
        if operand is None:
            return ""
        if isinstance(operand, Node):
            operand = operand[0]
        if isinstance(operand, tuple):
            node, number = operand
            if node not in self._nodes:
                names = [self._name(source) for source in node.operands]
                self._nodes[node] = (names, [f"n{id(node)}_{i}" for i in range(node.count)])
            return self._nodes[node][1][number]
        table, array = (self._known, operand.array) if isinstance(operand, Known) else (self._feeds, operand)
        table[f"t{id(operand)}"] = np.asarray(array)
        return f"t{id(operand)}"

    def _reference(self):
        made = [name for _, outputs in self._nodes.values() for name in outputs]
        graph = helper.make_graph(
            [helper.make_node(node.op, *names, **node.attributes) for node, names in self._nodes.items()],
            "case",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self._feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in made],
            [numpy_helper.from_array(array, name) for name, array in self._known.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return dict(zip(made, session.run(None, self._feeds), strict=True))

    def prepare(self):
        """The `Generic`, its input arrays and the expected outputs."""
        given = {**self._feeds, **self._known}
        values = {**given, **self._reference()}
        types = {name: TensorType(array.shape, array.dtype.name) for name, array in values.items()}
        steps = []
        for node, (inputs, outputs) in self._nodes.items():
            operands, constants = [types.get(n) for n in inputs], [self._known.get(n) for n in inputs]
            found = match(
                node.op, node.attributes, self.opset, operands, constants, [types[n] for n in outputs]
            )
            if found is None:
                return None, [], []
            steps.append((found, [inputs[position] for position in found.inputs]))
        read = list(dict.fromkeys(name for _, names in steps for name in names if name in given))
        order = [*read, *(name for _, outputs in self._nodes.values() for name in outputs)]
        operations = tuple(
            Operation(o.op, tuple(map(order.index, names)), o.outputs, o.attributes) for o, names in steps
        )
        generic = Generic(tuple(types[n] for n in read), operations, tuple(map(order.index, self._results)))
        return generic, [given[name] for name in read], [values[name] for name in self._results]


def make_kernel(generic, layouts=("dense", "dense"), isa=ISAS[0], threads=2):
    types = [*generic.inputs, *(output for operation in generic.operations for output in operation.outputs)]
    inputs = tuple(LAYOUTS[layouts[0]](tensor) for tensor in generic.inputs)
    outputs = tuple(LAYOUTS[layouts[1]](types[number]) for number in generic.outputs)
    return generic_kernel(generic, inputs, outputs, CpuSpec(isa, threads))


def run_generic(generic, arrays, layouts=("dense", "dense"), isa=ISAS[0]):
    kernel = make_kernel(generic, layouts, isa)
    return run_kernel(kernel, isa, list(zip(arrays, kernel.inputs, strict=True)), kernel.outputs)


def assert_same(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def check(*results, opset=21, tolerance=2e-6):
    """Three pairs of layouts, each on another instruction set."""
    generic, arrays, expected = Case(*results, opset=opset).prepare()
    assert generic is not None, "not native"
    for number, layouts in enumerate([("gapped", "gapped"), ("dense", "dense"), ("last", "dense")]):
        assert_same(run_generic(generic, arrays, layouts, ISAS[number % len(ISAS)]), expected, tolerance)


def is_native(*results, opset=21):
    return Case(*results, opset=opset).prepare()[0] is not None
