"""Small ONNX models for tests, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def normal(*shape, seed=0, dtype=np.float32):
    """Standard normal values that depend only on the shape and the seed."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def node(op, inputs, outputs="y", **attributes):
    """Names are a list, or one string with spaces between them in which `_` is an omitted operand."""

    def names(given):
        return ["" if name == "_" else name for name in given.split()] if isinstance(given, str) else given

    return helper.make_node(op, names(inputs), names(outputs), **attributes)


def make_model(nodes, inputs, weights=None, outputs="y", *, opset=17, shapes=None, functions=()):
    """`inputs` and `weights` map names to arrays. `shapes` overrides shapes, as with ["batch", 3]."""
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), (shapes or {}).get(name, array.shape)
        )
        for name, array in inputs.items()
    ]
    results = outputs.split() if isinstance(outputs, str) else outputs
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(
        nodes, "test", declared, [onnx.ValueInfoProto(name=n) for n in results], tensors
    )
    domains = {item.domain for item in (*nodes, *functions)} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    ir_version = max(8, helper.find_min_ir_version_for(opsets[:1]))
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, functions=functions)


def one_node(op, x, *constants, opset=17, outputs="y", **attributes):
    """(model, inputs) for one operator on `x` and constant operands, of which None is omitted."""
    weights = {f"c{index}": value for index, value in enumerate(constants) if value is not None}
    operands = ["x", *("" if value is None else f"c{index}" for index, value in enumerate(constants))]
    inputs = {"x": x}
    return make_model(
        [node(op, operands, outputs, **attributes)], inputs, weights, outputs, opset=opset
    ), inputs


def reference(model, inputs):
    """ONNX Runtime's outputs by name, for a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def assert_matches(outputs, model, inputs):
    """The outputs are ONNX Runtime's: within 1e-4 of the peak, 1e-2 for float16, else exactly."""
    expected = reference(model, inputs)
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        found = outputs[name]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(found, wanted, err_msg=name)
            continue
        peak = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * peak, err_msg=name)
