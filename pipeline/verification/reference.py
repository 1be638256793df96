"""Running the original model, and parts of the normalised one, on ONNX Runtime."""

import math
import threading
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from slicewright.pipeline.frontend.evaluate import is_plain, open_session
from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.frontend.read import TensorReader, read_model
from slicewright.pipeline.frontend.upgrade import NEWEST_OPSET, supported_opset
from slicewright.pipeline.ir.dequantised import BYTES
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.verification.exact_products import make_products_exact
from slicewright.pipeline.verification.nudge import Nudge, apply_nudge
from slicewright.pipeline.verification.sensitivity import downstream, is_random, jumps

Source = Path | onnx.ModelProto
Tensors = dict[str, Any]

_LARGEST_OPERAND = 4096  # elements; a larger constant is a weight, on which no shape depends


def byte_types(graph: Graph) -> dict[str, str]:
    return {name: x.dtype for name, x in graph.types.items() if x.dtype in BYTES}


def open_original(model: Source, optimised: bool = False, types: Mapping[str, str] | None = None) -> Any:
    """With `types`, the `byte_types` of its graph as far as known, its integer products are exact."""
    if types is not None:
        return _open_copy(_tidy_copy(model, types), model, optimised)
    try:
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return open_session(source, optimised=optimised)
    except Exception:  # ONNX Runtime's errors have no common base
        return _open_copy(_tidy_copy(model), model, optimised)


def _open_copy(copy: onnx.ModelProto, model: Source, optimised: bool = False) -> Any:
    folder = model.parent if isinstance(model, Path) else None
    return open_session(copy.SerializeToString(), folder, optimised)


def _tidy_copy(model: Source, types: Mapping[str, str] | None = None) -> onnx.ModelProto:
    """The same nodes and weights, without the formalities over which ONNX Runtime refuses a file.

    Its integer products are exact. `types` says which of the tensors between its nodes are 8-bit.
    """
    if isinstance(model, Path):
        copy, reader = read_model(model), TensorReader(model)
        for tensor in copy.graph.initializer:
            if math.prod(tensor.dims) <= _LARGEST_OPERAND:  # shape inference cannot read external data
                reader.embed(tensor)
    else:
        copy = deepcopy(model)
    for index, node in enumerate(copy.graph.node):
        node.name = f"{node.name}#{index}"
    for entry in copy.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = supported_opset(copy.graph.node, entry.version)
    newest = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", NEWEST_OPSET)])
    copy.ir_version = min(max(copy.ir_version, 4), newest)
    make_products_exact(copy.graph, types or {})
    return copy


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
    nudge: Nudge | None = None,
) -> Tensors:
    """Weights are fed like inputs, so they are not copied and may pass 2 GB."""
    if not outputs:
        return {}
    feeds = dict(inputs)
    for name in (name for node in nodes for name in node.inputs):
        if (
            name in graph.constants
            and graph.constants[name].size > _LARGEST_OPERAND
            and is_plain(graph.types[name].dtype)
        ):
            feeds[name] = graph.constants[name]
    model = extract_model(graph, nodes, list(feeds), outputs)
    make_products_exact(model.graph, byte_types(graph))
    if nudge:
        apply_nudge(model.graph, nudge)
    return run_session(open_session(model.SerializeToString()), feeds, outputs, seconds)


def fixed_for(graph: Graph, inputs: Mapping[str, Any]) -> Graph:
    """The graph at these inputs' sizes. Open constants take the sizes that depend on their values too."""
    sizes = graph.sizes.read({name: np.shape(inputs[name]) for name in graph.inputs if name in graph.types})
    needed = any(graph.sizes.wait(tuple(array.flat)) for array in graph.open_constants.values())
    for count, node in enumerate(graph.nodes if needed else (), 1):
        for source in (x for x in graph.sizes.sources if x.tensor in node.outputs):
            made = run_nodes(graph.at(sizes), graph.nodes[:count], inputs, [source.tensor])
            sizes[source.symbol.number] = made[source.tensor].shape[source.axis]
    return graph.at(sizes)


def run_normalised_and_original(model: Source, graph: Graph, inputs: Tensors) -> tuple[Tensors, Tensors]:
    """The outputs and the jumps' operands, of the frontend's graph and of the original, both on ONNX Runtime.

    The original is given the graph's own result of each jump, so a value that rounds to the other side of a
    boundary makes no difference. Its quantised tensors are compared too, but for single steps.
    """
    types = byte_types(graph)
    original = _tidy_copy(model, types)
    made = {name for node in original.graph.node for name in node.output if name}
    cut = [node for node in graph.nodes if jumps(graph, node) and made.issuperset(filter(None, node.outputs))]
    forced = {name for node in cut for name in node.outputs if name}
    quantising = [x for x in original.graph.node if x.op_type.startswith("Q") and x.output[0] in types]
    own = {x.output[0]: f"{x.output[0]}/own" for x in quantising if x.output[0] not in graph.constants}
    forced.update(own)
    operands = [name for node in cut for name in node.inputs if name in made and name not in graph.constants]
    random = downstream(graph, filter(is_random, graph.nodes))
    compared = [name for name in dict.fromkeys([*operands, *graph.outputs]) if name not in forced | random]

    normalised = run_nodes(graph, graph.nodes, inputs, [*compared, *forced])
    for node in quantising:
        node.output[0] = own.get(node.output[0], node.output[0])
    kept = [node for node in original.graph.node if forced.isdisjoint(node.output)]
    del original.graph.node[:], original.graph.output[:], original.graph.value_info[:]
    original.graph.node.extend(kept)
    original.graph.input.extend(onnx.helper.make_value_info(name, graph.type_proto(name)) for name in forced)
    original.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (*compared, *own.values()))
    if not original.graph.output:
        return {}, {}
    session = _open_copy(original, model)
    expected = run_session(
        session, inputs | {name: normalised[name] for name in forced}, [*compared, *own.values()]
    )
    for name, renamed in own.items():
        theirs, ours = expected.pop(renamed), normalised[name]
        expected[name] = np.where(np.abs(theirs.astype(np.int16) - ours) <= 1, ours, theirs)
    return normalised, expected
