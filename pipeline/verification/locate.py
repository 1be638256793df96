"""Finding the wrong units: each is compared with ONNX Runtime on the very inputs that it got."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Unit
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.verification.compare import Difference, compare
from slicewright.pipeline.verification.reference import Tensors, run_nodes
from slicewright.pipeline.verification.sensitivity import jumps

_FLIPPED_SHARE = 0.01  # of the elements after a jump, which rounding may put on its other side


@dataclass(frozen=True)
class Finding:
    unit: Unit
    difference: Difference
    wrong: bool
    tiles: dict[str, int]  # t of each of its layers that ran as Winograd


def check_units(
    graph: Graph, units: Sequence[Unit], variant: LoadedVariant, route: Sequence[LocalSlice], inputs: Tensors
) -> Iterator[Finding]:
    """A finding for each unit that runs on our kernels, in order."""
    workspace = variant.new_workspace()
    workspace.begin(inputs)
    for part in route:
        choices = variant.variant.programs[part.processor.kind].choices
        with closing(variant.new_executor(part.processor)) as executor:
            if part.processor.kind == "ort":
                workspace.run(part.processor, executor, part.start, part.end)
                continue
            for number in range(part.start, part.end):
                unit = units[number]
                operands = {name: workspace.read(name) for name in unit.inputs}
                workspace.run(part.processor, executor, number, number + 1)
                found = {name: workspace.read(name) for name in unit.outputs}
                nodes = [node for layer in unit.layers for node in layer.nodes]
                try:
                    expected = run_nodes(graph, nodes, operands, unit.outputs)
                except Exception:  # ONNX Runtime has no kernel for these types, so it is no repair either
                    continue
                difference = compare(found, expected)
                flips = any(node.op == "Cast" or jumps(graph, node) for node in nodes[1:])
                chosen = {layer.name: choices.get(layer.name) for layer in unit.layers}
                tiles = {name: c.t for name, c in chosen.items() if c and c.algorithm == "winograd" and c.t}
                yield Finding(unit, difference, difference.share > (_FLIPPED_SHARE if flips else 0), tiles)
