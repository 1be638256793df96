"""Slicewright's time in each layer, with the arithmetic and the traffic that the layer stands for."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from networks.arrays import load_arrays
from networks.cases import Case
from networks.processes import pinned
from networks.results import LayerTime
from slicewright.pipeline.bundle.manifest import ChoiceRecord
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.pipeline.runtime.local import local_processor

_LEAST_RUNS = 5


def time_layers(case: Case, bundle: Path, cores: Sequence[int], seconds: float) -> list[LayerTime]:
    """Layers are timed inside whole runs, so that their caches are as cold as they are in use."""
    graph = load_graph(case.model, {})
    nodes = {node.name: node for node in graph.nodes}
    with pinned(cores):
        variant, inputs = LoadedBundle(bundle).check_inputs(load_arrays(case.inputs))
        medians = _unit_seconds(variant, inputs, seconds)
    choices = variant.variant.programs["cpu"].choices
    rows = []
    for unit, median, weights in zip(variant.units, medians, variant.record("cpu").weight_bytes, strict=True):
        kernels = [_kernel(choices[layer.name]) for layer in unit.layers if layer.name in choices]
        rows.append(
            LayerTime(
                name=unit.name,
                ops=list(dict.fromkeys(op for layer in unit.layers for op in layer.ops)),
                output_shape=variant.types[unit.outputs[0]].shape if unit.outputs else (),
                algorithm=", ".join(dict.fromkeys(kernels)),
                ms=1e3 * median,
                flops=sum(count_flops(graph, nodes[name]) for layer in unit.layers for name in layer.nodes),
                bytes=weights + sum(variant.types[name].nbytes for name in (*unit.inputs, *unit.outputs)),
            )
        )
    return rows


def count_flops(graph: Graph, node: Node) -> int:
    """The multiplications and additions of a convolution or a matrix product done plainly. Else 0."""
    if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return 0
    left, right = (graph.types[name] for name in node.inputs[:2])
    output = graph.types[node.outputs[0]]
    if node.op == "Conv":
        return 2 * output.size * math.prod(right.shape[1:])
    if node.op == "ConvTranspose":
        return 2 * left.size * math.prod(right.shape[1:])
    return 2 * output.size * left.shape[0 if node.attributes.get("transA") else -1]


def _unit_seconds(variant: LoadedVariant, inputs: Tensors, seconds: float) -> np.ndarray:
    processor = local_processor(variant.processors[0])
    workspace = variant.new_workspace()
    runs: list[np.ndarray] = []
    with closing(variant.new_executor(processor)) as executor:
        deadline = time.perf_counter() + seconds
        while len(runs) <= _LEAST_RUNS or time.perf_counter() < deadline:
            runs.append(np.zeros(len(variant.units)))
            workspace.begin(inputs)
            workspace.run(processor, executor, 0, len(variant.units), seconds=runs[-1])
    return np.median(runs[1:], axis=0)


def _kernel(choice: ChoiceRecord) -> str:
    return choice.algorithm if choice.t is None else f"{choice.algorithm} t={choice.t} q={choice.q}"
