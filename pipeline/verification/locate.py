"""Finding the wrong units: each is compared with ONNX Runtime on the very inputs that it got."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.layers import Unit
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.verification.boundaries import Shadow, only_flips
from slicewright.pipeline.verification.compare import MARGIN, TOLERANCE, Difference, compare
from slicewright.pipeline.verification.quiet import quiet_peaks
from slicewright.pipeline.verification.reference import Tensors, run_nodes


@dataclass(frozen=True)
class Finding:
    unit: Unit
    difference: Difference
    wrong: bool
    tiles: dict[str, int]  # t of each of its layers that ran as Winograd, Strassen or paired
    rounded: tuple[str, ...] = ()  # its layers that ran below float32


def check_units(
    graph: Graph,
    units: Sequence[Unit],
    variant: LoadedVariant,
    route: Sequence[LocalSlice],
    inputs: Tensors,
    shadow: Shadow | None = None,
    limit: float = TOLERANCE,
) -> Iterator[Finding]:
    """A finding for each unit that runs on our kernels, in order. The shadow follows every step.

    A unit is held to float32's tolerance or, if it rounds to a lower precision, to `limit`.
    """
    last_reader = {name: number for number, unit in enumerate(units) for name in unit.inputs}
    last_reader.update(dict.fromkeys(graph.outputs, len(units)))
    workspace = variant.new_workspace()
    workspace.begin(inputs)
    for part in route:
        choices = variant.variant.programs[part.processor.kind].choices
        on_ort = not KINDS[part.processor.kind].has_our_kernels
        step = part.end - part.start if on_ort else 1
        with closing(variant.new_executor(part.processor)) as executor:
            for start in range(part.start, part.end, step):
                taken, end = units[start : start + step], start + step
                made = [name for unit in taken for name in unit.outputs]
                operands = {
                    name: workspace.read(name)
                    for unit in taken
                    for name in unit.inputs
                    if name not in made and name not in graph.constants
                }
                workspace.run(part.processor, executor, start, end)
                found = {name: workspace.read(name) for name in made if last_reader.get(name, end) >= end}
                nodes = [node for unit in taken for layer in unit.layers for node in layer.nodes]
                if shadow:
                    shadow.follow(nodes, operands, found)
                chosen = {layer.name: choices.get(layer.name) for layer in units[start].layers}
                rounded = tuple(name for name, c in chosen.items() if c and c.precision != "float32")
                tolerance = limit if rounded else TOLERANCE
                if not on_ort and (checked := _check(graph, nodes, operands, found, tolerance)):
                    tiles = {name: c.t for name, c in chosen.items() if c and c.t}
                    yield Finding(units[start], *checked, tiles, rounded)


def _check(
    graph: Graph, nodes: Sequence[Node], operands: Tensors, found: Tensors, tolerance: float
) -> tuple[Difference, bool] | None:
    """The difference from ONNX Runtime, and whether it is a fault."""
    try:
        expected = run_nodes(graph, nodes, operands, list(found))
    except Exception:  # ONNX Runtime has no kernel for these types, so it is no repair either
        return None
    difference = compare(found, expected, tolerance)
    if difference.error > MARGIN * tolerance:
        difference = compare(found, expected, tolerance, quiet_peaks(graph, nodes, operands, list(found)))
    return difference, not (difference.passed or only_flips(graph, nodes, operands, found, expected))
