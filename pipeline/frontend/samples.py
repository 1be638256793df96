"""Made-up inputs that a model accepts, for timing and for verification."""

from collections import defaultdict

import numpy as np

from slicewright.pipeline.ir.graph import Graph, Node

# These only move their first operand's values, so an index stays an index through them.
_MOVING = frozenset(
    (
        "Cast",
        "Concat",
        "Expand",
        "Flatten",
        "Gather",
        "Reshape",
        "Slice",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
    )
)

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_SCALES = (("QuantizeLinear", 1), ("QLinearMatMul", 6), ("QLinearConv", 6), ("Range", 2))


def sample_inputs(graph: Graph, seed: int = 0) -> dict[str, np.ndarray]:
    """Seeded values for every tensor input, chosen by how the model uses it. Open sizes are typical."""
    graph = graph.at(graph.sizes.typical)
    readers = defaultdict(list)
    for node in graph.nodes:
        for position, name in enumerate(node.inputs):
            readers[name].append((node, position))
    rng = np.random.default_rng(seed)
    return {
        name: np.asarray(_sample(graph, name, _uses(name, readers), rng, seed)).astype(
            graph.types[name].dtype
        )
        for name in graph.inputs
        if name in graph.types
    }


def _uses(name: str, readers: dict[str, list[tuple[Node, int]]]) -> list[tuple[Node, int]]:
    """The (node, operand position) pairs that the input's values reach unchanged."""
    uses, pending, seen = [], [name], {name}
    while pending:
        for node, position in readers[pending.pop()]:
            if node.op not in _MOVING or (position > 0 and node.op != "Concat"):
                uses.append((node, position))
            elif node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])
    return uses


def _sample(
    graph: Graph, name: str, uses: list[tuple[Node, int]], rng: np.random.Generator, seed: int
) -> np.ndarray:
    shape, dtype = graph.types[name].shape, np.dtype(graph.types[name].dtype)
    roles = {(node.op, position) for node, position in uses}
    if dtype.kind == "O":
        return rng.choice(["a", "b", "c"], shape)
    if dtype.kind == "b":
        return _mask(shape, rng)
    if dtype.kind not in "iu":
        if ("Resize", 2) in roles:
            return np.ones(shape)
        if roles & {("Log", 0), ("Sqrt", 0), ("Pow", 0), ("Div", 1), ("BatchNormalization", 4), *_SCALES}:
            return rng.uniform(0.5, 2, shape)
        if "mask" in name.lower() or dtype.name.startswith(("int", "uint")):  # the latter are packed types
            return _mask(shape, rng)
        return rng.standard_normal(shape, np.float32)

    if bounds := [bound for use in uses if (bound := _index_bound(graph, *use))]:
        return rng.integers(0, min(*bounds, np.iinfo(dtype).max), shape)
    for node, position in uses:
        if (value := _shape_like_value(graph, node, position, shape)) is not None:
            return value
    if graph.types[name].size == 1 and (settings := _settings(graph, uses)):
        return np.full(shape, settings[seed % len(settings)])
    if roles & {("Div", 1), ("Mod", 1)}:
        return rng.integers(1, 8, shape)
    if dtype.itemsize == 1 and "mask" not in name.lower():  # an image, or a quantised tensor
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    # A mask, a count, or an index whose table is not known: 0 and 1 are the likeliest to be valid.
    return _mask(shape, rng)


def _settings(graph: Graph, uses: list[tuple[Node, int]]) -> list[float]:
    """Values for a number that chooses a branch: those that it is compared with, then their neighbours."""
    others = [graph.constants.get(node.inputs[1 - place]) for node, place in uses if node.op in _COMPARISONS]
    numbers = [other.item() for other in others if other is not None and other.size == 1]
    return [number + step for step in (0, 1, -1) for number in numbers]


def _mask(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Mostly ones. No row is all zeros, since that would leave a softmax with nothing to weigh."""
    mask = np.asarray(rng.random(shape) < 0.75)
    mask[(..., slice(1)) if shape else ()] = True
    return mask


def _index_bound(graph: Graph, node: Node, position: int) -> int | None:
    if node.op == "OneHot" and position == 0 and node.inputs[1] in graph.constants:
        return int(graph.constants[node.inputs[1]].item())
    table = graph.types.get(node.inputs[0])
    if position != 1 or table is None:
        return None
    if node.op in ("Gather", "GatherElements", "ScatterElements"):
        return table.shape[node.attributes["axis"]]
    if node.op in ("GatherND", "ScatterND") and node.inputs[1] in graph.types:
        first = node.attributes.get("batch_dims", 0)
        return min(table.shape[first : first + graph.types[node.inputs[1]].shape[-1]], default=None)
    if node.op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        return table.shape[1]
    return None


def _shape_like_value(graph: Graph, node: Node, position: int, shape: tuple[int, ...]) -> np.ndarray | None:
    """A valid value for an input that is a node's shape, axes or count."""
    data = graph.types.get(node.inputs[0])
    count = int(np.prod(shape))
    match node.op, position:
        case "Reshape", 1 if data and count:
            return np.array([1] * (count - 1) + [data.size]).reshape(shape)
        case "Resize", 3 if data and count:
            return np.array(data.shape[-count:]).reshape(shape)
        case ("Squeeze", 1) if data and data.shape.count(1) >= count:
            return np.flatnonzero(np.array(data.shape) == 1)[:count].reshape(shape)
        case ("Unsqueeze", 1) | ("Slice", 3):
            return np.arange(count).reshape(shape)
        case op, 1 if op.startswith("Reduce"):
            return np.arange(count).reshape(shape)
        case ("Slice", 1) | ("CumSum", 1) | ("Range", 0):
            return np.zeros(shape)
        case ("Slice", 2 | 4) | ("Expand" | "Tile" | "TopK", 1) | ("ConstantOfShape", 0) | ("Range", 2):
            return np.ones(shape)
        case ("LSTM" | "GRU" | "RNN", 4) if data:
            return np.full(shape, data.shape[node.attributes["layout"]])
    return None
