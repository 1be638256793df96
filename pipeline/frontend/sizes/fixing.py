"""A sample gives open sizes their typical values. Where that costs our kernels a layer, it fixes them."""

import logging
from collections.abc import Mapping
from pathlib import Path

import onnx

from slicewright.pipeline.frontend.describe_nodes import describe_node
from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.graph import Graph
from slicewright.schedules.workloads import Shape


def load_for_sample(model: Path | onnx.ModelProto, sampled: Mapping[str, Shape]) -> Graph:
    """For a model of whose sizes the user has said nothing else."""
    try:
        graph = load_graph(model, {}, sampled)
    except ModelError:
        return load_graph(model, sampled)
    if all(source.late for source in graph.sizes.sources) or not (left := _foreign(graph)):
        return graph
    fixed = load_graph(model, sampled)
    if _foreign(fixed) >= left:
        return graph
    logging.getLogger("slicewright").warning(
        "The sizes are fixed at those of the --sample-inputs, as open ones would leave more layers to ONNX "
        "Runtime. To keep them open, give a range with --input-shape."
    )
    return fixed


def _foreign(graph: Graph) -> int:
    return sum(describe_node(graph, node) is None for node in graph.nodes)
