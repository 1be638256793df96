"""Which forms of the operators in `schedules.cpu_only` are native."""

import math
from collections.abc import Callable
from itertools import count

from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.schedules.cpu_only import (
    GATES,
    CpuOnly,
    Recurrent,
    RoiAlign,
    Scatter,
    Suppress,
    TopK,
    VolumeConv,
)
from slicewright.schedules.operators.rule import FLOAT32, NUMBERS, STORABLE, Call, NotNative, require
from slicewright.schedules.sizes import LARGEST, Undecided, is_open, least, possibly
from slicewright.schedules.sizes.algebra import of_atom
from slicewright.schedules.workloads import Operation, Window

_OPERANDS = ("x", "w", "r", "bias", "lengths", "h", "c", "peepholes")
_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_MOST_DEPTH = 32  # of a 3-D filter
_MOST_PHASES = 512  # of a transposed convolution; each is a kernel call
_REDUCTIONS = {"none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def describe_cpu_only(graph: Graph, node: Node) -> CpuOnly | None:
    """All of the node's tensors have types. What open sizes must satisfy has been made a requirement."""
    if node.op not in _MATCHERS:
        return None
    call = Call(
        node.op,
        node.attributes,
        graph.opsets[""],
        [graph.types.get(name) for name in node.inputs],
        [graph.constants.get(name) for name in node.inputs],
        [graph.types[name] for name in node.outputs if name],
    )
    try:
        require(all(tensor.size != 0 for tensor in (*call.inputs, *call.outputs) if tensor))
        return _MATCHERS[node.op](call, node)
    except (NotNative, Undecided):
        return None


def describe_suppression(graph: Graph, node: Node) -> Suppress | None:
    """The kernel tells the output's length, so that must be a symbol of its own."""
    roles = ("boxes", "scores", "most", "overlap", "score")
    given = {role: name for role, name in zip(roles, node.inputs, strict=False) if name}
    boxes, scores, *settings = (graph.types[name] for name in given.values())
    own = [(of_atom(x.symbol), 3) for x in graph.sizes.sources if (x.tensor, x.axis) == (node.outputs[0], 0)]
    if [graph.types[node.outputs[0]].shape] != own or any(setting.size != 1 for setting in settings):
        return None
    if len(scores.shape) != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4) or scores.size == 0:
        return None
    most = scores.shape[2]
    if (limit := graph.constants.get(given.get("most", ""))) is not None:
        most = least(most, min(max(limit.item(), 0), LARGEST))
    return Suppress(tuple(given), bool(node.attributes["center_point_box"]), most)


def _volume(call: Call, node: Node) -> VolumeConv:
    call.accept(FLOAT32)
    require(call.rank == 5 and call.get("auto_pad") == "NOTSET" and not call.get("output_shape"))
    require(all(constant is not None for constant in call.constants[1:]))
    size, transposed = call.type(1).shape[2:], call.op == "ConvTranspose"
    strides, dilations = (call.get(name, (1, 1, 1)) for name in ("strides", "dilations"))
    front, top, left, back, bottom, right = call.get("pads", (0,) * 6)
    require(size[0] <= _MOST_DEPTH)
    require(not transposed or (call.get("group") == 1 and math.prod(strides) <= _MOST_PHASES))
    window = Window((size[1], size[2]), strides[1:], dilations[1:], (top, left, bottom, right))
    depth = Window((size[0], 1), (strides[0], 1), (dilations[0], 1), (front, 0, back, 0))
    return VolumeConv(call.type().shape, call.outputs[0].shape, window, depth, call.get("group"), transposed)


def _recurrent(call: Call, node: Node) -> Recurrent:
    call.accept(FLOAT32)
    require(call.rank == 3 and not call.get("layout") and call.get("direction") in _BACKWARDS)
    backwards, (_, batch, width) = _BACKWARDS[call.get("direction")], call.type().shape
    ways, hidden = len(backwards), call.get("hidden_size", 0)
    rows = GATES[call.op] * hidden
    weights = {1: (ways, rows, width), 2: (ways, rows, hidden), 3: (ways, 2 * rows), 7: (ways, 3 * hidden)}
    shapes = {**weights, 4: (batch,), 5: (ways, batch, hidden), 6: (ways, batch, hidden)}
    for position in filter(call.has, shapes):
        require(call.type(position).shape == shapes[position])
        require(position not in weights or call.constants[position] is not None)
    require(call.get("clip", 1) > 0)
    return Recurrent(
        call.op,
        tuple(role for role, name in zip(_OPERANDS, node.inputs, strict=False) if name),
        tuple(role for role, name in zip("yhc", node.outputs, strict=False) if name),
        backwards,
        _activations(call, ways),
        call.get("clip"),
        coupled=bool(call.get("input_forget")),
        resets_first=call.op == "GRU" and not call.get("linear_before_reset"),
    )


def _activations(call: Call, ways: int) -> tuple[tuple[Operation, ...], ...]:
    """The alphas and betas go, in order, to the functions that have them."""
    each = len(_ACTIVATIONS[call.op])
    names = call.get("activations") or _ACTIVATIONS[call.op] * ways
    require(len(names) == each * ways or (call.op == "RNN" and len(names) == 2))
    alphas, betas, numbers = call.get("activation_alpha", ()), call.get("activation_beta", ()), count()

    def activation(name: str) -> Operation:
        if name in ("Sigmoid", "Tanh", "Relu"):
            return Operation(name, (0,), ())
        number = next(numbers)
        require(name == "HardSigmoid" and call.op != "RNN" and number < min(len(alphas), len(betas)))
        return Operation(name, (0,), (), (("alpha", alphas[number]), ("beta", betas[number])))

    return tuple(tuple(map(activation, names[way * each : (way + 1) * each])) for way in range(ways))


def _scatter(call: Call, node: Node) -> Scatter:
    require(call.get("reduction", "none") in _REDUCTIONS)
    combine = _REDUCTIONS[call.get("reduction", "none")]
    call.accept(NUMBERS if combine else STORABLE)
    data, indices, updates = (call.type(position).shape for position in range(3))
    require(data and indices)
    if call.op == "ScatterND":
        require(not is_open(indices[-1]) and indices[-1] <= len(data))
        require(updates == indices[:-1] + data[indices[-1] :])
        return Scatter(None, combine)
    axis = call.axis(call.get("axis", 0))
    require(indices == updates and len(indices) == len(data))
    require(all(possibly(indices[other] <= data[other]) for other in range(len(data)) if other != axis))
    return Scatter(axis, combine)


def _top_k(call: Call, node: Node) -> TopK:
    call.accept(NUMBERS)
    axis = call.axis(call.get("axis", -1))
    k = call.outputs[0].shape[axis]
    require(len(call.outputs) == 2 and possibly(k <= call.type().shape[axis]))
    require(call.get("sorted", 1) or k == 1)  # otherwise the order is ONNX Runtime's own
    return TopK(axis, bool(call.get("largest", 1)))


def _roi_align(call: Call, node: Node) -> RoiAlign:
    call.accept(FLOAT32, 0, 1)
    regions, rule = call.outputs[0].shape[0], call.get("coordinate_transformation_mode")
    require(call.rank == 4 and not is_open(call.type().shape[1]))
    require((call.type(1).shape, call.type(2).shape) == ((regions, 4), (regions,)))
    require(call.get("mode") in ("avg", "max") and rule in ("half_pixel", "output_half_pixel"))
    require(call.get("sampling_ratio") >= 0)
    return RoiAlign(
        call.get("mode"), call.get("spatial_scale"), call.get("sampling_ratio"), rule == "half_pixel"
    )


_MATCHERS: dict[str, Callable[[Call, Node], CpuOnly]] = {
    **dict.fromkeys(["Conv", "ConvTranspose"], _volume),
    **dict.fromkeys(GATES, _recurrent),
    "ScatterND": _scatter,
    "ScatterElements": _scatter,
    "TopK": _top_k,
    "RoiAlign": _roi_align,
}
