"""How a unit is shown to the user: by the layer that does most of its work."""

from collections.abc import Mapping
from typing import NamedTuple

from slicewright.pipeline.bundle.manifest import ChoiceRecord, UnitRecord

# These compute nothing, or only convert, so a layer beside them says more of a unit.
_MINOR = frozenset(
    ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast", "QuantizeLinear", "DequantizeLinear")
)
_HEAVY = ("Conv", "MatMul", "Gemm")  # as parts of operators' names


class UnitLabel(NamedTuple):
    kind: str  # an ONNX operator, or "Attention"
    kernel: str


def label_unit(unit: UnitRecord, choices: Mapping[str, ChoiceRecord]) -> UnitLabel:
    """`choices` are those of the processor that runs it."""
    chosen = [choices[layer.name] for layer in unit.layers if layer.name in choices]
    ops = [op for layer in unit.layers for op in layer.ops]
    kind = min(ops, key=lambda op: (not any(heavy in op for heavy in _HEAVY), op in _MINOR))
    kernels = [kernel_name(choice) for choice in chosen if choice.algorithm not in ("view", "fused")]
    is_attention = any(choice.algorithm == "attention" for choice in chosen)
    return UnitLabel("Attention" if is_attention else kind, ", ".join(dict.fromkeys(kernels)) or "view")


def kernel_name(choice: ChoiceRecord) -> str:
    tile = f" ({choice.t}, {choice.q})" if choice.t else ""
    return f"{'int8 ' * choice.integer}{choice.algorithm}{tile}{', tuned' * choice.tuned}"
