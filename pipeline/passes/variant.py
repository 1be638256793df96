"""Describes the module and its code in the manifest's records, and loads them, so that they can be run."""

import io
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import tvm

from slicewright.pipeline.backends.protocol import Code
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.manifest import ChoiceRecord, LayerRecord, ProgramRecord, UnitRecord, Variant
from slicewright.pipeline.ir.attributes import Attribute
from slicewright.pipeline.ir.layers import Layer, Unit
from slicewright.pipeline.ir.program import PROGRAMS, Program
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.passes.describe_sizes import describe_sizes
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.schedules.sizes import typical
from slicewright.targets.processor import Kind, Processor

CODE = Attribute[dict[Kind, Code]]("code")
VARIANT = Attribute[LoadedVariant]("variant")  # the code, ready to run


def with_code(
    module: tvm.IRModule,
    model: ModelView,
    code: dict[Kind, Code],
    processors: Sequence[Processor],
    folder: Path,
    index: int,
) -> tvm.IRModule:
    """The module with `code`, loaded as variant number `index` of the bundle in `folder`."""
    programs = PROGRAMS.of(module)
    records = {kind: _describe_program(programs[kind], code[kind]) for kind in code}
    variant = LoadedVariant(folder, _describe_variant(model, records, folder), processors, index)
    if earlier := VARIANT.get(module):
        variant.take_over(earlier)
    return VARIANT.attach(CODE.attach(module, code), variant)


def _describe_variant(model: ModelView, programs: dict[Kind, ProgramRecord], folder: Path) -> Variant:
    """Also writes the outputs that are constants into `folder`."""
    records = [_describe_unit(model, unit) for unit in model.units]
    layers = [layer for unit in records for layer in unit.layers]
    named = [*model.inputs, *model.outputs, *(name for x in layers for name in (*x.inputs, *x.outputs))]
    constants = [name for name in model.outputs if name in model.constants]
    known = [name for name in named if name in model.types and not model.sizes.wait(model.types[name])]
    return Variant(
        inputs=list(model.declarations.inputs),
        outputs=list(model.outputs),
        types={name: typical(model.types[name]) for name in known},
        sizes=describe_sizes(model, named),
        constants={name: _write_constant(model.constants[name], folder) for name in constants},
        units=records,
        programs=programs,
        slices=model.slices,
    )


def _describe_unit(model: ModelView, unit: Unit) -> UnitRecord:
    return UnitRecord(
        name=min(unit.layers, key=lambda layer: layer.ops == ["DequantizeLinear"]).origin.name,
        layers=[_describe_layer(model, layer) for layer in unit.layers],
        inputs=list(unit.inputs),
        outputs=list(unit.outputs),
        native=unit.native,
    )


def _describe_layer(model: ModelView, layer: Layer) -> LayerRecord:
    return LayerRecord(
        name=layer.name,
        origin=layer.origin.name if layer.origin.name != layer.name else None,
        nodes=[node.name for node in layer.nodes],
        ops=[node.op for node in layer.nodes],
        inputs=[name for name in dict.fromkeys(layer.inputs) if name not in model.constants],
        outputs=list(layer.outputs),
        quantised=layer.nodes[0].op.endswith("Integer")
        or (not layer.operations and not model.declarations.dequantised.keys().isdisjoint(layer.inputs[1:2])),
    )


def _describe_program(program: Program, code: Code) -> ProgramRecord:
    return ProgramRecord(
        record=code.record.model_dump(mode="json"),
        files=code.files,
        choices={name: ChoiceRecord(**asdict(choice)) for name, choice in program.choices.items()},
    )


def _write_constant(array: np.ndarray, folder: Path) -> str:
    content = io.BytesIO()
    np.save(content, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return write_hashed(folder, "constant", ".npy", [content.getbuffer()])
