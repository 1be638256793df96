"""Leaves the units that no target can run to the fallback processor, ONNX Runtime."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import tvm

from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.backends.registry import BACKENDS
from slicewright.pipeline.ir.layers import Unit
from slicewright.pipeline.ir.program import PROGRAMS, Program
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.job import Job, log
from slicewright.pipeline.passes.variant import CODE, VARIANT, with_code
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import fallback_processor


def fall_back(module: tvm.IRModule, job: Job) -> tvm.IRModule:
    variant = VARIANT.of(module)
    if not (left := _left_over(variant)):
        return module
    model = read_model(module)
    units = [model.units[number] for number in left]
    refuse_if_strict(job, units)
    processors = {processor.name: processor for processor in variant.processors}
    fallback = fallback_processor(variant.processors, job.platform)
    fallback = processors.setdefault(fallback.name, fallback)
    code = CODE.of(module)
    if fallback.kind not in code:
        backend = BACKENDS[fallback.kind]([fallback], log.info)
        program = _only(backend.lower(model, KernelOptions()), left)
        module = PROGRAMS.attach(module, PROGRAMS.of(module) | {fallback.kind: program})
        code = code | {fallback.kind: backend.generate(model, program, variant.folder)}
    module = with_code(module, model, code, list(processors.values()), variant.folder, variant.index)
    loaded = VARIANT.of(module).program(fallback.kind)
    for number, unit in zip(left, units, strict=True):
        if refusal := loaded.refusal(fallback, number):
            raise SlicewrightError(
                f"Nothing can run {_spell([unit])}. Export the model with standard operators and types in "
                f"their place. {refusal}"
            )
    log.warning("Running on ONNX Runtime (ort), as no target can: %s.", _spell(units))
    return module


def refuse_if_strict(job: Job, units: Sequence[Unit]) -> None:
    """`units` are those that our kernels cannot run."""
    if units and job.strict and all(map(_has_our_kernels, job.processors)):
        raise SlicewrightError(
            f"--strict refuses this model, which needs ONNX Runtime for {_spell(units)}. "
            "Leave out --strict, or add ort to the --targets."
        )


def _has_our_kernels(processor: Processor) -> bool:
    return KINDS[processor.kind].has_our_kernels


def _left_over(variant: LoadedVariant) -> list[int]:
    """The units that no target runs. Absent targets count only if none is present."""
    ours = [processor for processor in variant.processors if _has_our_kernels(processor)]
    providers = [other for other in variant.processors if not _has_our_kernels(other) and other.present]
    usable = [*(processor for processor in ours if processor.present), *providers] or ours
    return [unit for unit in range(len(variant.units)) if not any(variant.supports(x, unit) for x in usable)]


def _only(program: Program, numbers: Sequence[int]) -> Program:
    """Without the other units, so that their weights are not stored a second time."""
    units = [replace(unit, steps=(), supported=False) for unit in program.units]
    for number in numbers:
        units[number] = program.units[number]
    choices = {step.layer: program.choices[step.layer] for unit in units for step in unit.steps}
    return replace(program, units=units, choices=choices)


def _spell(units: Sequence[Unit]) -> str:
    """As in "3 layers: LSTM ('encoder' and 1 more), TopK ('best')"."""
    layers = list(dict.fromkeys(layer.origin for unit in units for layer in unit.layers))
    counts = Counter(layer.op for layer in layers)
    first = {layer.op: layer.name for layer in reversed(layers)}
    parts = [
        f"{op} ({first[op]!r}{f' and {count - 1} more' if count > 1 else ''})" for op, count in counts.items()
    ]
    return f"{len(layers)} layer{'s' * (len(layers) > 1)}: {', '.join(parts)}"
