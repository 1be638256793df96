"""Running the original model, and parts of the normalised one, on ONNX Runtime."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from slicewright.pipeline.frontend.evaluate import is_plain, open_session
from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.frontend.graph import Graph, Node
from slicewright.pipeline.frontend.read import read_model
from slicewright.pipeline.verification.compare import Difference, compare
from slicewright.pipeline.verification.sensitivity import downstream, is_random, jumps

Source = Path | onnx.ModelProto
Tensors = dict[str, Any]


def open_original(model: Source) -> Any:
    return open_session(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)


def run_session(
    session: Any, inputs: Mapping[str, Any], outputs: Sequence[str], seconds: float | None = None
) -> Tensors:
    """Fails after `seconds`, if given."""
    feeds = {
        name: np.require(value, requirements=["C", "A"]) if isinstance(value, np.ndarray) else value
        for name, value in inputs.items()
    }
    options = onnxruntime.RunOptions()
    timer = threading.Timer(seconds or 0, setattr, (options, "terminate", True))
    if seconds is not None:
        timer.start()
    try:
        return dict(zip(outputs, session.run(list(outputs), feeds, options), strict=True)) if outputs else {}
    finally:
        timer.cancel()


def run_nodes(
    graph: Graph,
    nodes: Sequence[Node],
    inputs: Mapping[str, Any],
    outputs: Sequence[str],
    seconds: float | None = None,
) -> Tensors:
    """Weights are fed like inputs, so they are not copied and may pass 2 GB."""
    feeds = dict(inputs)
    for name in (name for node in nodes for name in node.inputs):
        if (
            name in graph.constants
            and graph.constants[name].size > 4096
            and is_plain(graph.types[name].dtype)
        ):
            feeds[name] = graph.constants[name]
    model = extract_model(graph, nodes, list(feeds), outputs)
    return run_session(open_session(model.SerializeToString()), feeds, outputs, seconds)


def compare_normalised(model: Source, graph: Graph, inputs: Tensors, tolerance: float) -> Difference:
    """How far the frontend's graph is from the original model, both on ONNX Runtime.

    The original is given the graph's own result of each jump, and their operands are compared, so a value
    that rounds to the other side of a boundary does not count as a difference.
    """
    original = onnx.ModelProto()
    original.CopyFrom(model if isinstance(model, onnx.ModelProto) else read_model(model))
    made = {name for node in original.graph.node for name in node.output if name}
    cut = [node for node in graph.nodes if jumps(graph, node) and made.issuperset(filter(None, node.outputs))]
    forced = {name for node in cut for name in node.outputs if name}
    operands = [name for node in cut for name in node.inputs if name in made and name not in graph.constants]
    random = downstream(graph, filter(is_random, graph.nodes))
    compared = [name for name in dict.fromkeys([*operands, *graph.outputs]) if name not in forced | random]

    normalised = run_nodes(graph, graph.nodes, inputs, [*compared, *forced])
    kept = [node for node in original.graph.node if forced.isdisjoint(node.output)]
    del original.graph.node[:], original.graph.output[:], original.graph.value_info[:]
    original.graph.node.extend(kept)
    original.graph.input.extend(onnx.helper.make_value_info(name, graph.type_proto(name)) for name in forced)
    original.graph.output.extend(onnx.ValueInfoProto(name=name) for name in compared)
    if not compared:
        return Difference()
    session = open_session(original.SerializeToString(), model.parent if isinstance(model, Path) else None)
    expected = run_session(session, inputs | {name: normalised[name] for name in forced}, compared)
    return compare(normalised, expected, tolerance)
