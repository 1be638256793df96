"""The differences that a jump excuses: a few values, each within the tolerance of a boundary."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.verification.compare import (
    MARGIN,
    TOLERANCE,
    Difference,
    compare,
    is_float,
    mismatches,
    peak,
    worst,
)
from slicewright.pipeline.verification.quiet import quiet_peaks
from slicewright.pipeline.verification.reference import Tensors, run_nodes
from slicewright.pipeline.verification.sensitivity import DECISIONS, downstream, is_random, jumps

_FEW = 2  # values, or else this share of them:
_FEW_DECISIONS = 1e-3
_FEW_STEPS = 1e-2  # a quantiser has hundreds of boundaries, and its step is small
_TIE = 1e-6  # of the peak; any number of values may be this near, as a mean of whole steps often is
_TRIALS = 12  # each finds a near tie of two values with a chance of one half


def only_flips(
    graph: Graph, nodes: Sequence[Node], inputs: Tensors, found: Tensors, expected: Tensors
) -> bool:
    """Whether a unit differs in a few values only, which ONNX Runtime too changes if the jumps are nudged."""
    jumping = [node for node in nodes if node.op == "Cast" or jumps(graph, node)]
    made = {name for node in nodes for name in node.outputs}
    operands = [name for name in _operands(graph, jumping) if name in made]
    share = _FEW_DECISIONS if all(node.op in DECISIONS for node in jumping) else _FEW_STEPS
    differences = [compare(found, {name: value}) for name, value in expected.items()]
    few = all(_is_few(difference, share) for difference in differences)
    if not operands or not (few or all(node.op == "QuantizeLinear" for node in jumping)):
        return False
    reach = TOLERANCE if few else _TIE
    unexplained = {name: mismatches(found[name], value) for name, value in expected.items()}
    values = run_nodes(graph, nodes, inputs, operands)
    rng = np.random.default_rng(0)
    for _ in range(_TRIALS):
        amounts = {
            name: np.float32(reach * peak(value)) * rng.choice(np.array([-1, 1], np.float32), value.shape)
            for name, value in values.items()
            if is_float(value)
        }
        for sign in (1, -1):
            changes = {name: ("Add", np.asarray(sign * amount)) for name, amount in amounts.items()}
            nudged = run_nodes(graph, nodes, inputs, list(expected), nudge=lambda _, name: changes.get(name))  # noqa: B023
            unexplained = {
                name: left & ~mismatches(nudged[name], expected[name]) for name, left in unexplained.items()
            }
        if not any(left.any() for left in unexplained.values()):
            return True
    return False


class Shadow:
    """ONNX Runtime's run beside ours, which goes on from our result after each jump or random draw.

    A flipped value thus spreads in neither or in both, and all that is left to differ is the rounding that
    has added up since the last jump.
    """

    def __init__(self, graph: Graph, inputs: Tensors) -> None:
        self._graph, self._inputs = graph, inputs
        self._values = dict(inputs)
        self._settled: list[Difference] = []
        self._doubtful: list[
            tuple[Tensors, Tensors]
        ] = []  # (ours, the shadow's), of tensors that may be quiet
        self._crowded: list[tuple[Node, Difference]] = []  # decisions of which more than a few differ

    def follow(self, nodes: Sequence[Node], operands: Tensors, found: Tensors) -> None:
        """Take the step in which `nodes` made `found` from `operands`."""
        graph = replace(self._graph, nodes=list(nodes))
        jumping = [node for node in nodes if jumps(graph, node)]
        taken = downstream(graph, [*jumping, *filter(is_random, nodes)])
        own = {name: self._values[name] for name in operands}
        first = [node for node in jumping if taken.isdisjoint(node.inputs)]
        if compare(operands, own).error == 0:
            first = []
        decisions = [node for node in first if node.op in DECISIONS]
        watched = [*_operands(graph, first), *(node.outputs[0] for node in decisions)]
        steady = [name for name in found if name not in taken]
        self._values.update(found)
        try:
            theirs = run_nodes(graph, nodes, own, [*steady, *watched])
            ours = run_nodes(graph, nodes, operands, watched) | found
        except Exception:  # ONNX Runtime has no kernel for these types
            return
        self._values.update({name: theirs[name] for name in steady})
        for name in (*_operands(graph, first), *(name for name in steady if name in graph.outputs)):
            difference = compare(ours, {name: theirs[name]})
            if difference.error <= MARGIN * TOLERANCE:
                self._settled.append(difference)
            else:
                self._doubtful.append(({name: ours[name]}, {name: theirs[name]}))
        for node in decisions:
            flips = compare(ours, {node.outputs[0]: theirs[node.outputs[0]]})
            if not _is_few(flips, _FEW_DECISIONS):
                self._crowded.append((node, flips))

    def difference(self, tolerance: float) -> Difference:
        """The worst of the outputs, the jumps' operands, and the decisions that flip too often."""
        names = [name for _, theirs in self._doubtful for name in theirs]
        quiet = quiet_peaks(self._graph, self._graph.nodes, self._inputs, names) if names else {}
        doubtful = [compare(ours, theirs, tolerance, quiet) for ours, theirs in self._doubtful]
        # Among quiet values, ONNX Runtime's own choice is made by its rounding.
        crowded = [flips for node, flips in self._crowded if quiet.keys().isdisjoint(node.inputs)]
        return worst([*self._settled, *doubtful, *crowded])


def _operands(graph: Graph, nodes: Sequence[Node]) -> list[str]:
    return list(
        dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in graph.constants)
    )


def _is_few(difference: Difference, share: float) -> bool:
    return difference.share <= share or 0 < difference.count <= _FEW
