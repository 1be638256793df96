"""Tensors that are nearly zero because a sigmoid or its like is shut, as a detector's map is on noise.

ONNX Runtime computes those functions to about 1e-7 of their range, however small the result. Against a tiny
peak that looks like a large error, so such a tensor is judged by what that rounding does to it.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import onnx

from slicewright.pipeline.frontend.protos import all_nodes, subgraphs
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.verification.compare import TOLERANCE, is_float, peak
from slicewright.pipeline.verification.reference import Tensors, run_nodes
from slicewright.pipeline.verification.sensitivity import jumps

_GATES = ("Sigmoid", "HardSigmoid", "Swish", "HardSwish", "Gelu", "Mish", "Softplus")
# These are accurate near zero, but become gates when their limit is taken off, as in `1 + tanh`.
_SATURATING = ("Tanh", "Erf", "Softsign", "Softmax", "Elu", "Celu", "Selu")
_ROUNDING = 5e-7  # ONNX Runtime's and ours together, with the margin


def quiet_peaks(
    graph: Graph, nodes: Sequence[Node], inputs: Tensors, outputs: Sequence[str]
) -> dict[str, float]:
    """For each quiet tensor among `outputs`, the peak at which the gates' rounding is just tolerated."""
    if not any(node.op_type in _GATES + _SATURATING for node in all_nodes(node.proto for node in nodes)):
        return {}
    # Jumps keep their results: flips would spread, and pass for rounding.
    held = {node for node in nodes if jumps(graph, node) and not any(subgraphs(node.proto))}
    results = [name for node in held for name in node.outputs if name]
    rest, outputs = [node for node in nodes if node not in held], [x for x in outputs if x not in results]
    try:
        plain = run_nodes(graph, nodes, inputs, [*outputs, *results])
        feeds = inputs | {name: plain[name] for name in results}
        up, down = (
            run_nodes(graph, rest, feeds, outputs, nudge=partial(_round_gate, amount))
            for amount in (_ROUNDING, -_ROUNDING)
        )
    except Exception:  # ONNX Runtime's errors have no common base
        return {}
    # No more than a gate's own range, or a model that magnifies any rounding would excuse itself.
    peaks = {name: min(_moved(plain[name], up[name], down[name]) / TOLERANCE, 1) for name in outputs}
    return {name: least for name, least in peaks.items() if least > peak(plain[name])}


def larger_peaks(*peaks: Mapping[str, float]) -> dict[str, float]:
    return {name: max(each.get(name, 0) for each in peaks) for some in peaks for name in some}


def _round_gate(amount: float, node: onnx.NodeProto, _: str) -> tuple[str, np.ndarray] | None:
    if node.op_type in _SATURATING:
        return "Mul", np.array(1 + amount)
    return ("Add", np.array(amount)) if node.op_type in _GATES else None


def _moved(plain: np.ndarray, up: np.ndarray, down: np.ndarray) -> float:
    """A value that jumps inside a subgraph does so in one direction only, and does not count."""
    if not is_float(plain) or not plain.shape == up.shape == down.shape:
        return 0.0
    with np.errstate(invalid="ignore"):
        return peak(np.asarray(np.fmin(abs(up - plain), abs(down - plain))))
