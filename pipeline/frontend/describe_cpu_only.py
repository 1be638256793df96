"""Which forms of the operators in `schedules.cpu_only` are native."""

from collections.abc import Callable
from itertools import count

from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.schedules.cpu_only import GATES, CpuOnly, Recurrent, RoiAlign, Scatter, TopK
from slicewright.schedules.operators.rule import FLOAT32, NUMBERS, STORABLE, Call, NotNative, require
from slicewright.schedules.sizes import Undecided, is_open, possibly
from slicewright.schedules.workloads import Operation

_OPERANDS = ("x", "w", "r", "bias", "lengths", "h", "c", "peepholes")
_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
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
    **dict.fromkeys(GATES, _recurrent),
    "ScatterND": _scatter,
    "ScatterElements": _scatter,
    "TopK": _top_k,
    "RoiAlign": _roi_align,
}
