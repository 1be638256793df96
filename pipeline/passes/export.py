"""Writes the final libraries, from the slice functions that the module holds, and the plan beside them."""

import tvm

from slicewright.pipeline.bundle.manifest import MODULE
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.ir.text import module_text
from slicewright.pipeline.passes.partition import PLAN
from slicewright.pipeline.passes.profile import PROFILE
from slicewright.pipeline.passes.variant import CODE, VARIANT, with_code
from slicewright.pipeline.profiling.save import save


def export(module: tvm.IRModule) -> tvm.IRModule:
    model, variant = read_model(module), VARIANT.of(module)
    code = {kind: unsliced.with_slices(model.slices) for kind, unsliced in CODE.of(module).items()}
    module = with_code(module, model, code, variant.processors, variant.folder, variant.index)
    save(VARIANT.of(module), PROFILE.of(module), PLAN.of(module))
    variant.path(MODULE).write_text(module_text(module), encoding="utf-8")
    return module
