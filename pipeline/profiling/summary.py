"""A compiled model as the planner sees it."""

from collections.abc import Iterable, Mapping, Sequence

from slicewright.pipeline.planning.profile import LayerSummary, ModelSummary, UnitSummary
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.targets.processor import Processor


def summarise(variant: LoadedVariant, seen_bytes: Mapping[str, int], name: str = "model") -> ModelSummary:
    def size(tensor: str) -> int:
        return variant.types[tensor].nbytes if tensor in variant.types else seen_bytes.get(tensor, 0)

    def total(tensors: Iterable[str]) -> int:
        return sum(map(size, set(tensors)))

    units = [
        UnitSummary(
            name=unit.name,
            inputs=unit.inputs,
            outputs=unit.outputs,
            layers=[
                LayerSummary(
                    name=layer.shown,
                    op="+".join(layer.ops),
                    nodes=layer.nodes,
                    input_bytes=total(layer.inputs),
                    output_bytes=total(layer.outputs),
                )
                for layer in unit.layers
            ],
        )
        for unit in variant.units
    ]
    # Open constants come from the host as inputs do.
    inputs = list(dict.fromkeys([*variant.inputs, *(name for name, _ in variant.reads(0, len(units)))]))
    tensor_bytes = {tensor: size(tensor) for tensor in (*inputs, *variant.makers)}
    return ModelSummary(
        name=name, inputs=inputs, outputs=variant.outputs, tensor_bytes=tensor_bytes, units=units
    )


def supported_units(variant: LoadedVariant, processors: Sequence[Processor]) -> dict[str, list[bool]]:
    """By processor name. The fallback only gets what no target on this machine supports."""
    units = range(len(variant.units))
    able = {p.name: [variant.supports(p, unit) for unit in units] for p in processors if not p.fallback}
    here = [able[p.name] for p in processors if p.present and not p.fallback]
    taken = [any(flags[unit] for flags in here) for unit in units]
    for processor in processors:
        if processor.fallback:
            able[processor.name] = [not taken[unit] and variant.supports(processor, unit) for unit in units]
    return able
