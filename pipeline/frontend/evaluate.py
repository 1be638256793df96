"""Asking ONNX Runtime about single nodes, so that what is folded is what the reference computes."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# From its own module, since a program may have put Slicewright's session in place of `onnxruntime`'s.
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

from slicewright.pipeline.ir.graph import Graph, Node


def open_session(
    model: bytes | Path, data_folder: Path | None = None, optimised: bool = False
) -> InferenceSession:
    """A quiet session that starts no threads. Unless `optimised`, it runs the nodes as they are written."""
    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    if data_folder is not None:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(data_folder)
        )
    return InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def is_plain(dtype: np.dtype | str) -> bool:
    """Whether it is one of NumPy's own real number types, unlike text, bfloat16 or int4."""
    dtype = np.dtype(dtype)
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def evaluate(graph: Graph, node: Node) -> list[np.ndarray] | None:
    """The named outputs of a node whose inputs are constants, or None if they are not plain arrays."""
    # Without names and shapes, the many nodes of traced shape arithmetic share a few sessions.
    proto = onnx.NodeProto(op_type=node.proto.op_type, domain=node.proto.domain)
    proto.attribute.extend(node.proto.attribute)
    proto.input.extend(name and f"in{index}" for index, name in enumerate(node.inputs))
    proto.output.extend(name and f"out{index}" for index, name in enumerate(node.outputs))
    body = onnx.GraphProto(name="fold", node=[proto])
    body.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output if name)
    feeds = {}
    for label, name in zip(proto.input, node.inputs, strict=True):
        if not name:
            continue
        array = graph.constants[name]
        if is_plain(array.dtype):
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            body.input.append(helper.make_tensor_value_info(label, element, None))
            feeds[label] = array
        else:
            body.initializer.append(numpy_helper.from_array(array, label))
    try:
        results = (open_session if body.initializer else _shared_session)(_model(body, graph.opsets)).run(
            None, feeds
        )
    except Exception:  # ONNX Runtime's errors have no common base. The node stays, and fails where it runs.
        return None
    return results if all(isinstance(item, np.ndarray) and is_plain(item.dtype) for item in results) else None


def runtime_types(graph: Graph, node: Node) -> dict[str, onnx.TypeProto]:
    """Output types of an operator that only ONNX Runtime defines. Raises ONNX Runtime's errors."""
    body = onnx.GraphProto(name="infer", node=[node.proto])
    for name in dict.fromkeys(filter(None, node.inputs)):
        if name in graph.constants and graph.constants[name].size <= 64:
            body.initializer.append(numpy_helper.from_array(graph.constants[name], name))
        else:
            body.input.append(helper.make_value_info(name, graph.type_proto(name)))
    body.output.extend(onnx.ValueInfoProto(name=name) for name in node.outputs if name)
    types = {}
    for output in open_session(_model(body, graph.opsets)).get_outputs():
        if output.type.startswith("tensor("):
            element = onnx.TensorProto.DataType.Value(output.type[len("tensor(") : -1].upper())
            # An unknown rank is reported like a scalar's, so neither counts as known.
            types[output.name] = helper.make_tensor_type_proto(element, output.shape or None)
    return types


def _model(body: onnx.GraphProto, versions: Mapping[str, int]) -> bytes:
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    ir_version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    return helper.make_model(body, opset_imports=opsets, ir_version=ir_version).SerializeToString()


_shared_session = lru_cache(maxsize=128)(open_session)
