"""ONNX Runtime's time for the nodes of each unit, from its own profiler."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from slicewright.pipeline.benchmark.engines import onnxruntime_options
from slicewright.pipeline.bundle.manifest import UnitRecord
from slicewright.pipeline.frontend.protos import all_nodes
from slicewright.pipeline.frontend.read import read_model

_TAG = re.compile(r"<unit (\d+)>")  # in a node's name. Most fused nodes are named after one of their parts


class ProfiledPeer:
    """ONNX Runtime with all its optimisations. It writes its profile and its graph into `folder`."""

    def __init__(self, model: Path, units: Sequence[UnitRecord], threads: int, folder: Path) -> None:
        proto = read_model(model)
        self._owners = _tag_nodes(proto.graph, units)
        self._optimised = folder / "optimised.onnx"
        options = onnxruntime_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        options.optimized_model_filepath = str(self._optimised)
        options.log_severity_level = 4
        for key, value in {
            "optimized_model_external_initializers_file_name": "weights",
            "model_external_initializers_file_folder_path": str(model.absolute().parent),
            "force_spinning_stop": "1",  # our own runs come between its runs
        }.items():
            options.add_session_config_entry(f"session.{key}", value)
        self._session = onnxruntime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def run(self, inputs: Mapping[str, Any]) -> None:
        self._session.run(None, inputs)

    def finish(self) -> dict[int, float]:
        """The median seconds of each unit for which it ran a node."""
        times = defaultdict(list)
        for event in json.loads(Path(self._session.end_profiling()).read_bytes()):
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                times[event["name"].removesuffix("_kernel_time")].append(event["dur"] / 1e6)
        nodes = read_model(self._optimised).graph.node
        seconds: dict[int, float] = defaultdict(float)
        for node, unit in zip(nodes, _fill_gaps(nodes, list(map(self._unit_of, nodes))), strict=True):
            if unit is not None and node.name in times:
                seconds[unit] += float(np.median(times[node.name]))
        return seconds

    def _unit_of(self, node: onnx.NodeProto) -> int | None:
        if tag := _TAG.search(node.name):
            return int(tag[1])
        # A node in ONNX Runtime's blocked layout is named after the tensor that it stands for.
        names = (node.name.removesuffix("_nchwc"), *node.output)
        return next((self._owners[name] for name in names if name in self._owners), None)


def _tag_nodes(graph: onnx.GraphProto, units: Sequence[UnitRecord]) -> dict[str, int]:
    """Renames each node after the unit that does its work, and returns the unit of each tensor."""
    layers = [(number, layer) for number, unit in enumerate(units) for layer in unit.layers]
    by_node = {name: number for number, layer in layers for name in layer.nodes}
    by_tensor = {name: number for number, layer in layers for name in layer.outputs}
    known = [
        by_node.get(node.name, next((by_tensor[name] for name in node.output if name in by_tensor), None))
        for node in graph.node
    ]
    for index, node in enumerate(all_nodes(graph.node)):
        node.name = f"<node {index}>"
    owners = {}
    for node, unit in zip(graph.node, _fill_gaps(graph.node, known), strict=True):
        if unit is not None:
            node.name += f"<unit {unit}>"
            owners.update(dict.fromkeys(filter(None, node.output), unit))
    return owners


def _fill_gaps(nodes: Sequence[onnx.NodeProto], known: Sequence[int | None]) -> list[int | None]:
    """A node whose unit is not known goes with the first unit that reads its results."""
    units = list(known)
    first_reader: dict[str, int] = {}
    for index, node in reversed(list(enumerate(nodes))):
        if units[index] is None:
            units[index] = min((first_reader[x] for x in node.output if x in first_reader), default=None)
        if (unit := units[index]) is not None:
            first_reader.update(
                (name, min(unit, first_reader.get(name, unit))) for name in node.input if name
            )
    return units
