"""The fused operators that ONNX Runtime's optimiser saves become plain ones, which our own passes fuse."""

from collections.abc import Callable

import onnx

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.lower_fused_attention import attention, multi_head_attention
from slicewright.pipeline.frontend.rewrites.spelling import Spelling
from slicewright.pipeline.ir.graph import Node

_EPSILON = 1e-12
# The attributes that `activation_params` stands for.
_CONV_ACTIVATIONS = {
    **dict.fromkeys([None, "Relu", "Tanh", "Sigmoid", "HardSwish"], ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
_GEMM_ACTIVATIONS = {*_CONV_ACTIVATIONS, "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"} - {"Clip"}


def lower_fused(builder: Builder, node: Node) -> bool:
    """A form that is not spelled out here stays with ONNX Runtime."""
    spell = _SPELLINGS.get(node.op)
    if spell is None or any(name and name not in builder.graph.types for name in node.inputs):
        return False
    if {builder.dtype(name) for name in node.inputs if name} - {"int32"} != {"float32"}:
        return False
    results = spell(Spelling(builder, node))
    if results is None:
        return False
    given = dict(zip(node.outputs, results, strict=False))
    if any(name and not given.get(name) for name in node.outputs):
        return False
    for name, result in given.items():
        if name and result:
            builder.add(node.name, "Identity", [result], name)
    return True


def _convolution(s: Spelling) -> list[str] | None:
    attributes = dict(s.node.attributes)
    activation, numbers = attributes.pop("activation", None), attributes.pop("activation_params", ())
    if activation not in _CONV_ACTIVATIONS or len(numbers) < len(_CONV_ACTIVATIONS[activation]):
        return None
    result = s.plus(s.main("Conv", *s.node.inputs[:3], **attributes), s.input(3))
    if activation == "Clip":
        return [s.op("Clip", result, *map(s.number, numbers[:2]))]
    named = dict(zip(_CONV_ACTIVATIONS[activation], numbers, strict=False))
    return [s.op(activation, result, **named) if activation else result]


def _gemm(s: Spelling) -> list[str] | None:
    attributes = dict(s.node.attributes)
    activation = attributes.pop("activation", None)
    named = {x.removeprefix("activation_"): attributes.pop(x) for x in list(attributes) if "activation" in x}
    if activation not in _GEMM_ACTIVATIONS:
        return None
    result = s.main("Gemm", *s.node.inputs, **attributes)
    return [s.op(activation, result, **named) if activation else result]


def _product(s: Spelling) -> list[str]:
    def oriented(name: str, side: str) -> str:
        order = list(range(len(s.shape(name))))
        if s.get(f"transBatch{side}", 0):
            order = [*order[1:-1], order[0], order[-1]]
        if s.get(f"trans{side}", 0):
            order[-2:] = reversed(order[-2:])
        return s.op("Transpose", name, perm=order)

    result = s.main("MatMul", oriented(s.input(0), "A"), oriented(s.input(1), "B"))
    return [s.op("Mul", result, s.number(s.get("alpha", 1)))]


def _gelu(approximate: str) -> Callable[[Spelling], list[str]]:
    return lambda s: [s.main("Gelu", s.plus(s.input(0), s.input(1)), approximate=approximate)]


def _quick_gelu(s: Spelling) -> list[str]:
    gate = s.op("Sigmoid", s.op("Mul", s.input(0), s.number(s.get("alpha", 1.702))))
    return [s.main("Mul", s.input(0), gate)]


def _normalised(s: Spelling, total: str, scale: str, shift: str) -> str:
    return s.main("LayerNormalization", total, scale, shift, epsilon=s.get("epsilon", _EPSILON))


def _skip_layer_norm(s: Spelling) -> list[str]:
    total = s.plus(s.input(0), s.input(4), s.input(1))
    return [_normalised(s, total, s.input(2), s.input(3)), "", "", total]


def _root_mean_square(s: Spelling, x: str, scale: str, epsilon: float) -> str:
    """The working opset has no RMSNormalization."""
    rank = len(s.shape(x))
    mean = s.main("ReduceMean", s.op("Mul", x, x), s.integers(*range(s.get("axis", -1) % rank, rank)))
    root = s.op("Sqrt", s.op("Add", mean, s.number(s.get("epsilon", epsilon))))
    return s.op("Mul", s.op("Div", x, root), scale)


def _skip_root_mean_square(s: Spelling) -> list[str]:
    total = s.plus(s.input(0), s.input(3), s.input(1))
    return [_root_mean_square(s, total, s.input(2), _EPSILON), "", "", total]


def _embed_layer_norm(s: Spelling) -> list[str]:
    words, segments, word_table, position_table, segment_table, scale, shift, mask, positions = map(
        s.input, range(9)
    )
    batch, length = s.shape(words)
    total = s.plus(
        s.op("Gather", word_table, words),
        s.op("Gather", position_table, positions or s.count(length)),
        segments and s.op("Gather", segment_table, segments),
    )
    if mask:
        ones = s.op("Cast", s.op("Equal", mask, s.number(1, "int32")), to=onnx.TensorProto.INT32)
        lengths = s.op("ReduceSum", ones, s.integers(1), keepdims=0)
    else:
        lengths = s.op("Expand", s.number(0, "int32"), s.integers(batch))
    return [_normalised(s, total, scale, shift), lengths, total]


# Each gives the tensor for each of the node's outputs, with "" for one that it does not compute.
_SPELLINGS: dict[str, Callable[[Spelling], list[str] | None]] = {
    "com.microsoft.FusedConv": _convolution,
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.FusedMatMul": _product,
    "com.microsoft.Gelu": _gelu("none"),
    "com.microsoft.BiasGelu": _gelu("none"),
    "com.microsoft.FastGelu": _gelu("tanh"),
    "com.microsoft.QuickGelu": _quick_gelu,
    "com.microsoft.SkipLayerNormalization": _skip_layer_norm,
    "SimplifiedLayerNormalization": lambda s: [_root_mean_square(s, s.input(0), s.input(1), 1e-5)],
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_root_mean_square,
    "com.microsoft.EmbedLayerNormalization": _embed_layer_norm,
    "com.microsoft.Attention": attention,
    "com.microsoft.MultiHeadAttention": multi_head_attention,
}
