"""The time of each unit beside ONNX Runtime's, with the arithmetic and the traffic that it stands for."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from slicewright.pipeline.benchmark.peer_layers import ProfiledPeer
from slicewright.pipeline.benchmark.processes import pinned
from slicewright.pipeline.benchmark.results import LayerTime
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.profiling.statistics import repeat
from slicewright.pipeline.profiling.timer import ModelTimer
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.route import planned_route
from slicewright.pipeline.runtime.unit_labels import label_unit
from slicewright.targets.cpu_quota import thread_count


def time_layers(
    model: Path, bundle: Path, inputs: Tensors, cores: Sequence[int], seconds: float
) -> list[LayerTime]:
    """Units are timed inside whole runs, so that their caches are as cold as they are in use."""
    with pinned(cores), tempfile.TemporaryDirectory() as folder:
        loaded = LoadedBundle(bundle)
        variant, inputs = loaded.check_inputs(inputs)
        route = planned_route(loaded, variant)
        used = {part.processor for part in route}
        peer = ProfiledPeer(model, variant.units, thread_count(len(cores)), Path(folder))
        with closing(ModelTimer(variant, [], {}, inputs)) as timer:

            def turn() -> np.ndarray:
                for _ in range(2):  # the first refills the caches
                    peer.run(inputs)
                timer.time_run(route)
                return np.sum([timer.time_run(route, processor).units for processor in used], axis=0)

            ours = np.median(repeat(turn, seconds), axis=0)
        theirs = peer.finish()

    graph = load_graph(model, {name: x.shape for name, x in inputs.items() if isinstance(x, np.ndarray)})
    graph = graph.at(graph.sizes.typical)  # for the sizes that depend on data
    flops = {node.name: count_flops(graph, node) for node in graph.nodes}
    types = variant.types | graph.types  # the bundle's are those of a typical request
    rows = []
    for number, processor in ((n, part.processor) for part in route for n in range(part.start, part.end)):
        unit = variant.units[number]
        label = label_unit(unit, variant.variant.programs[processor.kind].choices)
        tensors = [types[name] for name in (*unit.inputs, *unit.outputs) if name in types]
        rows.append(
            LayerTime(
                name=unit.name,
                kind=label.kind,
                ops=list(dict.fromkeys(op for layer in unit.layers for op in layer.ops)),
                output_shape=next((types[name].shape for name in unit.outputs if name in types), ()),
                processor=processor.name,
                algorithm=label.kernel,
                ms=1e3 * ours[number],
                onnxruntime_ms=1e3 * theirs[number] if number in theirs else None,
                flops=sum(flops.get(name, 0) for layer in unit.layers for name in layer.nodes),
                bytes=variant.record(processor.kind).weight_bytes[number] + sum(x.nbytes for x in tensors),
            )
        )
    return rows


def count_flops(graph: Graph, node: Node) -> int:
    """The multiplications and additions of a convolution or a matrix product done plainly. Else 0."""
    if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return 0
    if any(name not in graph.types for name in (*node.inputs[:2], node.outputs[0])):
        return 0
    left, right = (graph.types[name] for name in node.inputs[:2])
    output = graph.types[node.outputs[0]]
    if node.op == "Conv":
        return 2 * output.size * math.prod(right.shape[1:])
    if node.op == "ConvTranspose":
        return 2 * left.size * math.prod(right.shape[1:])
    return 2 * output.size * left.shape[0 if node.attributes.get("transA") else -1]
